"""Entry points of `gpu.func` kernels: thread numbers, arguments, names, and what a driver sees."""

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_same,
    each,
    held_by,
    noise,
    on_every_target,
    zeros,
)
from support.drivers import validate
from support.gpu_kernels import ONE, WIDTHS, kernel

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime._format.binary import instructions, read_preamble
from mlir_spirv_runtime._format.entry_point_extractor import EntryPointExtractor


@on_every_target
def test_thread_numbers(build, target):
    ops = ["thread_id", "block_id", "block_dim", "grid_dim", "global_id"]
    names = [f"%{op}_{axis}" for op in ops for axis in "xyz"]
    shape = "memref<?x?x?x15xindex>"
    body = "\n".join(f"{name} = gpu.{name[1:-2]} {name[-1]}" for name in names)
    body += f"""
      %all = vector.from_elements {", ".join(names)} : vector<15xindex>
      vector.store %all, %out[%global_id_x, %global_id_y, %global_id_z, %c0]
          : {shape}, vector<15xindex>"""
    block, grid = np.array([4, 3, 2]), np.array([2, 3, 5])
    out = zeros("index", *block * grid, 15)
    build(kernel(f"%out: {shape}", body, block), target)["k"](out, grid=(2, 3, 5))
    at = np.moveaxis(np.indices(block * grid), 0, -1)
    want = np.concatenate(np.broadcast_arrays(at % block, at // block, block, grid, at), -1)
    assert_same(out, want.astype(np.int32))


@on_every_target
@pytest.mark.parametrize("copies", [1, 4], ids=["few", "more than 32 words"])
def test_scalar_arguments(build, target, copies):
    types = held_by(target, WIDTHS + " i8 index f16 f64")
    arguments = each("%y_$T: memref<4x$T>", types, ",")
    body = ""
    for n in range(copies):
        arguments += "," + each(f"%s{n}_$T: $T", types, ",")
        body += each(f"\nmemref.store %s{n}_$T, %y_$T[%c{n}] : memref<4x$T>", types)
    want = [noise(type, 4, seed=3) for type in types]
    got = [zeros(type, 4) for type in types]
    scalars = [x[n] for n in range(copies) for x in want]
    build(kernel(arguments, body), target)["k"](*got, *scalars, grid=ONE)
    assert_all_same([x[:copies] for x in got], [x[:copies] for x in want])


@on_every_target
def test_any_name(build, target):
    names = ["main", "exp", "größe/量", "kernels", "spirv_ext_buffer"]
    functions = "".join(
        f"""gpu.func @"{name}"(%x: memref<i32>) kernel attributes {{
            spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 1, 1]>}} {{
          %n = arith.constant {number + 1} : i32
          memref.store %n, %x[] : memref<i32>
          gpu.return
        }}"""
        for number, name in enumerate(names)
    )
    kernels = build(f"gpu.module @m {{ {functions} }}", target)
    for number, name in enumerate(names):
        x = zeros("i32")
        kernels[name](x, grid=ONE)
        assert x == number + 1


def test_a_driver_sees_only_the_buffers_of_one_kernel():
    source = """gpu.module @kernels {
      gpu.func @copy(%a: memref<4xi32>, %b: memref<4xi32>) kernel
          attributes {known_block_size = array<i32: 4, 1, 1>} {
        %i = gpu.global_id x
        %x = memref.load %a[%i] : memref<4xi32>
        memref.store %x, %b[%i] : memref<4xi32>
        gpu.return
      }
    }
    func.func @twice(%x: tensor<64xi32>) -> tensor<64xi32> {
      %y = arith.addi %x, %x : tensor<64xi32>
      return %y : tensor<64xi32>
    }"""
    spirv = spirv_ext.compile(source, "vulkan1.4").spirv
    entry_points, extractor = read_preamble(spirv)[0].entry_points, EntryPointExtractor(spirv)
    assert len(entry_points) > 1
    for name, entry_point in entry_points.items():
        piece = extractor.extract(entry_point.function)
        validate(piece, "vulkan1.4")
        decorations = [words[1] for opcode, words in instructions(piece) if opcode == 71]
        aliased, non_writable = 20, 24
        assert (aliased in decorations) == (name == "copy")
        assert (non_writable in decorations) == (name != "copy")


def test_an_entry_point_is_given_no_workgroup_memory_of_another():
    # So many variables that the id of one equals a literal of the code, such as the number of Floor.
    body = """
    %x = memref.load %data[%t] : memref<?xf32>
    memref.store %x, %shared[%t] : memref<8xf32, 3>
    gpu.barrier
    %first = memref.load %shared[%c0] : memref<8xf32, 3>
    %y = math.floor %first fastmath<fast> : f32
    memref.store %y, %data[%t] : memref<?xf32>"""
    memory = "workgroup(%shared: memref<8xf32, 3>)"
    kernels = (
        kernel("%data: memref<?xf32>", body, (8, 1, 1), memory, name=f"k{n}") for n in range(20)
    )
    spirv = spirv_ext.compile("\n".join(kernels)).spirv
    extractor, variable, workgroup = EntryPointExtractor(spirv), 59, 4
    for entry_point in read_preamble(spirv)[0].entry_points.values():
        piece = instructions(extractor.extract(entry_point.function))
        assert [words[2] for opcode, words in piece if opcode == variable].count(workgroup) == 1
