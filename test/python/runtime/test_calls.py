"""Calling kernels and handling device arrays, on both APIs."""

import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from mlir import ir
from numpy.testing import assert_array_equal

import mlir_spirv_ext
from mlir_spirv_runtime import (
    ArgumentTypeError,
    ArgumentValueError,
    Device,
    DeviceArray,
    DeviceError,
)

SOURCE = """
func.func @add(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %z = arith.addf %x, %y : tensor<?x?xf32>
  return %z : tensor<?x?xf32>
}
func.func @sum_and_difference(%x: tensor<3xi32>, %y: tensor<3xi32>)
    -> (tensor<3xi32>, tensor<3xi32>) {
  %sum = arith.addi %x, %y : tensor<3xi32>
  %difference = arith.subi %x, %y : tensor<3xi32>
  return %sum, %difference : tensor<3xi32>, tensor<3xi32>
}
func.func @negate_rank_0(%x: tensor<f32>) -> tensor<f32> {
  %y = arith.negf %x : tensor<f32>
  return %y : tensor<f32>
}
func.func @negate_f4(%x: tensor<?x3xf4E2M1FN>) -> tensor<?x3xf4E2M1FN> {
  %y = arith.negf %x : tensor<?x3xf4E2M1FN>
  return %y : tensor<?x3xf4E2M1FN>
}
gpu.module @kernels {
  gpu.func @axpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    %i = gpu.block_id x
    %xi = memref.load %x[%i] : memref<?xf32>
    %yi = memref.load %y[%i] : memref<?xf32>
    %product = arith.mulf %a, %xi : f32
    %sum = arith.addf %product, %yi : f32
    memref.store %sum, %y[%i] : memref<?xf32>
    gpu.return
  }
  gpu.func @store_then_double(%value: i32, %x: memref<2xi32>, %y: memref<2xi32>)
      kernel attributes {known_block_size = array<i32: 1, 1, 1>,
                         known_grid_size = array<i32: 2, 1, 1>} {
    %i = gpu.block_id x
    memref.store %value, %x[%i] : memref<2xi32>
    %yi = memref.load %y[%i] : memref<2xi32>
    %double = arith.addi %yi, %yi : i32
    memref.store %double, %y[%i] : memref<2xi32>
    gpu.return
  }
}
"""
MATRIX = np.arange(35, dtype=np.float32).reshape(5, 7)
DTYPES = [
    *["float4_e2m1fn", "int4", "uint4", "float6_e3m2fn", "float8_e8m0fnu", "bfloat16"],
    *["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"],
    *["int2", "uint2", "complex32", "bcomplex32", "complex64", "complex128"],
]


@pytest.fixture(scope="module")
def kernels(build, target):
    return build(SOURCE, target)


def test_kernels_are_a_mapping(kernels):
    assert len(kernels) == 6
    assert "add" in kernels
    assert kernels["axpy"].signature == "(f32, memref<?xf32>, memref<?xf32>)"
    with pytest.raises(KeyError, match=r"no kernel 'ad'.*'add'"):
        kernels["ad"]


@pytest.mark.parametrize(
    "array",
    [
        MATRIX,
        MATRIX.T,
        MATRIX[::-2, 1::3],
        MATRIX.astype(">f4"),
        np.broadcast_to(MATRIX[1], (3, 7)),
        np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1).reshape(5, 7),
        MATRIX[:0],
        MATRIX[:, :0],
    ],
    ids=["plain", "transposed", "strided", "big", "broadcast", "unaligned", "no rows", "no cols"],
)
def test_takes_any_layout(kernels, array):
    result = kernels["add"](array, np.ones(array.shape, np.float32))
    assert_array_equal(result, (array + 1).astype(np.float32), strict=True)


def test_rank_0(kernels):
    for argument in (np.array(2, np.float32), np.float32(2)):
        result = kernels["negate_rank_0"](argument)
        assert isinstance(result, np.ndarray)
        assert_array_equal(result, np.array(-2, np.float32), strict=True)


def test_packs_rows_of_nibbles_with_no_gap(kernels):
    x = np.arange(15, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).reshape(5, 3)
    assert_array_equal(kernels["negate_f4"](x).view(np.uint8), x.view(np.uint8) ^ 8)


