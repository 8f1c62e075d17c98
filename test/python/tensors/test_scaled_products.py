"""Products with block-scaled weights keep their bits, whether or not a block takes the quick path."""

import numpy as np
import pytest
from support.checks import assert_same, noise, normal

from conformance.oracle import dtype_of
from conformance.sums import fuse_product, ordered_sum

ROWS, BLOCKS = 256, 4
PLAIN = "%weight = arith.scaling_extf %code, %scale : {0}, f8E8M0FNU to f32"
IN_BYTES = """%lane = linalg.index 3 : index
  %four = arith.constant 4 : index
  %position = arith.muli %lane, %four : index
  %shift = arith.index_cast %position : index to i32
  %byte = arith.extui %code : i8 to i32
  %shifted = arith.shrui %byte, %shift : i32
  %bits = arith.trunci %shifted : i32 to i4
  %element = arith.bitcast %bits : i4 to {0}
  %weight = arith.scaling_extf %element, %scale : {0}, f8E8M0FNU to f32"""


def source(element, in_bytes):
    stored, lane = ("i8", "") if in_bytes else (element, ", l")
    codes = f"tensor<{ROWS}x{BLOCKS}x16x{'' if in_bytes else '2x'}{stored}>"
    x, scales = f"tensor<{BLOCKS}x16x2xbf16>", f"tensor<{ROWS}x{BLOCKS}xf8E8M0FNU>"
    maps = ["b, p, l", f"r, b, p{lane}", "r, b", "r"]
    return f"""func.func @f(%x: {x}, %codes: {codes}, %scales: {scales}) -> tensor<{ROWS}xf32> {{
      %zero = arith.constant dense<0.0> : tensor<{ROWS}xf32>
      %y = linalg.generic {{
          indexing_maps = [{", ".join(f"affine_map<(r, b, p, l) -> ({each})>" for each in maps)}],
          iterator_types = ["parallel", "reduction", "reduction", "reduction"]}}
          ins(%x, %codes, %scales : {x}, {codes}, {scales}) outs(%zero : tensor<{ROWS}xf32>) {{
      ^step(%narrow: bf16, %code: {stored}, %scale: f8E8M0FNU, %total: f32):
        {(IN_BYTES if in_bytes else PLAIN).format(element)}
        %wide = arith.extf %narrow : bf16 to f32
        %next = math.fma %wide, %weight, %total : f32
        linalg.yield %next : f32
      }} -> tensor<{ROWS}xf32>
      return %y : tensor<{ROWS}xf32> }}"""


@np.errstate(all="ignore")
def check(kernel, element, in_bytes):
    """Each row has a scale of its own, so all 256 occur."""
    codes = noise(element, ROWS, BLOCKS, 16, 2)
    codes[:, 1:][~np.isfinite(codes[:, 1:])] = 0
    codes[::2][~np.isfinite(codes[::2])] = 0
    scales = np.arange(ROWS, dtype=np.uint8).repeat(BLOCKS).view(dtype_of("f8E8M0FNU"))
    scales = scales.reshape(ROWS, BLOCKS)
    weights = (codes.astype(float) * scales.astype(float)[..., None, None]).astype(np.float32)
    if in_bytes:
        codes = codes.view(np.uint8)
        codes = (codes[..., 0] | codes[..., 1] << 4).view(np.int8)
    for size in 1, 2.0**-38, 2.0**-100, 2.0**40:
        x = (normal("f32", BLOCKS, 16, 2) * size).astype(dtype_of("bf16"))
        terms = x.ravel(), weights.reshape(ROWS, -1)
        expected = ordered_sum(np.zeros(ROWS, np.float32), *terms, step=fuse_product)
        assert_same(kernel(x, codes, scales), expected, size)


FORMS = [("f4E2M1FN", True)] + [
    (element, False) for element in ("f4E2M1FN", "f6E3M2FN", "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2")
]


@pytest.mark.parametrize(("element", "in_bytes"), FORMS)
def test_every_scale_gives_the_exact_product(build, vulkan, element, in_bytes):
    check(build(source(element, in_bytes), vulkan.target)["f"], element, in_bytes)


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.4", "opencl"])
def test_every_scale_gives_the_exact_product_on_each_preset(build, target):
    check(build(source("f4E2M1FN", True), target)["f"], "f4E2M1FN", True)
