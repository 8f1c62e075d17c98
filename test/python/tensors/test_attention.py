"""Attention: its bits, its memory, its errors, and the other ways to write it."""

import re

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import func
from support.checks import assert_all_same, assert_same, explanation, normal

import mlir_spirv_ext
from conformance import attention_cases
from conformance.attention import attention
from conformance.attention_cases import CASES, Case, Sizes
from mlir_spirv_ext import CompileError, dialect


def faults_of(case, load, target):
    outcome = attention_cases.check(case, load, [target])[target]
    assert outcome.checked
    return outcome.faults


def limited(target, threads, memory):
    target = re.sub(r"(?<=workgroup_invocations = )\d+", str(threads), target)
    return re.sub(r"(?<=shared_memory_size = )\d+", str(memory), target)


# The drivers' compilers are slow. `python -m conformance attention` runs every case on any target.
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("f32-masked", "vulkan1.2"),
        ("f32-biased", "vulkan1.1"),
        ("f32-large-heads", "opencl"),
        ("bf16-cache-f4E2M1FN", "opencl"),
    ],
)
def test_the_bits(build, name, target):
    assert not faults_of(CASES[name], build, target)


def test_one_pass_on_matrix_units(build, vulkan, lanes):
    case = CASES["f16-causal-fast"]
    if lanes == 8:  # Only then has lavapipe matrix units.
        assert "'matrix-attention'" in explanation(
            case.mlir(case.sizes), vulkan.target, matmul="fast"
        )
    assert not faults_of(case, build, vulkan.target)


def test_a_tiny_target_has_the_same_bits_or_is_refused(build, vulkan):
    case = Case("tiny", [Sizes(1, 2, 1, 9, 40, 8, 8)], causal=True)
    assert not faults_of(case, build, limited(vulkan.target, 16, 4096))
    with pytest.raises(CompileError, match="needs at least 4 threads in a workgroup, and 2 KiB"):
        mlir_spirv_ext.compile(case.mlir(case.sizes), limited(vulkan.target, 16, 256))


def test_the_oracle_is_near_the_formula_in_f64():
    case = CASES["f32-biased"]
    x = case.sample(case.sizes[0], "normal")
    scores = x["query"].astype(float) @ x["key"].swapaxes(2, 3) * x["scale"] + x["bias"]
    powers = np.exp(scores) * x["mask"]
    output, log_sums = attention(**x)
    np.testing.assert_allclose(output, powers @ x["value"] / powers.sum(3, keepdims=True), 0, 1e-5)
    np.testing.assert_allclose(log_sums, np.log(powers.sum(3)), 0, 1e-5)


@pytest.mark.parametrize(("is_fast", "error"), [(False, 2.0**-22), (True, 0.02)])
def test_the_check_sees_a_scale_that_is_a_little_off(is_fast, error):
    def load(*_, **__):
        return {case.kernel_name(case.sizes[0]): lambda *x: attention(*x[:3], x[3] * (1 + error))}

    case = Case("planted", [Sizes(1, 1, 1, 4, 9, 8, 8)], is_fast=is_fast)
    assert faults_of(case, load, "vulkan1.2")


def test_an_op_built_in_python_takes_memory_that_is_linear_in_the_length(build, vulkan):
    with ir.Context(), ir.Location.unknown():
        module, tensor = ir.Module.create(), ir.Type.parse("tensor<1x4200x2xf32>")
        with ir.InsertionPoint(module.body):
            func.func(tensor, name="f")(lambda x: dialect.attention(x, x, x, 0.5, causal=True))
    kernel, x = build(module)["f"], normal("f32", 1, 4200, 2)
    vulkan.reset_peak_memory()
    before, results = vulkan.memory.in_use, kernel(x)
    assert vulkan.memory.peak - before < 4 * x.nbytes
    # The last queries have the same bits if they come alone, with a mask.
    expected = attention(x[:, -9:], x, x, 0.5, np.tri(4200, dtype=bool)[-9:])
    assert_all_same([each[:, -9:] for each in results], expected)