def test_several_results_are_a_signed_tuple(kernels):
    x, y = np.array([1, 2, 2**32 - 1], np.uint32), np.array([5, 1, 0], np.int32)
    results = kernels["sum_and_difference"](x, y)
    assert isinstance(results, tuple)
    assert_array_equal(results, np.array([[6, 3, -1], [-4, 1, -1]], np.int32), strict=True)


def test_one_device_argument_keeps_results_on_the_device(kernels, device):
    result = kernels["add"](MATRIX, device.to_device(MATRIX))
    assert isinstance(result, DeviceArray)
    assert_array_equal(kernels["add"](result, result).numpy(), 4 * MATRIX, strict=True)


def test_results_do_not_share_memory(kernels, device):
    one = device.to_device(np.ones((1, 1), np.float32))
    totals = [one]
    for _ in range(300):  # More than the runtime keeps recorded.
        totals.append(kernels["add"](totals[-1], one))
    assert [total.numpy().item() for total in totals] == list(range(1, 302))


def test_out(kernels, device):
    x, out = device.to_device(MATRIX), device.empty((5, 7), np.float32)
    assert kernels["add"](x, x, out=out) is out
    assert_array_equal(out.numpy(), 2 * MATRIX)

    integers, second = np.array([1, 2, 3], np.int32), device.empty(3, np.int32)
    results = kernels["sum_and_difference"](integers, 3 * integers, out=(None, second))
    assert results[1] is second
    assert_array_equal(results, [4 * integers, -2 * integers])

    with pytest.raises(ArgumentValueError, match="shares its memory"):
        kernels["add"](x, x, out=x.reshape(5, 7))
    with pytest.raises(ArgumentValueError, match="shares its memory"):
        kernels["sum_and_difference"](integers, integers, out=(second, second))
    with pytest.raises(ArgumentValueError, match=r"out has shape \(7, 5\)"):
        kernels["add"](x, x, out=out.reshape(7, 5))
    with pytest.raises(ArgumentTypeError, match="device array of float32"):
        kernels["add"](x, x, out=MATRIX.copy())
    with pytest.raises(ArgumentTypeError, match="each of its results"):
        kernels["sum_and_difference"](integers, integers, out=second)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_gpu_func_writes_back_through_a_view(kernels, dtype):
    y = np.ones(8, dtype)
    x = np.broadcast_to(np.float32(3), 4)  # Read-only, and only read.
    assert kernels["axpy"](2, x, y[::-2], grid=(3, 1, 1)) is None
    assert y.tolist() == [1, 1, 1, 7, 1, 7, 1, 7]


def test_gpu_func_takes_interleaved_views_and_device_arrays(kernels, device):
    both = np.arange(4, dtype=np.float32)
    kernels["axpy"](10, both[1::2], both[::2], grid=2)
    assert both.tolist() == [10, 1, 32, 3]
    resident = device.to_device(both)
    kernels["axpy"](1, both, resident, grid=4)
    kernels["axpy"](1, both, resident, grid=0)
    assert resident.numpy().tolist() == [20, 2, 64, 6]


def test_an_array_passed_twice_is_one_buffer(kernels):
    x = np.zeros(2, np.int32)
    kernels["store_then_double"](21, x, x[:])
    assert x.tolist() == [42, 42]


def test_a_device_array_passed_twice_sees_its_own_writes(kernels, device):
    x = device.to_device(np.zeros((1, 2), np.int32))
    kernels["store_then_double"](21, x.reshape(2), x.reshape(2))
    assert x.numpy().tolist() == [[42, 42]]


def test_an_array_and_its_reshaped_view_are_one_buffer(build, target):
    source = """gpu.module @m {
      gpu.func @f(%x: memref<1x2xi32>, %y: memref<2xi32>)
          kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %seven = arith.constant 7 : i32
        memref.store %seven, %x[%c0, %c0] : memref<1x2xi32>
        %seen = memref.load %y[%c0] : memref<2xi32>
        memref.store %seen, %y[%c1] : memref<2xi32>
        gpu.return
      }
    }"""
    x = np.zeros((1, 2), np.int32)
    build(source, target)["f"](x, x.ravel(), grid=1)
    assert x.tolist() == [[7, 7]]


