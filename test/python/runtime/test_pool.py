"""The memory that a device's arrays and kernels share, and arrays that are too large to bind."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.descriptions import allocate, dispatch, load
from support.drivers import IS_WIDE

import mlir_spirv_ext
from mlir_spirv_runtime import Device, DeviceError
from mlir_spirv_runtime._drivers.driver import OutOfMemoryError
from mlir_spirv_runtime._drivers.vulkan.physical_device import PhysicalDevice

MIB = 1 << 20
needs_addresses = pytest.mark.skipif(IS_WIDE, reason="with 16 lanes, lavapipe has no 64-bit types")
TABLE = """
func.func @f(%table: tensor<?x?xf32>, %row: index, %new: tensor<4xf32>)
    -> (tensor<?x?xf32>, tensor<4xf32>) {
  %old = tensor.extract_slice %table[%row, 0] [1, 4] [1, 1] : tensor<?x?xf32> to tensor<4xf32>
  %sum = arith.addf %old, %new : tensor<4xf32>
  %updated = tensor.insert_slice %sum into %table[%row, 0] [1, 4] [1, 1]
      : tensor<4xf32> into tensor<?x?xf32>
  return %updated, %old : tensor<?x?xf32>, tensor<4xf32>
}"""
# It loads in a loop from an address that all lanes share, stores bytes, and has an atomic.
MIXED = """
func.func @f(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi8>) {
  %product = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>)
      outs(%a : tensor<?x?xf32>) -> tensor<?x?xf32>
  %twice = linalg.matmul ins(%product, %b : tensor<?x?xf32>, tensor<?x?xf32>)
      outs(%a : tensor<?x?xf32>) -> tensor<?x?xf32>
  %bytes = arith.fptosi %a : tensor<?x?xf32> to tensor<?x?xi8>
  return %twice, %bytes : tensor<?x?xf32>, tensor<?x?xi8>
}
gpu.module @m {
  gpu.func @total(%x: memref<?xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = memref.dim %x, %c0 : memref<?xi32>
    scf.for %i = %c1 to %n step %c1 {
      %term = memref.load %x[%i] : memref<?xi32>
      %old = memref.atomic_rmw addi %term, %x[%c0] : (i32, memref<?xi32>) -> i32
    }
    gpu.return
  }
}"""


@pytest.fixture(params=["vulkan", "opencl"])
def fresh(request, validation_log):
    with Device.open(request.param) as device:
        yield device


def test_live_arrays_never_overlap_and_all_are_counted(fresh):
    choose, live, peak = random.Random(0), {}, 0
    for _ in range(2000):
        key = choose.randrange(60)
        live.pop(key, None)
        live[key] = fresh.empty(int(2 ** choose.uniform(0, 25.5)), np.uint8)
        memories = [each._memory for each in live.values()]
        spans = sorted((id(each.buffer), each.offset, each.offset + each.size) for each in memories)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(spans))
        assert all(each.offset + each.size <= each.buffer.size for each in memories)
        in_use = sum(each.size for each in memories)
        peak = max(peak, in_use)
        assert fresh.memory[:2] == (in_use, peak)
        del memories
    live.clear()
    fresh.release_memory()
    assert fresh.memory == (0, peak, 0)
    fresh.reset_peak_memory()
    assert fresh.memory == (0, 0, 0)


def test_memory_is_flat_over_thousands_of_steps(fresh, monkeypatch):
    steps = [allocate(2, 10 * MIB), dispatch("offset", [0, 2], 1), allocate(1)]
    f = load(fresh, [*steps, dispatch("offset", [2, 1], 0)], temporaries=1)
    state, others = fresh.to_device(np.zeros(3, np.int32)), {}

    def train(count):
        nonlocal state
        for step in range(count):
            others[step % 4] = fresh.empty(7 ** (step % 10), np.int16)
            state = f.submit(state)
        return fresh.memory

    settled = train(100)
    monkeypatch.setattr(fresh._connection.driver(), "create_buffer", None)
    assert train(2000) == settled
    assert state.numpy().tolist() == [2100] * 3


def test_an_array_that_keeps_growing_leaves_no_blocks_behind(fresh):
    fresh._connection.pool.keeps_large_arrays = True
    for size in range(40, 120):
        fresh.empty(size * MIB, np.uint8)
    assert fresh.memory.reserved <= 1.15 * 120 * MIB


def test_a_full_device_uses_all_that_the_pool_has(fresh, monkeypatch):
    driver = fresh._connection.driver()
    create_buffer = driver.create_buffer

    def create_within_limit(size):
        if fresh._connection.pool.use().reserved + size > 70 * MIB:
            raise OutOfMemoryError("out of memory")
        return create_buffer(size)

    monkeypatch.setattr(driver, "create_buffer", create_within_limit)
    fresh.empty(2 * MIB, np.uint8).close()
    held = [fresh.empty(60 * MIB, np.uint8)]  # In place of the empty block.
    held.append(fresh.empty(10 * MIB, np.uint8))  # In a block of just that size.
    with pytest.raises(DeviceError, match="out of memory"):
        fresh.empty(1, np.uint8)
    held[0].close()
    held += [fresh.empty(size * MIB, np.uint8) for size in (40, 15)]  # They share the large block.
    assert fresh.memory[::2] == (65 * MIB, 70 * MIB)


@needs_addresses
def test_an_array_may_be_larger_than_a_binding(vulkan):
    rows = vulkan._connection.max_binding_bytes // 4096 + 1000
    f, new = vulkan.load(mlir_spirv_ext.compile(TABLE))["f"], np.float32([1, 2, 3, 4])
    host = np.zeros((rows, 1024), np.float32)
    host[:, 0] = np.arange(rows)
    table = vulkan.to_device(host)
    for row in (0, rows - 1, rows - 1):
        assert_array_equal(f(table, row, new, out=(table, None))[1].numpy(), host[row, :4])
        host[row, :4] += new
    copy, _ = f(table, rows - 2, new)
    small, _ = f(table.reinterpret((2, 1024), np.float32), 1, 0 * new)
    assert_array_equal(small.numpy(), host[:2])
    host[rows - 2, :4] += new
    assert np.array_equal(copy.numpy(), host)


@pytest.fixture
def small_bindings(validation_log, monkeypatch):
    features = PhysicalDevice._features

    def with_small_bindings(self, *given):
        self.properties.limits.maxStorageBufferRange = 1024
        return features(self, *given)

    monkeypatch.setattr(PhysicalDevice, "_features", with_small_bindings)
    with Device.open("vulkan") as device:
        yield device


@needs_addresses
@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2"])
def test_any_access_works_through_an_address(target, small_bindings):
    kernels = small_bindings.load(mlir_spirv_ext.compile(MIXED, target=target))
    for side in (3, 40, 3):
        a, b = np.random.default_rng(side).integers(-5, 5, (2, side, side)).astype(np.float32)
        twice, narrow = kernels["f"](a, b)
        assert_array_equal(twice, a + (a + a @ b) @ b)
        assert_array_equal(narrow, a)
    x = np.arange(1000, dtype=np.int32)
    kernels["total"](x, grid=1)
    assert x[0] == 499500


@needs_addresses
def test_a_host_function_writes_and_prints_through_addresses(small_bindings, capsys):
    source = """func.func @f(%x: memref<?xi32>, %y: memref<?xi32>, %last: index) {
      memref.copy %x, %y : memref<?xi32> to memref<?xi32>
      scf.forall (%i) in (2) {
        %old = memref.load %y[%i] : memref<?xi32>
        %v = memref.atomic_rmw addi %old, %x[%last] : (i32, memref<?xi32>) -> i32
      }
      %sum = memref.load %x[%last] : memref<?xi32>
      vector.print %sum : i32
      return }"""
    f = small_bindings.load(mlir_spirv_ext.compile(source, debug_info=True))["f"]
    x, y = np.arange(5, 1005, dtype=np.int32), np.zeros(1000, np.int32)
    capsys.readouterr()
    f(x, y, 999)
    assert (x[999], capsys.readouterr().out) == (1015, "1015\n")
    assert_array_equal(y, np.arange(5, 1005))


def test_a_repeated_call_leaves_alone_an_array_that_lies_where_its_temporary_did(fresh):
    source = """func.func @f(%a: tensor<64x64xi32>) -> tensor<64x64xi32> {
      %zero = arith.constant dense<0> : tensor<64x64xi32>
      %b = linalg.matmul ins(%a, %a : tensor<64x64xi32>, tensor<64x64xi32>)
          outs(%zero : tensor<64x64xi32>) -> tensor<64x64xi32>
      %c = linalg.matmul ins(%b, %a : tensor<64x64xi32>, tensor<64x64xi32>)
          outs(%zero : tensor<64x64xi32>) -> tensor<64x64xi32>
      return %c : tensor<64x64xi32> }"""
    cube = fresh.load(mlir_spirv_ext.compile(source, fresh.target))["f"]
    host = np.arange(4096, dtype=np.int32).reshape(64, 64) % 7
    a, out, later = fresh.to_device(host), fresh.empty((64, 64), np.int32), []
    for number in range(6):
        for _ in range(3):
            a.write((host + number).ravel())
            assert_array_equal(cube(a, out=out), np.linalg.matrix_power(host + number, 3))
        later.append(fresh.to_device(host))
    for array in later:
        assert_array_equal(array, host)
