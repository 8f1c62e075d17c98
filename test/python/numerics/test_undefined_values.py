"""An undefined element stays in its place, though it shares a word with others."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_same, on_both_apis

from conformance.oracle import dtype_of

# Each makes the `%undefined` i32 from `%nan`, `%huge` or `%forty`. They are constants that only the
# driver's optimiser sees, and it is what spreads an undefined value.
UNDEFINED = {
    "fptosi of NaN": "%undefined = arith.fptosi %nan : f32 to i32",
    "fptoui past the range": "%undefined = arith.fptoui %huge : f32 to i32",
    "narrow fptosi": """%narrow = arith.fptosi %huge : f32 to i8
        %undefined = arith.extui %narrow : i8 to i32""",
    "shli": "%undefined = arith.shli %word, %forty : i32",
    "shrui": "%undefined = arith.shrui %word, %forty : i32",
    "narrow shrsi": """%byte = arith.trunci %word : i32 to i8
        %by = arith.trunci %forty : i32 to i8
        %narrow = arith.shrsi %byte, %by : i8
        %undefined = arith.extui %narrow : i8 to i32""",
    "poison": "%undefined = ub.poison : i32",
    "broken nnan": """%float = arith.bitcast %word : i32 to f32
        %product = arith.mulf %float, %nan fastmath<nnan> : f32
        %undefined = arith.bitcast %product : f32 to i32""",
    "unwritten memory": """%memory = memref.alloca() : memref<4xi32>
        %undefined = memref.load %memory[%c1] : memref<4xi32>""",
}


def storing(undefined, element):
    """Replaces element 1 of `%alone` by itself, and of `%together` as one lane of a vector."""
    return f"""gpu.module @m {{
      func.func private @hide(%x: i32) -> i32 {{ return %x : i32 }}
      gpu.func @f(%alone: memref<8x{element}>, %together: memref<8x{element}>, %word: i32) kernel
          attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %ones = arith.constant -1 : i32
        %large = arith.constant 0x7f000000 : i32
        %count = arith.constant 40 : i32
        %nan_bits = func.call @hide(%ones) : (i32) -> i32
        %huge_bits = func.call @hide(%large) : (i32) -> i32
        %forty = func.call @hide(%count) : (i32) -> i32
        %nan = arith.bitcast %nan_bits : i32 to f32
        %huge = arith.bitcast %huge_bits : i32 to f32
        {undefined}
        %element = arith.trunci %undefined : i32 to {element}
        %old = vector.load %alone[%c0] : memref<8x{element}>, vector<8x{element}>
        %new = vector.insert %element, %old[1] : {element} into vector<8x{element}>
        vector.store %new, %together[%c0] : memref<8x{element}>, vector<8x{element}>
        memref.store %element, %alone[%c1] : memref<8x{element}>
        gpu.return
      }} }}"""


@on_both_apis
@pytest.mark.parametrize(("element", "dtype"), [("i4", ml_dtypes.int4), ("i8", np.int8)])
@pytest.mark.parametrize("name", UNDEFINED)
def test_neighbours_keep_their_values(build, target, element, dtype, name):
    start = np.array([1, 2, 3, 4, 5, 6, 7, -3]).astype(dtype)
    alone, together = start.copy(), np.zeros_like(start)
    kernel = build(storing(UNDEFINED[name], element), target)["f"]
    kernel(alone, together, 0x3F800000, grid=(1, 1, 1))
    for result in alone, together:
        assert_same(np.delete(result, 1), np.delete(start, 1))


STORES = {
    "at once": "vector.store %sums, %y[%c0] : !M, !V",
    "one by one": """%own = memref.alloca() : !M
        %c1 = arith.constant 1 : index
        %c4 = arith.constant 4 : index
        scf.for %i = %c0 to %c4 step %c1 {
          %sum = vector.extract %sums[%i] : !T from !V
          memref.store %sum, %own[%i] : !M
        }
        %all = vector.load %own[%c0] : !M, !V
        vector.store %all, %y[%c0] : !M, !V""",
}


@on_both_apis
@pytest.mark.parametrize(("element", "nan"), [("f16", "0x7DFF"), ("f8E5M2", "0x7F")])
@pytest.mark.parametrize("name", STORES)
def test_a_lane_that_the_driver_finds_undefined_late(build, target, element, nan, name):
    """It sees the NaN only once it has inlined the functions that decode it."""
    source = f"""!T = {element}
    !V = vector<4x!T>
    !M = memref<4x!T>
    gpu.module @m {{ gpu.func @f(%x: !M, %y: !M) kernel
        attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
      %c0 = arith.constant 0 : index
      %terms = arith.constant dense<[1.0, 1.0, {nan}, 1.0]> : !V
      %old = vector.load %x[%c0] : !M, !V
      %sums = arith.addf %old, %terms fastmath<nnan> : !V
      {STORES[name]}
      gpu.return }} }}"""
    x, y = np.array([1, 2, 3, 4], dtype_of(element)), np.zeros(4, dtype_of(element))
    build(source, target)["f"](x, y, grid=1)
    assert_same(np.delete(y, 2), np.array([2, 3, 5], y.dtype))


FROM_F32 = {"bf16": "arith.truncf", "f32": "arith.bitcast", "i32": "arith.fptosi"}


@on_both_apis
@pytest.mark.parametrize(
    ("type", "op", "want"),
    [
        ("bf16", "arith.addf %old, %lanes", 15),
        ("bf16", "arith.mulf %old, %nan fastmath<nnan>", 10),
        ("f32", "arith.remf %old, %lanes", 5),
        ("f32", "arith.remf %lanes, %old", 0),
        ("i32", "math.ipowi %old, %lanes", 5**10),
    ],
)
def test_an_expansion_does_not_branch_on_an_undefined_lane(build, target, type, op, want):
    """Drivers drop a kernel that does, or crash. `%lanes` is an undefined value and 10."""
    source = f"""!V = vector<2x{type}>
    !M = memref<2x{type}>
    !F = vector<2xf32>
    gpu.module @m {{ gpu.func @f(%x: !M, %five: f32) kernel
        attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
      %c0 = arith.constant 0 : index
      %old = vector.load %x[%c0] : !M, !V
      %nan = arith.constant dense<[0x7FC1, 2.0]> : vector<2xbf16>
      %factors = arith.extf %nan : vector<2xbf16> to !F
      %fives = vector.broadcast %five : f32 to !F
      %products = arith.mulf %fives, %factors fastmath<nnan> : !F
      %lanes = {FROM_F32[type]} %products : !F to !V
      %new = {op} : !V
      vector.store %new, %x[%c0] : !M, !V
      gpu.return }} }}"""
    x = np.array([3, 5], dtype_of(type))
    build(source, target)["f"](x, 5.0, grid=1)
    assert x[1] == want