def test_the_class_has_accessors():
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse("""func.func @f(%q: tensor<2x?x8xf16>, %v: tensor<1x5x3xf16>,
            %k: tensor<1x5x8xf16>, %scale: f32, %bias: tensor<1x1x5xf32>) { return }""")
        block = module.body.operations[0].entry_block
        q, v, k, scale, bias = block.arguments
        with ir.InsertionPoint.at_block_begin(block):
            dialect.attention(q, k, v, scale, bias=bias, element=scale.type)
            with pytest.raises(TypeError, match="at least 3 dimensions, not f32"):
                dialect.attention(scale, k, v, scale)
    op = block.operations[0]
    assert isinstance(op, dialect.AttentionOp) and op.verify()
    assert [op.query, op.key, op.value, op.scale, op.bias] == [q, k, v, scale, bias]
    assert op.mask is None and not op.causal
    assert (str(op.output.type), str(op.log_sums.type)) == ("tensor<2x?x3xf32>", "tensor<2x?xf32>")


def op_on(query, key, value, mask, output):
    types = [f"tensor<{each}xf32>" for each in (query, key, value, output, output[:-2])]
    return f"""func.func @f(%q: {types[0]}, %k: {types[1]}, %v: {types[2]}, %m: tensor<{mask}xi1>,
        %s: f32) -> {types[3]} {{
      %r:2 = spirv_ext.attention %q, %k, %v scale %s mask %m
          : ({", ".join(types[:3])}, f32, tensor<{mask}xi1>) -> ({types[3]}, {types[4]})
      return %r#0 : {types[3]} }}"""


BAD_SHAPES = [
    ("2x3x8 2x5x8 2x6x8 1x3x5", "a value for each key"),
    ("2x3x8 2x5x4 2x5x8 1x3x5", "agree in their batch and their depth"),
    ("3x3x8 2x5x8 2x5x8 1x3x5", "must divide those of its queries"),
    ("2x3x8 0x5x8 0x5x8 1x3x5", "at least one head"),
    ("2x3x8 2x5x8 2x5x8 1x3x4", "that of the scores, or a static 1"),
]


def test_a_dynamic_depth_has_a_limit(vulkan):
    source = op_on("1x1x?", "1x1x?", "1x1x1", "1x1x1", "1x1x1")
    kernel, x = vulkan.load(mlir_spirv_ext.compile(source))["f"], normal("f32", 1, 1, 4097)
    with pytest.raises(ValueError, match="past 4096 must be static"):
        kernel(x, x, x[..., :1], np.ones((1, 1, 1), bool), 1.0)


def test_sizes_that_disagree_are_refused(vulkan):
    def arguments(shapes):
        *floats, mask = ([*map(int, each.split("x"))] for each in shapes.split())
        return *(normal("f32", *each) for each in floats), np.ones(mask, bool), 1.0

    source = op_on("?x?x8", "?x?x?", "?x?x8", "1x?x?", "?x?x8")
    kernel = vulkan.load(mlir_spirv_ext.compile(source))["f"]
    for shapes, message in BAD_SHAPES:
        with pytest.raises(ValueError, match=message):
            kernel(*arguments(shapes))
        with pytest.raises(CompileError, match=message):
            mlir_spirv_ext.compile(op_on(*shapes.split(), shapes.split()[0]))
    for output in "2x3x7", "2x4x8":
        with pytest.raises(CompileError, match="needs equal sizes"):
            mlir_spirv_ext.compile(op_on("2x3x8", "2x5x8", "2x5x8", "1x3x5", output))


