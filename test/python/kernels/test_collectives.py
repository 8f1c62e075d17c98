"""Reductions and shuffles across a workgroup or a subgroup."""

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_same,
    changed,
    each,
    held_by,
    noise,
    on_every_target,
    whole,
    zeros,
)
from support.drivers import DRIVERS
from support.gpu_kernels import ONE, fold, kernel, scoped, stores

import mlir_spirv_ext as spirv_ext

INTEGER_REDUCTIONS = {kind: kind + "i" for kind in ("add", "mul", "and", "or", "xor")}
INTEGER_REDUCTIONS |= {kind: kind for kind in ("minsi", "minui", "maxsi", "maxui")}
FLOAT_REDUCTIONS = {"add": "addf"} | {k: k for k in ("maximumf", "minimumf", "maxnumf", "minnumf")}


def reduction_input(type, groups, size):
    """Rows of numbers; for floats also rows of zeros, with a NaN, and of NaN alone."""
    x = whole(type, groups, size, low=-3, high=4)
    if type[0] == "i":
        x[0] = noise(type, size) | 1
        return x
    x[x == 0] = 1
    x[0], x[1], x[2, 3], x[3] = 0.0, -0.0, np.nan, np.nan
    x[0, -3], x[1, 2] = -0.0, 0.0
    return x


