"""Every example kernel, against NumPy."""

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, on_every_target

from examples.catalog import (
    BLOCK,
    DTYPES,
    MX_FORMATS,
    mx_dequantize,
    mx_quantize,
    nvfp4_quantize,
    source,
)

SCALE = DTYPES["f8E8M0FNU"]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def blocks_of_every_size():
    exponents = np.arange(-150, 125)[:, None]
    blocks = np.ldexp(normal(len(exponents), BLOCK), exponents)
    blocks[0] = 0
    return blocks


@pytest.mark.parametrize("small", DTYPES)
def test_casts(build, small):
    kernels = build(source("casts", small))
    x = normal(1001)
    assert_same(kernels["decode"](kernels["encode"](x)), x.astype(DTYPES[small]).astype(np.float32))


@on_every_target
@pytest.mark.parametrize("small", MX_FORMATS.values())
def test_microscaling(build, small, target):
    kernels = build(source("mx", small), target)
    x = blocks_of_every_size()
    expected = mx_quantize(x, small)
    assert_all_same(kernels["quantize"](x), expected)
    assert_same(kernels["dequantize"](*expected), mx_dequantize(*expected))


@on_every_target
@pytest.mark.parametrize(("small", "largest"), [("f8E4M3FN", 448), ("i8", 127)])
def test_a_scale_for_each_row(build, small, largest, target):
    kernels = build(source("rows", small, largest=f"{largest}.0 : f32"), target)
    x = normal(9, 75)
    x[3] = 0
    scales = np.abs(x).max(axis=1) / np.float32(largest)
    scales[3] = 1
    scaled = x / scales[:, None]
    elements = scaled.astype(DTYPES[small]) if small in DTYPES else scaled.round().astype(np.int8)
    assert_all_same(kernels["quantize"](x), (elements, scales))
    assert_same(
        kernels["dequantize"](elements, scales), elements.astype(np.float32) * scales[:, None]
    )


@on_every_target
@pytest.mark.parametrize("small", ["f8E4M3FN", "f8E5M2FNUZ", "f4E2M1FN"])
def test_a_block_divides_by_every_scale(build, small, target):
    """A block that shares a scale takes a short cut for most scales; a lone element does not."""
    text = """func.func @f(%x: tensor<256x32xf32>, %scales: tensor<256xf8E8M0FNU>,
                            %each: tensor<256x32xf8E8M0FNU>) -> (!small, !small) {
      %empty = tensor.empty() : tensor<256x32xf8E8M0FNU>
      %shared = linalg.broadcast ins(%scales : tensor<256xf8E8M0FNU>)
          outs(%empty : tensor<256x32xf8E8M0FNU>) dimensions = [1]
      %a = arith.scaling_truncf %x, %shared : tensor<256x32xf32>, tensor<256x32xf8E8M0FNU> to !small
      %b = arith.scaling_truncf %x, %each : tensor<256x32xf32>, tensor<256x32xf8E8M0FNU> to !small
      return %a, %b : !small, !small }""".replace("!small", f"tensor<256x32x{small}>")
    codes = np.arange(256, dtype=np.uint8)
    x = np.ldexp(normal(256, BLOCK), np.minimum(codes[:, None] - 127.0, 124).astype(int))
    x[:, :6] = [0.0, -0.0, np.inf, -np.inf, 1.1e-38, -3e-39]
    each = np.repeat(codes[:, None], BLOCK, 1).view(SCALE)
    shared, alone = build(text, target)["f"](x, codes.view(SCALE), each)
    with np.errstate(over="ignore"):
        expected = (x[:255] / each[:255].astype(np.float64)).astype(DTYPES[small])
    assert_same(shared[:255], expected)
    assert_same(shared, alone)


@on_every_target
def test_microscaling_by_hand(build, target):
    x = blocks_of_every_size()
    elements, scales = np.empty(x.shape, DTYPES["f8E4M3FN"]), np.empty(len(x), SCALE)
    build(source("mx_by_hand"), target)["quantize"](x, elements, scales, grid=(-(-len(x) // 64),))
    assert_all_same((elements, scales), mx_quantize(x, "f8E4M3FN"))


@on_every_target
def test_nvfp4(build, target):
    elements = (3 * normal(37, 16)).astype(DTYPES["f4E2M1FN"])
    scales = np.abs(normal(37)).astype(DTYPES["f8E4M3FN"])
    actual = build(source("nvfp4"), target)["dequantize"](elements, scales, 0.3)
    assert_same(actual, mx_dequantize(elements, scales) * np.float32(0.3))


@on_every_target
def test_nvfp4_quantization(build, target):
    quantize, x = build(source("nvfp4"), target)["quantize"], normal(300, 16)
    x[1], x[2] = 0, x[2] * 1e-7
    for blocks in x, np.zeros_like(x):
        assert_all_same(quantize(blocks), nvfp4_quantize(blocks))


@on_every_target
@pytest.mark.parametrize("small", ["f8E4M3FN", "bf16"])
def test_matvec(build, small, target):
    matvec = build(source("matvec", small), target)["matvec"]
    for rows, columns in [(7, 4096), (5, 333), (3, 0)]:
        matrix, x = normal(rows, columns).astype(DTYPES[small]), normal(columns)
        np.testing.assert_allclose(matvec(matrix, x), matrix.astype(np.float64) @ x, atol=1e-4)


@on_every_target
def test_matvec_by_hand(build, target):
    matrix, x = normal(5, 150, 16).astype(DTYPES["f8E4M3FN"]), normal(150, 16)
    y = np.empty(5, np.float32)
    build(source("matvec_by_hand"), target)["matvec"](matrix, x, y, grid=(5,))
    np.testing.assert_allclose(y, np.tensordot(matrix.astype(np.float64), x), atol=1e-4)


@on_every_target
@pytest.mark.parametrize("small", ["f4E2M1FN", "f8E4M3FN"])
def test_matvec_mx(build, small, target):
    elements, scales = mx_quantize(normal(7, 70, BLOCK) * normal(7, 70, 1), small)
    x = normal(70, BLOCK)
    y = build(source("matvec_mx", small), target)["matvec"](elements, scales, x)
    expected = np.tensordot(mx_dequantize(elements, scales).astype(np.float64), x)
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize("element", ["f32", "bf16", "f8E4M3FN"])
def test_polynomial(build, element):
    dtype = DTYPES.get(element, np.dtype(np.float32))
    x = expected = (normal(33) / 8).astype(dtype)
    a, b = dtype.type(0.25), dtype.type(0.125)
    for _ in range(256):
        expected = ((expected * a + b) * expected + a) * expected + b
    assert_same(build(source("polynomial", element=element))["iterate"](x, a, b), expected)