def test_refuses_bad_calls(kernels):
    add, axpy, fixed = kernels["add"], kernels["axpy"], kernels["store_then_double"]
    x, pair = np.zeros(4, np.float32), np.zeros(2, np.int32)
    huge = np.broadcast_to(np.float32(0), (1 << 16, 1 << 15))
    for call, message in [
        (lambda: add(MATRIX), "takes 2 arguments, got 1"),
        (lambda: add(MATRIX, MATRIX.astype("f8")), r"add, argument 1 .*float32, got float64"),
        (lambda: add(MATRIX, [[1.0]]), "argument 1 .*expected an array, got list"),
        (lambda: add(MATRIX, MATRIX, grid=1), "takes no grid"),
        (lambda: kernels["negate_f4"](np.zeros((1, 3), ml_dtypes.int4)), "got int4"),
        (lambda: axpy(1, x, x), "needs grid"),
        (lambda: axpy(1, x, x, grid=(1.0,)), "grid must be an integer"),
        (lambda: axpy("1", x, x, grid=1), r"argument 0 \(f32\): expected a number, got str"),
        (lambda: axpy(x, x, x, grid=1), "expected a number, got ndarray"),
        (lambda: fixed(1.0, pair, pair), "expected an integer, got float"),
    ]:
        with pytest.raises(ArgumentTypeError, match=message):
            call()
    for call, message in [
        (lambda: add(x, x), r"argument 0 \(tensor<\?x\?xf32>\): the array has shape \(4,\)"),
        (lambda: add(MATRIX, MATRIX.T), "add: .*is false"),
        (lambda: add(huge, huge), "argument 0 .*32-bit index type"),
        (lambda: fixed(1, pair[:1], pair), r"memref<2xi32>\): the array has shape \(1,\)"),
        (lambda: fixed(1, pair, pair, grid=3), "known_grid_size"),
        (lambda: fixed(1 << 32, pair, pair), "between -2147483648 and 4294967295"),
        (lambda: axpy(1, x, x, grid=-1), "none negative"),
        (lambda: axpy(1, x, x, grid=(1, 1, 1, 1)), "one to three"),
        (lambda: axpy(1, x, x, grid=1 << 31), "device's limit"),
        (lambda: axpy(1, x, np.broadcast_to(x, 4), grid=1), "argument 2 .*read-only"),
        (lambda: axpy(1, x[1:], x[:-1], grid=1), "overlaps"),
        (lambda: add.time(MATRIX, MATRIX, repeat=0), "at least 1"),
    ]:
        with pytest.raises(ArgumentValueError, match=message):
            call()


def identity(name, type_name):
    return f"func.func @{name}(%x: {type_name}) -> {type_name} {{ return %x : {type_name} }}\n"


SCALARS = [
    ("f32", 0.1, np.float32(0.1)),
    ("f32", -1e39, np.float32(-np.inf)),
    # Through f64 these three would land on a tie, and round down.
    ("f32", 2**60 + 2**36 + 1, np.float32(2**60 + 2**37)),
    ("f32", np.int64(2**60 + 2**36 + 1), np.float32(2**60 + 2**37)),
    ("bf16", 2**60 + 2**52 + 1, ml_dtypes.bfloat16(2.0**60 + 2.0**53)),
    ("f64", 2**53 + 1, np.float64(2**53)),
    ("f64", -(10**400), np.float64(-np.inf)),
    ("f64", 1 / 3, np.float64(1 / 3)),
    ("f16", np.float32(1.5), np.float16(1.5)),
    ("f8E4M3FN", 1.0625 + 2**-40, ml_dtypes.float8_e4m3fn(1.125)),
    ("f8E4M3FN", ml_dtypes.float8_e4m3fn(-0.0), ml_dtypes.float8_e4m3fn(-0.0)),
    ("f8E4M3FN", ml_dtypes.bfloat16(3), ml_dtypes.float8_e4m3fn(3)),
    ("f8E8M0FNU", 0.0, ml_dtypes.float8_e8m0fnu(2.0**-127)),
    ("f4E2M1FN", -np.nan, ml_dtypes.float4_e2m1fn(6)),
    ("i1", True, np.True_),
    ("i4", ml_dtypes.int4(-3), ml_dtypes.int4(-3)),
    ("i8", 255, np.int8(-1)),
    ("i8", np.array(-128), np.int8(-128)),
    ("i64", -(2**40) - 1, np.int64(-(2**40) - 1)),
    ("index", np.int64(2**31 - 1), np.int32(2**31 - 1)),
]


