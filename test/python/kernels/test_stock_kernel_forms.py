"""What stock passes leave in a kernel: kinds of workgroup memory, layouts, and wide atomics."""

import numpy as np
import pytest
from support.checks import assert_same, on_both_apis, whole, zeros
from support.drivers import spirv_tool
from support.gpu_kernels import kernel

import mlir_spirv_ext
from mlir_spirv_ext import CompileError

SHARED = "#gpu.address_space<workgroup>"
PADDED = f"memref<4x4xi32, strided<[5, 1]>, {SHARED}>"
PLAIN = f"memref<4x4xi32, {SHARED}>"
BYTES = f"memref<?xi8, {SHARED}>"
# By the type of `%m`: arguments, ops, attributions and globals.
WORKGROUP_MEMORY = {
    "padded attribution": (PADDED, "", "", f"workgroup(%m: {PADDED})", ""),
    "padded allocation": (PADDED, "", f"%m = memref.alloc() : {PADDED}", "", ""),
    "argument": (PLAIN, f", %m: {PLAIN}", "", "", ""),
    "global": (
        PLAIN,
        "",
        f"%m = memref.get_global @tile : {PLAIN}",
        "",
        f'memref.global "private" @tile : {PLAIN}',
    ),
    "dynamic": (
        PLAIN,
        "",
        f"""%raw = gpu.dynamic_shared_memory : {BYTES}
        %m = memref.view %raw[%c16][] : {BYTES} to {PLAIN}""",
        "",
        "",
    ),
    "bounded size": (
        f"memref<?x?xi32, {SHARED}>",
        "",
        f"""%groups = gpu.grid_dim x
        %n = affine.min affine_map<(n) -> (n * 2, 7)>(%groups)
        %m = memref.alloc(%n, %n) : memref<?x?xi32, {SHARED}>""",
        "",
        "",
    ),
}


@on_both_apis
@pytest.mark.parametrize("kind", WORKGROUP_MEMORY)
def test_each_workgroup_transposes_through_its_own_memory(build, target, kind):
    type, argument, ops, attribution, beside = WORKGROUP_MEMORY[kind]
    body = f"""{ops}
      %group = gpu.block_id x
      %u = gpu.thread_id y
      %v = memref.load %x[%group, %u, %t] : memref<2x4x4xi32>
      memref.store %v, %m[%u, %t] : {type}
      gpu.barrier
      %w = memref.load %m[%t, %u] : {type}
      memref.store %w, %x[%group, %u, %t] : memref<2x4x4xi32>"""
    source = kernel(f"%x: memref<2x4x4xi32>{argument}", body, (4, 4, 1), attribution, beside)
    x = np.arange(32, dtype=np.int32).reshape(2, 4, 4)
    want = x.transpose(0, 2, 1).copy()
    build(source, target)["k"](x, grid=2)
    assert_same(x, want)


def test_a_launch_gives_the_size_of_dynamic_memory(build):
    row = f"memref<?xi32, {SHARED}>"
    source = f"""func.func @f(%x: memref<8xi32>, %n: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %size = arith.constant 32 : i32
      gpu.launch blocks(%b, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
          threads(%t, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1)
          dynamic_shared_memory_size %size {{
        %raw = gpu.dynamic_shared_memory : {BYTES}
        %m = memref.view %raw[%c0][%n] : {BYTES} to {row}
        %v = memref.load %x[%t] : memref<8xi32>
        memref.store %v, %m[%t] : {row}
        gpu.barrier
        %other = arith.xori %t, %c1 : index
        %w = memref.load %m[%other] : {row}
        memref.store %w, %x[%t] : memref<8xi32>
        gpu.terminator
      }}
      return
    }}"""
    x = np.arange(8, dtype=np.int32)
    build(source)["f"](x, 8)
    assert x.tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
    with pytest.raises(CompileError, match="needs a launch that gives it a constant size"):
        mlir_spirv_ext.compile(source.replace("dynamic_shared_memory_size %size", ""))


@pytest.mark.parametrize("layout", ["[?, ?], offset: ?", "[16, 1], offset: 3", "[1, 3]"])
def test_a_strided_argument_takes_any_array_of_its_shape(build, layout):
    type = f"memref<3x4xi32, strided<{layout}>>"
    body = f"""memref.prefetch %x[%c1, %t], read, locality<3>, data : {type}
      %v = memref.load %x[%c1, %t] : {type}
      memref.store %v, %x[%c2, %t] : {type}"""
    whole_array = np.arange(48, dtype=np.int32).reshape(3, 16)
    want = whole_array.copy()
    want[2, 3:7] = want[1, 3:7]
    build(kernel(f"%x: {type}", body, (4, 1, 1)))["k"](whole_array[:, 3:7], grid=1)
    assert_same(whole_array, want)


