"""`compile`: its kinds of source, its options, and threads."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from mlir import ir
from support.drivers import ROOT
from support.modules import bytecode, parse

import mlir_spirv_ext as spirv_ext
from conformance.sweeps import TARGETS

DEMO = ROOT / "examples/demo.mlir"
TEXT = DEMO.read_text()
OPENCL = (
    "#spirv.target_env<#spirv.vce<v1.2, [Kernel, Addresses, Int8, Int16, Int64], []>, "
    "api=OpenCL, #spirv.resource_limits<max_compute_workgroup_invocations = 1024, "
    "max_compute_workgroup_size = [1024, 1024, 64]>>"
)
UNSUPPORTED = """
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.extf %x : tensor<4xf32> to tensor<4xf80> loc("model.py":12:7)
  %z = arith.truncf %y : tensor<4xf80> to tensor<4xf32>
  return %z : tensor<4xf32>
}
"""


def foreign(text):
    """Stand for a module of other bindings, which shares no class with `mlir.ir`."""
    module = parse(text)
    return SimpleNamespace(
        operation=SimpleNamespace(get_asm=lambda **flags: module.operation.get_asm(**flags))
    )


FORMS = {
    "text": str,
    "encoded": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom-in-str": lambda text: "\ufeff" + text,
    "latin-1-comment": lambda text: (text + "// café").encode("latin-1"),
    "bytecode": bytecode,
    "memoryview": lambda text: memoryview(bytecode(text)),
    "module": parse,
    "operation": lambda text: parse(text).operation,
    "foreign": foreign,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_source_gives_the_same_binary(form):
    assert spirv_ext.compile(form(TEXT)).spirv == spirv_ext.compile(TEXT).spirv


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_source_keeps_its_locations(form):
    with pytest.raises(spirv_ext.CompileError, match=r"^model\.py:12:7: error: .*f80"):
        spirv_ext.compile(form(UNSUPPORTED))


@pytest.mark.parametrize("name", ["plain.mlir", "größe 模型.mlir", "not-utf8-\udcff.mlir"])
@pytest.mark.parametrize("form", [str.encode, bytecode])
def test_files(tmp_path, name, form):
    (tmp_path / name).write_bytes(form(TEXT))
    assert spirv_ext.compile(tmp_path / name).spirv == spirv_ext.compile(TEXT).spirv


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_symbols_beyond_ascii_run(build, target):
    name = 'größe "模型"'
    kernels = build(TEXT.replace("@quantize", '@"größe \\"模型\\""'), target)
    assert kernels[name](np.float32([0.3, 17])).tolist() == [0.3125, 16]


@pytest.mark.parametrize("text", [TEXT, UNSUPPORTED])
def test_the_module_is_left_unchanged(text):
    module = parse(text)
    before = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    with pytest.raises(spirv_ext.CompileError) if text is UNSUPPORTED else nullcontext():
        spirv_ext.compile(module, "opencl")
    assert module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True) == before


def test_a_module_that_mlir_prints_but_cannot_parse(build):
    text = """gpu.module @m {
      gpu.func @f(%out: memref<1xi32>, %x: i32) kernel
          attributes {known_block_size = array<i32: 1, 1, 1>} {
        %first = gpu.thread_id x
        %low, %high = scf.execute_region -> (i32, i32) {
          %square = arith.muli %x, %x : i32
          scf.yield %x, %square : i32, i32
        }
        cf.switch %x : i32, [default: ^store(%high : i32), 3: ^store(%low : i32)]
      ^store(%value: i32):
        memref.store %value, %out[%first] : memref<1xi32>
        gpu.return
      }
    }"""
    module = parse(text)
    with pytest.raises(ir.MLIRError, match="result number not allowed"):
        parse(str(module))
    kernel, out = build(module)["f"], np.zeros(1, np.int32)
    for x, expected in (3, 3), (5, 25):
        kernel(out, x, grid=1)
        assert out[0] == expected


def test_the_target_is_the_argument_then_the_modules_own_then_the_default():
    attribute = ir.Attribute.parse(OPENCL, ir.Context())
    own = f"module attributes {{spirv.target_env = {OPENCL}}} {{ {TEXT} }}"
    as_text = spirv_ext.compile(TEXT, OPENCL)
    assert as_text.api == "opencl"
    assert spirv_ext.compile(TEXT, attribute).spirv == as_text.spirv
    assert spirv_ext.compile(own).spirv == as_text.spirv
    assert spirv_ext.compile(own, "vulkan1.2").spirv == spirv_ext.compile(TEXT).spirv


@pytest.mark.parametrize(("overflow", "expected"), [("ieee", np.nan), ("saturate", 448)])
def test_overflow(build, overflow, expected):
    result = build(TEXT, overflow=overflow)["quantize"](np.float32([1e9]))
    np.testing.assert_array_equal(result.astype(np.float32), [expected])


@pytest.mark.parametrize(("merge", "expected"), [(False, 1.0), (True, 1.125)])
def test_merge_truncations(build, merge, expected):
    source = """
    func.func @f(%x: tensor<1xf32>) -> tensor<1xf8E4M3FN> {
      %y = arith.truncf %x : tensor<1xf32> to tensor<1xbf16>
      %z = arith.truncf %y : tensor<1xbf16> to tensor<1xf8E4M3FN>
      return %z : tensor<1xf8E4M3FN>
    }"""
    # bf16 rounds this down to a tie of the f8.
    result = build(source, merge_truncations=merge)["f"](np.float32([1.0625 + 2**-12]))
    assert result.dtype == ml_dtypes.float8_e4m3fn
    assert result.tolist() == [expected]


def test_assume_unit_interval():
    source = """
    func.func @f(%x: f32, %y: f32, %a: f32) -> f32 {
      %d = arith.subf %y, %x fastmath<fast> : f32
      %p = arith.mulf %d, %a fastmath<fast> : f32
      %r = arith.addf %x, %p fastmath<fast> : f32
      return %r : f32
    }"""
    for assume in (False, True):
        program = spirv_ext.compile(source, "opencl", assume_unit_interval=assume)
        assert ("spirv.CL.mix" in spirv_ext.deserialize(program.spirv)) == assume


def test_flushing_denormals_shortens_bf16_arithmetic():
    source = TEXT.replace("f8E4M3FN", "bf16")
    flushing = spirv_ext.compile(source, denormals="flush")
    assert len(flushing.spirv) < len(spirv_ext.compile(source).spirv)


def test_without_emulation_the_type_is_reported():
    with pytest.raises(spirv_ext.CompileError, match=r"demo\.mlir:\d+:\d+: error: .*f8E4M3FN"):
        spirv_ext.compile(DEMO, emulate_unsupported_float_types=False)


def test_stages_are_printed_in_order():
    stream = io.StringIO()
    assert spirv_ext.compile(TEXT, print_stages_to=stream).spirv == spirv_ext.compile(TEXT).spirv
    stages = stream.getvalue().split("IR Dump After ")[1:]
    assert len(stages) > 4
    assert "arith.truncf" in stages[0]
    assert "spirv.module" in stages[-1]
    assert "arith.truncf" not in stages[-1]


def test_threads_get_their_own_binaries_and_errors():
    def attempt(job):
        try:
            return spirv_ext.compile(*job).spirv
        except spirv_ext.CompileError as error:
            return str(error)

    jobs = [(source, target) for source in (TEXT, UNSUPPORTED, "}") for target in TARGETS]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, jobs * 5)) == [attempt(job) for job in jobs] * 5


LEAK_CHECK = """
import ctypes, os, sys
import mlir_spirv_ext as spirv_ext

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "a b c d mapped e f used g h".split()]

mallinfo = ctypes.CDLL(None).mallinfo
mallinfo.restype = Heap

def held_after(rounds):
    for _ in range(rounds):
        spirv_ext.deserialize(spirv_ext.compile(sys.argv[1]).spirv)
        try:
            spirv_ext.compile(sys.argv[2])
        except spirv_ext.CompileError:
            pass
    heap = mallinfo()
    return heap.used + heap.mapped, len(os.listdir("/proc/self/fd"))

print(*held_after(20), *held_after(int(sys.argv[3])))
"""


def test_compiling_leaks_nothing():
    rounds = 150
    command = [sys.executable, "-c", LEAK_CHECK, TEXT, UNSUPPORTED, str(rounds)]
    heap, files, heap_later, files_later = map(int, subprocess.check_output(command).split())
    assert files_later == files
    assert heap_later - heap < 200 * rounds
