"""Whatever stage a stock pipeline stops at compiles, and gives the right values."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from mlir import ir
from mlir.dialects.transform import interpreter
from support.checks import normal, on_both_apis
from support.modules import run_passes

OP = "!transform.any_op"


class Workload(NamedTuple):
    op: str
    attributes: str
    shapes: list  # The last is that of the output.
    reference: object
    block_tile: list
    threads: list  # For each loop.
    padded_loops: list


def convolve(image, weights, start):
    return start + sum(image[:, k : k + 21 : 2] @ weights[k] for k in range(3))


def softmax(x, _):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


WORKLOADS = {
    "product": Workload(
        "linalg.matmul",
        "$operands",
        [(19, 7), (7, 13), (19, 13)],
        lambda a, b, c: c + a @ b,
        [4, 0],
        [0, 13],
        [0],
    ),
    "convolution": Workload(
        "linalg.conv_1d_nwc_wcf",
        "{strides = dense<2> : vector<1xi64>, dilations = dense<1> : vector<1xi64>} $operands",
        [(1, 23, 3), (3, 3, 7), (1, 11, 7)],
        convolve,
        [0, 0, 4],
        [0, 11, 0],
        [2],
    ),
    "softmax": Workload(
        "linalg.softmax",
        "dimension(1) $operands",
        [(5, 9, 7), (5, 9, 7)],
        softmax,
        [2],
        [0, 0, 7],
        [0],
    ),
}


def source_of(workload):
    types = [f"tensor<{'x'.join(map(str, shape))}xf32>" for shape in workload.shapes]
    names = [f"%x{n}" for n in range(len(types))]
    operands = (
        f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])}) outs({names[-1]} : {types[-1]})"
    )
    return f"""func.func @f({", ".join(map("{}: {}".format, names, types))}) -> {types[-1]} {{
      %r = {workload.op} {workload.attributes.replace("$operands", operands)} -> {types[-1]}
      return %r : {types[-1]}
    }}"""


def transform(source, ops, step):
    """Applies a step of the transform dialect to `%op`, which is all the ops with those names."""
    names = ", ".join(f'"{name}"' for name in ops.split())
    script = f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {OP} {{transform.readonly}}) {{
        %op = transform.structured.match ops{{[{names}]}} in %root : ({OP}) -> {OP}
        {step}
        transform.yield
      }}
    }}"""
    with ir.Context():
        module, steps = ir.Module.parse(source), ir.Module.parse(script)
        interpreter.apply_named_sequence(module, steps.body.operations[0], steps)
        return run_passes(str(module), "canonicalize,cse")


def tile(source, op, sizes, unit):
    axes = ", ".join(f"#gpu.{unit}<{axis}>" for axis in "yx"[-np.count_nonzero(sizes) :])
    by = "tile_sizes" if unit == "block" else "num_threads"
    step = f"tile_using_forall %op {by} {sizes} (mapping = [{axes}])"
    return transform(source, op, f"%r:2 = transform.structured.{step} : ({OP}) -> ({OP}, {OP})")


def pad(source, workload):
    ops = workload.op
    if ops == "linalg.softmax":  # Stock pads and vectorizes only its parts.
        step = f"%r = transform.structured.decompose_interface %op : ({OP}) -> {OP}"
        source, ops = transform(source, ops, step), "linalg.generic linalg.fill"
    step = f"""%r:3 = transform.structured.pad %op {{padding_dimensions = {workload.padded_loops},
      copy_back_op = "linalg.copy"}} : ({OP}) -> ({OP}, {OP}, {OP})"""
    return transform(source, ops, step)


def vectorize(source):
    step = f"%r = transform.structured.vectorize_children_and_apply_patterns %op : ({OP}) -> {OP}"
    return transform(source, "func.func", step)


def bufferize(source):
    options = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
    return run_passes(source, f"one-shot-bufferize{{{options}}},canonicalize,cse,canonicalize")


def map_to_blocks(source):
    step = f"%r = transform.gpu.map_forall_to_blocks %op generate_gpu_launch : ({OP}) -> {OP}"
    return transform(source, "func.func", step)


def map_to_threads(source, threads):
    sizes = [*filter(None, reversed(threads)), 1, 1][:3]
    step = f"map_nested_forall_to_threads %op block_dims = {sizes} : ({OP}) -> {OP}"
    return transform(source, "gpu.launch", f"%r = transform.gpu.{step}")


