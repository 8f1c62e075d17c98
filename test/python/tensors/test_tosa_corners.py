"""The TOSA ops whose stock lowering departs from the specification."""

import itertools

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, whole

from conformance.oracle import dtype_of

EXTREMA = """func.func @f(%x: tensor<?x2x$T>, %image: tensor<1x64x2x1x$T>)
    -> (tensor<?x1x$T>, tensor<?x1x$T>, tensor<?xi32>, tensor<1x64x3x1x$T>) {
  %max = tosa.reduce_max %x {axis = 1 : i32, $N} : (tensor<?x2x$T>) -> tensor<?x1x$T>
  %min = tosa.reduce_min %x {axis = 1 : i32, $N} : (tensor<?x2x$T>) -> tensor<?x1x$T>
  %at = tosa.argmax %x {axis = 1 : i32, $N} : (tensor<?x2x$T>) -> tensor<?xi32>
  %pool = tosa.max_pool2d %image {kernel = array<i64: 1, 2>, stride = array<i64: 1, 1>,
    pad = array<i64: 0, 0, 1, 1>, $N} : (tensor<1x64x2x1x$T>) -> tensor<1x64x3x1x$T>
  return %max, %min, %at, %pool
    : tensor<?x1x$T>, tensor<?x1x$T>, tensor<?xi32>, tensor<1x64x3x1x$T> }"""


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
@pytest.mark.parametrize(("type", "largest"), [("f32", 3.4028235e38), ("f16", 65504)])
def test_extrema_of_infinities_and_nan(build, type, largest, mode):
    numbers = [-np.inf, -largest, -1, 0, 2, largest, np.inf, np.nan]
    x = np.array(list(itertools.product(numbers, repeat=2)), dtype_of(type))
    a, b = x.T
    if mode == "IGNORE":
        high, low, is_second = np.fmax(a, b), np.fmin(a, b), ~(b <= a) & ~np.isnan(b)
    else:
        high, low, is_second = np.maximum(a, b), np.minimum(a, b), ~(b <= a) & ~np.isnan(a)
    pooled = np.stack([a, high, b], 1).reshape(1, 64, 3, 1)
    kernel = build(EXTREMA.replace("$T", type).replace("$N", f"nan_mode = {mode}"))["f"]
    want = [high[:, None], low[:, None], is_second.astype(np.int32), pooled]
    assert_all_same(kernel(x, x.reshape(1, 64, 2, 1)), want)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    ("narrow", "wide", "zero"), [("i8", "i32", 3), ("f16", "f32", 0.0), ("f32", "f32", 0.0)]
)
def test_padded_depthwise_convolution(build, narrow, wide, zero, size):
    height, width = 3 + 1 + 2 - size + 1, 4 + 1 - size + 1
    types = f"tensor<1x3x4x2x{narrow}>", f"tensor<{size}x{size}x2x3x{narrow}>", f"tensor<6x{wide}>"
    point, result = f"tensor<1x{narrow}>", f"tensor<1x{height}x{width}x6x{wide}>"
    source = f"""func.func @f(%x: {types[0]}, %k: {types[1]}, %b: {types[2]}) -> {result} {{
      %z = "tosa.const"() <{{values = dense<{zero}> : {point}}}> : () -> {point}
      %r = tosa.depthwise_conv2d %x, %k, %b, %z, %z {{acc_type = {wide},
        dilation = array<i64: 1, 1>, pad = array<i64: 1, 2, 0, 1>, stride = array<i64: 1, 1>}}
        : ({", ".join(types)}, {point}, {point}) -> {result}
      return %r : {result} }}"""
    x = whole(narrow, 1, 3, 4, 2, low=-127, high=128)
    k, bias = whole(narrow, size, size, 2, 3, low=-127, high=128, seed=1), whole(wide, 6, low=1)
    padded = np.pad(x[0].astype(float) - zero, [(1, 2), (0, 1), (0, 0)])
    want = sum(
        padded[i : i + height, j : j + width, :, None] * (k[i, j].astype(float) - zero)
        for i, j in np.ndindex(size, size)
    )
    want = (want.reshape(1, height, width, 6) + bias).astype(bias.dtype)
    assert_same(build(source)["f"](x, k, bias), want)
