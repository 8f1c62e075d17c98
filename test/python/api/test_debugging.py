"""What the compiler tells on request: explanations, source lines, statistics and reproducers."""

import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from support.checks import assert_same, disassemble, explanation, on_every_target, whole
from support.drivers import validate

import mlir_spirv_ext

SOURCE = """func.func @f(%left: tensor<?x256xf16>, %right: tensor<256x256xf16>, %scale: f16)
    -> tensor<?x256xf16> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %left, %c0 : tensor<?x256xf16>
  %start = tensor.splat %scale[%rows] : tensor<?x256xf16>
  %product = linalg.matmul ins(%left, %right : tensor<?x256xf16>, tensor<256x256xf16>)
      outs(%start : tensor<?x256xf16>) -> tensor<?x256xf16>
  %size = math.absf %product : tensor<?x256xf16>
  return %size : tensor<?x256xf16>
}
"""
MATRIX_UNITS = """#spirv.target_env<#spirv.vce<v1.6, [Shader, Float16, GroupNonUniform,
  StorageBuffer16BitAccess, VulkanMemoryModel, CooperativeMatrixKHR, BFloat16TypeKHR,
  BFloat16CooperativeMatrixKHR], [SPV_KHR_cooperative_matrix, SPV_KHR_bfloat16,
  SPV_KHR_vulkan_memory_model]>, api=Vulkan, #spirv.resource_limits<subgroup_size = 32,
  max_compute_shared_memory_size = 49152, max_compute_workgroup_invocations = 1024,
  max_compute_workgroup_size = [1024, 1024, 64], cooperative_matrix_properties_khr = [
    #spirv.coop_matrix_props_khr<m_size = 16, n_size = 16, k_size = 16, a_type = f16, b_type = f16,
      c_type = f32, result_type = f32, acc_sat = false, scope = <Subgroup>>]>>"""
# More than seven dispatches, so that Vulkan moves `%term` to a buffer.
STEPS = """func.func @f(%values: memref<?xf32>, %term: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %n = memref.dim %values, %c0 : memref<?xf32>
  scf.for %trip = %c0 to %c9 step %c1 {
    scf.forall (%i) in (%n) {
      %x = memref.load %values[%i] : memref<?xf32>
      %y = arith.addf %x, %term : f32
      memref.store %y, %values[%i] : memref<?xf32>
    }
  }
  linalg.mul ins(%values, %values : memref<?xf32>, memref<?xf32>) outs(%values : memref<?xf32>)
  return
}
"""


def command(name, *flags, source=SOURCE):
    path = Path(sysconfig.get_path("scripts"), f"spirv-ext-{name}")
    run = [path, *map(str, flags), "-o", "/dev/null"]
    return subprocess.run(run, input=source, capture_output=True, text=True, check=False)


def test_an_explanation_has_what_was_fused_and_stored_with_lines():
    told = explanation(SOURCE)
    assert re.search(r"^<source>:8:\d+: .*'linalg.matmul' at line 6", told, re.MULTILINE)
    assert "it is a result" in told
    assert "has the schedule 'tiles'" in told
    assert told == command("compile", "--explain").stderr.replace("<stdin>", "<source>")


def test_an_explanation_says_why_a_product_has_no_matrix_units():
    def reasons(target, matmul):
        told = explanation(SOURCE.replace("?", "256").replace("[%rows]", ""), target, matmul=matmul)
        return re.search("; (.*matrix units.*)", told)[1]

    assert reasons(MATRIX_UNITS, "fast") == "it runs on matrix units"
    assert re.match("no matrix units: .*matmul", reasons(MATRIX_UNITS, "exact"))
    assert re.match("no matrix units: .*target", reasons("vulkan1.2", "fast"))


def test_matrices_of_bf16_declare_their_capability():
    source, target = SOURCE.replace("f16", "bf16"), MATRIX_UNITS.replace("= f16", "= bf16")
    assert "it runs on matrix units" in explanation(source, target, matmul="fast")
    validate(mlir_spirv_ext.compile(source, target, matmul="fast").spirv, target)