@cache
def stages_of(name):
    """The IR after each stage, with an op that shows that the stage has done its work."""
    workload, stages = WORKLOADS[name], {}

    def note(stage, sign, source):
        assert sign in source, source
        stages[stage] = source
        return source

    plain = source_of(workload)
    text = note("blocks", "#gpu.block", tile(plain, workload.op, workload.block_tile, "block"))
    note("blocks-on-buffers", "memref.subview", bufferize(text))
    text = note("threads", "#gpu.thread", tile(text, workload.op, workload.threads, "thread"))
    text = note("padded", "tensor.pad", pad(text, workload))
    text = note("vectorized", "vector.transfer_write", vectorize(text))
    text = note("bufferized", "memref.subview", bufferize(text))
    text = note("mapped-to-blocks", "gpu.block_id", map_to_blocks(text))
    text = note("mapped-to-threads", "gpu.thread_id", map_to_threads(text, workload.threads))
    note("outlined", "gpu.launch_func", run_passes(text, "gpu-kernel-outlining"))
    return stages


def check(kernel, workload, stage):
    """On buffers, the function returns its last argument, unless stock has dropped that result."""
    arrays = [normal("f32", *shape, seed=n) for n, shape in enumerate(workload.shapes)]
    want = workload.reference(*(array.astype(np.float64) for array in arrays))
    got = kernel(*arrays)
    np.testing.assert_allclose(arrays[-1] if got is None else got, want, 0, 1e-5, err_msg=stage)
    return arrays


@on_both_apis
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_stage_from_tiling_to_outlining(build, target, name):
    for stage, source in stages_of(name).items():
        kernel = build(source, target)["f"]
        arrays = check(kernel, WORKLOADS[name], stage)
        assert sum(row.name != "copy" for row in kernel.profile(*arrays)) == 1, stage


PARALLEL = "convert-linalg-to-parallel-loops"
ON_GPU = f"{PARALLEL},func.func(gpu-map-parallel-loops),convert-parallel-loops-to-gpu"


@pytest.mark.parametrize(
    "passes",
    [
        "buffer-deallocation-pipeline",
        "convert-linalg-to-loops,convert-scf-to-cf",
        "convert-linalg-to-affine-loops,func.func(affine-parallelize)",
        PARALLEL,
        f"{ON_GPU},gpu-kernel-outlining,func.func(gpu-async-region)",
    ],
)
def test_the_routes_through_loops(build, passes):
    workload = WORKLOADS["product"]
    check(build(run_passes(bufferize(source_of(workload)), passes))["f"], workload, passes)


def test_sequential_tiles_with_masked_vectors(build):
    workload = WORKLOADS["product"]
    step = f"""%r:4 = transform.structured.tile_using_for %op tile_sizes [4, 4, 2]
      : ({OP}) -> ({OP}, {OP}, {OP}, {OP})"""
    tiled = transform(source_of(workload), workload.op, step)
    step = f"transform.structured.vectorize %op vector_sizes [4, 4, 2] : {OP}"
    masked = transform(tiled, workload.op, step)
    assert "vector.mask" in masked
    lowered = run_passes(bufferize(masked), "func.func(lower-vector-mask),convert-vector-to-scf")
    assert "vector.type_cast" in lowered
    strided = run_passes(bufferize(tiled), "expand-strided-metadata")
    for stage, source in {"masked": masked, "lowered": lowered, "strided": strided}.items():
        check(build(source)["f"], workload, stage)


@pytest.mark.parametrize("loop", ["forall", "host"])
def test_empty_tiles_past_the_end(build, loop):
    """Four threads take 2, 2, 1 and 0 of five elements."""
    source = """func.func @f(%x: tensor<5xf32>) -> tensor<5xf32> {
      %r = linalg.abs ins(%x : tensor<5xf32>) outs(%x : tensor<5xf32>) -> tensor<5xf32>
      return %r : tensor<5xf32>
    }"""
    step = f"tile_using_forall %op num_threads [4] : ({OP}) -> ({OP}, {OP})"
    source = transform(source, "linalg.abs", f"%r:2 = transform.structured.{step}")
    if loop == "host":
        source = run_passes(bufferize(source), "scf-forall-to-for")
    x = np.float32([-1, 2, -3, 4, -5])
    got = build(source)["f"](x)
    assert (x if got is None else got).tolist() == [1, 2, 3, 4, 5]