@on_both_apis
def test_type_cast(build, target):
    body = """%m = memref.alloca() : memref<vector<2x3xf16>>
      %v = vector.load %x[%c0, %c0] : memref<2x3xf16>, vector<2x3xf16>
      memref.store %v, %m[] : memref<vector<2x3xf16>>
      %rows = vector.type_cast %m : memref<vector<2x3xf16>> to memref<2xvector<3xf16>>
      %row = memref.load %rows[%t] : memref<2xvector<3xf16>>
      %other = arith.xori %t, %c1 : index
      vector.store %row, %y[%other, %c0] : memref<2x3xf16>, vector<3xf16>"""
    source = kernel("%x: memref<2x3xf16>, %y: memref<2x3xf16>", body, (2, 1, 1))
    x, y = whole("f16", 2, 3), zeros("f16", 2, 3)
    build(source, target)["k"](x, y, grid=1)
    assert_same(y, x[::-1])


@pytest.mark.parametrize("type", ["f32", "f8E4M3FN", "i64"])
def test_subgroup_broadcast(build, lanes, type):
    array = f"memref<{2 * lanes}x{type}>"
    body = f"""%v = memref.load %x[%t] : {array}
      %two = arith.constant 2 : i32
      %named = gpu.subgroup_broadcast %v, specific_lane %two : {type}
      memref.store %named, %x[%t] : {array}
      %lane = gpu.lane_id
      %is_active = arith.cmpi ne, %lane, %c0 : index
      scf.if %is_active {{
        %first = gpu.subgroup_broadcast %v, first_active_lane : {type}
        memref.store %first, %y[%t] : {array}
      }}"""
    x, y = whole(type, 2, lanes, low=1, high=15), zeros(type, 2, lanes)
    named, first = x[:, [2] * lanes], x[:, [1] * lanes]
    first[:, 0] = 0
    source = kernel(f"%x: {array}, %y: {array}", body, (2 * lanes, 1, 1))
    build(source)["k"](x.reshape(-1), y.reshape(-1), grid=1)
    assert_same([x, y], [named, first])


WIDE_ATOMICS = kernel(
    "%x: memref<?xi64>, %totals: memref<2xi64>, %real: memref<f64>",
    f"""%zero = arith.constant 0 : i64
    %is_first = arith.cmpi eq, %t, %c0 : index
    scf.if %is_first {{ memref.store %zero, %own[%c1] : memref<2xi64, {SHARED}> }}
    gpu.barrier
    %v = memref.load %x[%i] : memref<?xi64>
    %a = memref.atomic_rmw addi %v, %own[%c1] : (i64, memref<2xi64, {SHARED}>) -> i64
    %b = memref.atomic_rmw maxs %v, %totals[%c1] : (i64, memref<2xi64>) -> i64
    %f = arith.sitofp %v : i64 to f64
    %c = memref.atomic_rmw addf %f, %real[] : (f64, memref<f64>) -> f64
    gpu.barrier
    scf.if %is_first {{
      %sum = memref.load %own[%c1] : memref<2xi64, {SHARED}>
      %d = memref.atomic_rmw addi %sum, %totals[%c0] : (i64, memref<2xi64>) -> i64
    }}""",
    (32, 1, 1),
    f"workgroup(%own: memref<2xi64, {SHARED}>)",
)


@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_atomics_on_64_bits(request, lanes, api):
    if api == "vulkan" and lanes == 16:
        pytest.skip("with 16 lanes, lavapipe aborts on 64-bit types")
    x = np.random.default_rng(0).integers(-(1 << 40), 1 << 40, 320)
    totals, real = np.zeros(2, np.int64), np.zeros((), np.float64)
    device = request.getfixturevalue(api)
    program = mlir_spirv_ext.compile(WIDE_ATOMICS, device.target)
    # The rules for OpenCL know nothing of the extension that grants these.
    spirv_tool("spirv-val", *["--target-env", "vulkan1.4"] * (api == "vulkan"), given=program.spirv)
    device.load(program)["k"](x, totals, real, grid=10)
    assert [*totals, real] == [x.sum(), x.max(), x.sum()]


def test_atomics_on_64_bits_need_their_capability():
    with pytest.raises(CompileError, match=r"'memref\.atomic_rmw'.*Int64Atomics"):
        mlir_spirv_ext.compile(WIDE_ATOMICS)