def test_scalars_round_once(build, target):
    types = sorted({type_name for type_name, _, _ in SCALARS})
    kernels = build("".join(identity(f"same_{name}", name) for name in types), target)
    for type_name, argument, expected in SCALARS:
        result = kernels[f"same_{type_name}"](argument)
        assert type(result) is type(expected)
        assert np.array(result).tobytes() == np.array(expected).tobytes(), (type_name, argument)


@pytest.mark.parametrize("count", [32, 33])
def test_parameters_on_both_sides_of_the_push_constant_limit(build, target, count):
    arguments = ", ".join(f"%x{i}: i32" for i in range(count))
    stores = "".join(
        f"%c{i} = arith.constant {i} : index\nmemref.store %x{i}, %out[%c{i}] : memref<33xi32>\n"
        for i in range(count)
    )
    source = f"""gpu.module @m {{
      gpu.func @f(%out: memref<33xi32>, {arguments})
          kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
        {stores} gpu.return
      }}
    }}"""
    kernel, out = build(source, target)["f"], np.zeros(33, np.int32)
    for first in (-5, 100):
        kernel(out, *range(first, first + count), grid=1)
        assert out[:count].tolist() == list(range(first, first + count))


def test_time_launches_repeat_times(kernels, device):
    x, y = np.ones(1, np.float32), device.to_device(np.zeros(1, np.float32))
    seconds = kernels["axpy"].time(1, x, y, grid=1, repeat=1030)  # More than one submission.
    assert len(seconds) == 1030
    assert min(seconds) >= 0
    assert sum(seconds) > 0
    assert y.numpy().tolist() == [1030]
    kernels["axpy"].time(1, x, x, grid=1)
    assert x.tolist() == [1]


def test_threads_share_a_device(kernels, device):
    def accumulate(step):
        x = np.full((3, 1 + step % 2), step, np.float32)
        total = device.to_device(x)
        for _ in range(99):
            total = kernels["add"](total, x)
        return set(total.numpy().flat)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(accumulate, range(8))) == [{100 * step} for step in range(8)]


@pytest.mark.parametrize("name", DTYPES)
def test_arrays_round_trip(device, name):
    array = (np.arange(15) % 4 + 1).astype(name).reshape(3, 5)
    resident = device.to_device(array.T)
    assert (resident.shape, resident.dtype) == ((5, 3), array.dtype)
    packed_sizes = {"float4_e2m1fn": 8, "int4": 8, "uint4": 8, "int2": 4, "uint2": 4}
    assert resident.nbytes == packed_sizes.get(name, array.nbytes)
    assert resident.numpy().dtype == array.dtype
    assert resident.numpy().tobytes() == array.T.tobytes()


def test_any_byte_but_zero_is_true(build, target):
    source = """func.func @f(%x: tensor<?xi1>, %y: i1) -> (tensor<?xi8>, i8) {
      %a = arith.extui %x : tensor<?xi1> to tensor<?xi8>
      %b = arith.extui %y : i1 to i8
      return %a, %b : tensor<?xi8>, i8
    }"""
    x = np.uint8([0, 1, 2, 128, 255]).view(bool)
    array, scalar = build(source, target)["f"](x, x[2:3].reshape(()))
    assert (array.tolist(), scalar) == ([0, 1, 1, 1, 1], 1)
    assert x.view(np.uint8).tolist() == [0, 1, 2, 128, 255]


def test_packs_two_bit_elements_low_bits_first(device):
    array = np.array([1, -2, -1, 0, -1, 1, 1, -2], ml_dtypes.int2)
    assert device.to_device(array).view(np.uint8).numpy().tolist() == [0b00111001, 0b10010111]


def test_large_arrays_round_trip(device):
    array = np.arange(9_000_001, dtype=np.uint32)  # Over two staging buffers.
    assert_array_equal(device.to_device(array).numpy(), array, strict=True)