def test_the_pass_explains_through_diagnostics():
    with ir.Context() as context:
        module, said = ir.Module.parse(STEPS), []
        context.attach_diagnostic_handler(lambda each: said.append(each.message) or True)
        mlir_spirv_ext.passes.pipeline(module, explain=True)
    assert any("each trip of this loop gets a thread" in message for message in said)


def test_an_explanation_says_how_a_loop_is_launched():
    assert "<source>:7:5: each trip of this loop gets a thread" in explanation(STEPS)


@on_every_target
def test_debug_info_has_lines_and_names_and_changes_no_result(build, target):
    text = disassemble(STEPS, target, debug_info=True)
    (file,) = re.findall(r'(%\w+) = OpString "<source>"', text)
    assert re.search(rf"OpLine {file} 9 12\n", text)
    assert re.search(r'OpName %\w+ "values', text)
    assert re.search(r'Op(Member)?Name .* "term"', text)
    assert "OpLine" not in disassemble(STEPS, target)
    f = build(STEPS, target, debug_info=True)["f"]
    for term in 1, 2:
        f(x := whole("f32", 70), term)
        assert_same(x, np.square(whole("f32", 70) + 9 * term))


@on_every_target
def test_a_binary_with_debug_info_can_be_read_back(target):
    binary = mlir_spirv_ext.compile(STEPS, target, debug_info=True).spirv
    assert "spirv.FAdd" in mlir_spirv_ext.deserialize(binary)


def test_the_number_of_a_line_is_not_taken_for_an_id(build):
    """The runtime cuts a module down to one entry point, by the ids that each function has."""
    lines = "\n".join(f"%x{n + 1} = arith.muli %x{n}, %x0 : tensor<4xi32>" for n in range(60))
    source = "".join(
        f"func.func @{name}(%x0: tensor<4xi32>) -> tensor<4xi32> {{\n{lines}\n"
        f"return %x{last} : tensor<4xi32> }}\n"
        for name, last in (("f", 1), ("g", 60), ("h", 2))
    )
    kernels, x = build(source, debug_info=True), np.int32([0, 1, -1, 3])
    assert_same([kernels["f"](x), kernels["h"](x)], [x**2, x**3])


def test_statistics_count_what_the_stages_did():
    counts = command("compile", "--mlir-pass-statistics", source=STEPS).stderr
    assert "spirv-ext-outline-launches: 1 kernels" in counts
    assert "spirv-ext-form-dispatches: 2 dispatches" in counts


def test_the_ir_is_printed_after_the_named_stages():
    stages = ["spirv-ext-raise-buffers", "spirv-ext-plan-buffers"]
    printed = command("compile", f"--mlir-print-ir-after={','.join(stages)}").stderr
    assert list(dict.fromkeys(re.findall(r"IR Dump After \w+ \((.*)\)", printed))) == stages
    wrong = command("compile", "--mlir-print-ir-after=nothing")
    assert wrong.returncode == 2
    assert "no stage is called 'nothing'" in wrong.stderr


@pytest.mark.parametrize("is_local", [False, True])
def test_a_reproducer_fails_as_the_compiler_did(tmp_path, is_local):
    path, cause = tmp_path / "again.mlir", "the target lacks the Float64 capability"
    flags = [f"--mlir-pass-pipeline-crash-reproducer={path}", "--target=vulkan1.1"]
    flags += ["--mlir-pass-pipeline-local-reproducer"] * is_local
    assert command("compile", *flags).returncode == 0
    assert not path.exists()
    first = command("compile", *flags, source=SOURCE.replace("f16", "f64"))
    assert first.returncode == 1
    assert cause in first.stderr
    assert ("spirv-ext-check-types" in path.read_text()) == is_local
    assert cause in command("opt", "--run-reproducer", path).stderr