def check_reductions(build, target, type, op, block, group):
    kinds = INTEGER_REDUCTIONS if type[0] == "i" else FLOAT_REDUCTIONS
    body = "%v = memref.load %x[%i] : memref<?x$T>\n"
    body += "".join(f"%{kind} = {op.format(kind)} : ($T) -> $T\n" for kind in kinds)
    body += stores(" ".join(f"%{kind}" for kind in kinds), "$T")
    source = kernel("%x: memref<?x$T>, %out: memref<?x?x$T>", body, (block, 1, 1))
    x, out = reduction_input(type, 8, group), zeros(type, 8 * group, len(kinds))
    build(each(source, [type]), target)["k"](x.ravel(), out, grid=(x.size // block, 1, 1))
    for got, name in zip(out.T, kinds.values(), strict=True):
        want = fold(name, type, x.T).repeat(group)
        # Either zero is right for maxnumf and minnumf, and vulkan1.1 promises only finite sums.
        is_loose = "num" in name or (name, type, target) == ("addf", "f32", "vulkan1.1")
        start = {"num": 2 * group, "add": 4 * group}[name[-4:-1]] if is_loose else 0
        assert_same(got[start:], want[start:], name)


@on_every_target
@pytest.mark.parametrize("type", ["i8", "i32", "bf16", "f32"])
def test_all_reduce(build, target, type):
    check_reductions(build, target, type, "gpu.all_reduce {} %v uniform {{}}", 21, 21)


@on_every_target
def test_all_reduce_with_a_body_in_a_3d_workgroup(build, target):
    type = held_by(target, "i16 i64")[-1]
    body = """
      %ty = gpu.thread_id y
      %tz = gpu.thread_id z
      %v = memref.load %x[%t, %ty, %tz] : memref<3x2x5x$T>
      %sum = gpu.all_reduce %v uniform {
      ^bb0(%a: $T, %b: $T):
        %c = arith.addi %a, %b : $T
        gpu.yield %c : $T
      } : ($T) -> $T
      %top = gpu.all_reduce maxsi %v uniform {} : ($T) -> $T
      %r = arith.xori %sum, %top : $T
      memref.store %r, %x[%t, %ty, %tz] : memref<3x2x5x$T>"""
    x = noise(type, 3, 2, 5)
    want = np.full_like(x, x.sum(dtype=x.dtype) ^ x.max())
    build(each(kernel("%x: memref<3x2x5x$T>", body, (3, 2, 5)), [type]), target)["k"](x, grid=ONE)
    assert_same(x, want)


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
@pytest.mark.parametrize("type", ["i8", "i32", "i64", "f16", "f32", "f64"])
def test_subgroup_reduce(build, lanes, target, type):
    check_reductions(build, target, type, "gpu.subgroup_reduce {} %v", 2 * lanes, lanes)


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
def test_shuffles_and_clusters(build, lanes, target):
    types = ["i8", "f16", "f32", "i64" if lanes < 16 else "i32"]  # See docs/drivers.md.
    modes = ["xor", "up", "down", "idx"]
    body = f"""
      %offset = arith.constant 3 : i32
      %width = arith.constant {lanes} : i32
      %lane = gpu.lane_id
      %group = gpu.subgroup_id : index
      %size = gpu.subgroup_size : index
      %groups = gpu.num_subgroups : index
      %n = arith.index_cast %i : index to i32
      %sum = gpu.subgroup_reduce add %n cluster(size = 2, stride = 2) : (i32) -> i32
      %pair = arith.index_cast %sum : i32 to index
    """ + stores("%lane %group %size %groups %pair")
    shuffles = "%v = memref.load %x_$T[%i, %c0] : memref<?x?x$T>\n"
    for mode in modes:
        shuffles += f"""%moved_{mode}, %valid_{mode} = gpu.shuffle {mode} %v, %offset, %width : $T
          %{mode} = arith.select %valid_{mode}, %moved_{mode}, %v : $T\n"""
    body += each(scoped(shuffles + stores("%xor %up %down %idx", "$T", "%x_$T")), types)
    arguments = "%out: memref<?x?xindex>," + each("%x_$T: memref<?x?x$T>", types, ",")
    threads = 2 * lanes
    out, arrays = zeros("index", threads, 5), [noise(type, threads, 4) for type in types]
    i = np.arange(threads, dtype=np.int32)
    lane = i % lanes
    down = np.where(lane + 3 < lanes, i + 3, i)
    sources = [i ^ 3, np.where(lane < 3, i, i - 3), down, i - lane + 3]
    want = [x[np.stack(sources, 1), 0] for x in arrays]
    build(kernel(arguments, body, (threads, 1, 1)), target)["k"](out, *arrays, grid=ONE)
    assert_all_same(arrays, want)
    assert_same(out, np.stack([lane, i // lanes, i * 0 + lanes, i * 0 + 2, i + (i ^ 2)], 1))


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
def test_subgroup_reduce_of_vectors_in_a_branch_takes_the_active_lanes(build, target):
    body = """
      %odd = arith.index_cast %i : index to i1
      scf.if %odd {
        %v = vector.load %x[%i, %c0] : memref<4x2xbf16>, vector<2xbf16>
        %sum = gpu.subgroup_reduce add %v : (vector<2xbf16>) -> vector<2xbf16>
        vector.store %sum, %x[%i, %c0] : memref<4x2xbf16>, vector<2xbf16>
      }"""
    x = whole("bf16", 4, 2, low=1)
    want = changed(x, np.s_[1::2], x[1::2].sum(0))
    build(kernel("%x: memref<4x2xbf16>", body, (4, 1, 1)), target)["k"](x, grid=ONE)
    assert_same(x, want)


@pytest.mark.parametrize("target", ["vulkan1.1", "opencl"])
def test_subgroup_ops_are_refused_where_the_preset_lacks_them(target):
    body = "%n = arith.index_cast %i : index to i32\n%r = gpu.subgroup_reduce add %n : (i32) -> i32"
    with pytest.raises(spirv_ext.CompileError, match="GroupNonUniformArithmetic"):
        spirv_ext.compile(kernel("", body), target=target)


@pytest.mark.parametrize("threads", [6, 22])
def test_clusters_in_a_part_filled_subgroup(vulkan, opencl, threads):
    """Of the OpenCL drivers only Intel's has subgroups."""
    body = """%v = memref.load %out[%i, %c0] : memref<?x?xi32>
      %sum = gpu.subgroup_reduce add %v cluster(size = 4) : (i32) -> i32
      %width = gpu.subgroup_size : index
      %size = arith.index_cast %width : index to i32
    """ + stores("%sum %size", "i32")
    source = kernel("%out: memref<?x?xi32>", body, (threads, 1, 1))
    x = np.arange(1, threads + 1, dtype=np.int32)
    for device in [vulkan, *[opencl] * ("intel" in DRIVERS["chosen_variants"]())]:
        out = np.stack([x, x], 1)
        device.load(spirv_ext.compile(source, device.target))["k"](out, grid=ONE)
        assert_same(
            out[:, 0], np.add.reduceat(x, range(0, threads, 4), dtype=x.dtype).repeat(4)[:threads]
        )
        assert set(out[:, 1]) in [{4}, {8}, {16}, {32}]