def test_views_share_memory_and_outlive_their_source(kernels, device):
    with device.to_device(np.zeros((2, 2), np.float32)) as source:
        flat, codes = source.reshape(-1), source.view(np.uint8)
    kernels["axpy"](1, np.ones(4, np.float32), flat, grid=1)
    assert codes.numpy().tolist() == [[0, 0, 0x80, 0x3F, 0, 0, 0, 0], [0] * 8]
    assert codes.view(ml_dtypes.uint4).numpy()[0, 4:8].tolist() == [0, 8, 15, 3]
    with pytest.raises(ArgumentValueError, match="cannot reshape"):
        flat.reshape(3, -1)
    with pytest.raises(ArgumentValueError, match="whole number of elements"):
        flat.reshape(4, 1).view(np.float64)


def test_refuses_bad_arrays(device):
    with pytest.raises(ArgumentTypeError, match="datetime64"):
        device.to_device(np.zeros(1, "datetime64[s]"))
    with pytest.raises(ArgumentTypeError, match="got list"):
        device.to_device([1.0])
    with pytest.raises(ArgumentValueError, match="negative"):
        device.empty((-1, -1), np.float32)
    with pytest.raises(ArgumentValueError, match="32-bit index type"):
        device.empty(1 << 31, ml_dtypes.float4_e2m1fn)


def test_buffer_limit(vulkan):
    count = vulkan.max_array_bytes // 4
    assert vulkan.empty(count, np.int32).nbytes == vulkan.max_array_bytes
    with pytest.raises(ArgumentValueError, match="past the buffer limit"):
        vulkan.empty(count + 1, np.int32)


def test_closed_and_foreign_arrays_raise(kernels, device):
    array = device.to_device(MATRIX)
    kernels["add"](array, array)
    array.close()
    array.close()
    for use in (array.numpy, lambda: array.reshape(-1), lambda: kernels["add"](array, array)):
        with pytest.raises(ArgumentValueError, match="closed"):
            use()
    with Device.open(device.api) as other, pytest.raises(ValueError, match="another Device"):
        kernels["add"](MATRIX, other.to_device(MATRIX))


def test_closed_device_raises(device, target):
    program = mlir_spirv_ext.compile(SOURCE, target=target)
    with Device.open(device.api) as other:
        add, array = other.load(program)["add"], other.to_device(MATRIX)
        add(array, array)
    other.close()
    for use in (
        array.numpy,
        lambda: add(array, array),
        lambda: other.load(program),
        lambda: other.empty(1, np.int8),
    ):
        with pytest.raises(DeviceError, match="closed"):
            use()


def test_choosing_a_device(device):
    assert Device.names(device.api) == [device.name]
    with Device.open(device.api, device.name[1:6].upper()) as chosen:
        assert chosen.name == device.name
    for missing in (1, -1, "no such name"):
        with pytest.raises(DeviceError, match=f"the devices are 0: {re.escape(device.name)}"):
            Device.open(device.api, missing)
    with pytest.raises(ArgumentValueError, match="unknown API 'cuda'"):
        Device.open("cuda")


def test_target_compiles_and_is_stock_but_for_float_controls2(build, device):
    assert_array_equal(build(SOURCE, device.target)["add"](MATRIX, MATRIX), 2 * MATRIX)
    stock, removed = re.subn(", (FloatControls2|SPV_KHR_float_controls2)", "", device.target)
    assert removed == (2 if device.api == "vulkan" else 0)
    with ir.Context():
        assert "Int64" in str(ir.Attribute.parse(stock))


def test_load_refuses_the_other_api(vulkan):
    with pytest.raises(DeviceError, match="compiled for opencl"):
        vulkan.load(mlir_spirv_ext.compile(SOURCE, target="opencl"))


def test_load_refuses_large_workgroups(vulkan):
    target = re.sub(r"\b1024\b", "4096", vulkan.target)
    source = SOURCE.replace("array<i32: 1, 1, 1>}", "array<i32: 64, 64, 1>}")
    with pytest.raises(DeviceError, match=r"workgroups of \(64, 64, 1\) for 'axpy'"):
        vulkan.load(mlir_spirv_ext.compile(source, target=target))