# As torch-mlir 20261001 and IREE 3.14 write them. IREE's maps may put the loops in any order.
FOREIGN = """
func.func @torch(%q: !q, %k: !k, %v: !k, %m: tensor<2x1x70xi1>) -> !q {
  %r = tm_tensor.attention ins(%q, %k, %v, %m : !q, !k, !k, tensor<2x1x70xi1>) outs(%q : !q) -> !q
  return %r : !q
}
func.func @iree(%q: !q, %k: !k, %v: tensor<2x8x70xf16>, %m: tensor<70x2xf16>) -> !q {
  %scale = arith.constant 0.25 : f16
  %r = iree_linalg_ext.attention <indexing_maps = [
      affine_map<(b, m, n, d, k) -> (b, m, d)>, affine_map<(b, m, n, d, k) -> (b, k, d)>,
      affine_map<(b, m, n, d, k) -> (b, n, k)>, affine_map<(b, m, n, d, k) -> ()>,
      affine_map<(b, m, n, d, k) -> (k, b)>, affine_map<(b, m, n, d, k) -> (b, m, n)>]>
      ins(%q, %k, %v, %scale, %m : !q, !k, tensor<2x8x70xf16>, f16, tensor<70x2xf16>) outs(%q : !q) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !q
  return %r : !q
}""".replace("!q", "tensor<2x2x8xf16>").replace("!k", "tensor<2x70x8xf16>")


def test_the_ops_of_torch_mlir_and_iree(build):
    kernels, q, m = build(FOREIGN), normal("f16", 2, 2, 8), normal("f16", 2, 1, 70, seed=3)
    k, v = normal("f16", 2, 2, 70, 8, seed=1)
    output, _ = attention(q, k, v, 1 / np.sqrt(np.float32(8)), m > 0)
    assert_same(kernels["torch"](q, k, v, m > 0), output.astype(np.float16))
    output, _ = attention(q, k, v, 0.25, bias=m)
    across = (np.ascontiguousarray(x) for x in (v.swapaxes(1, 2), m[:, 0].T))
    assert_same(kernels["iree"](q, k, *across), output.astype(np.float16))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("f16", "f64", "floats of at most 32 bits"),
        ("2x1x70xi1", "70xi1", "tensors of one rank"),
        ("2x1x70xi1", "2x1x69xi1", "operands that agree in their sizes"),
        ("(b, n, k)", "(b, d, k)", "two products in a row"),
        ("(b, n, k)", "(b, n + d, k)", "a plain indexing map for each tensor"),
        (
            "iree_linalg_ext.yield %score",
            "%x = math.tanh %score : f32\n iree_linalg_ext.yield %x",
            "as it is",
        ),
    ],
)
def test_a_foreign_op_that_is_not_plain_attention_is_refused(old, new, message):
    with pytest.raises(CompileError, match=message):
        mlir_spirv_ext.compile(FOREIGN.replace(old, new))


CHAIN = """func.func @f(%q: !x, %k: !x, %v: !x) -> !x {
  %zeros = arith.constant dense<0.0> : !x
  %s = linalg.matmul ins(%q, %k : !x, !x) outs(%zeros : !x) -> !x
  %w = linalg.softmax dimension(1) ins(%s : !x) outs(%s : !x) -> !x
  %r = linalg.matmul ins(%w, %v : !x, !x) outs(%zeros : !x) -> !x
  return %r : !x
}""".replace("!x", "tensor<12x12xf32>")


def test_only_a_fast_chain_becomes_attention(build):
    assert "attention" in explanation(CHAIN, matmul="fast")
    assert "attention" not in explanation(CHAIN)
    for old, new in ("dimension(1)", "dimension(0)"), ("0.0", "1.0"), ("%w, %v", "%w, %w"):
        assert "attention" not in explanation(CHAIN.replace(old, new), matmul="fast")
    q, k, v = normal("f32", 3, 1, 12, 12)
    result = build(CHAIN, matmul="fast")["f"](q[0], k[0], v[0])
    np.testing.assert_allclose(result, attention(q, k.swapaxes(1, 2), v, 1)[0][0], 0, 1e-5)
