"""A long reduction to one number runs in two levels, so that it fills the device."""

import ml_dtypes
import numpy as np
import pytest

SOURCE = """
func.func @f(%x: tensor<?x?x{t}>, %start: tensor<{t}>) -> tensor<{t}> {{
  %r = linalg.reduce ins(%x : tensor<?x?x{t}>) outs(%start : tensor<{t}>) dimensions = [0, 1]
    (%value: {t}, %so_far: {t}) {{
      %next = {op} %so_far, %value {flags} : {t}
      linalg.yield %next : {t}
    }}
  return %r : tensor<{t}>
}}
"""


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.4", "opencl"])
@pytest.mark.parametrize(
    ("op", "flags", "dtype", "reduce"),
    [
        ("arith.addf", "fastmath<reassoc>", np.float32, np.add.reduce),
        ("arith.maximumf", "", np.float32, np.maximum.reduce),
        ("arith.xori", "", np.int8, np.bitwise_xor.reduce),
    ],
)
def test_the_initial_value_counts_once(build, target, op, flags, dtype, reduce):
    element = "f32" if dtype is np.float32 else "i8"
    kernel = build(SOURCE.format(t=element, op=op, flags=flags), target)["f"]
    for shape in [(0, 5), (3, 7), (1201, 1024)]:
        # Small integers, so that a float sum is exact in any order.
        x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
        x.flat[-1:] = 99
        assert kernel(x, np.array(5, dtype)) == reduce(x, axis=None, initial=5)


def test_a_dynamic_size_that_turns_out_short(build):
    source = """func.func @f(%x: tensor<3xi32>, %start: tensor<i32>) -> tensor<i32> {
      %any = tensor.cast %x : tensor<3xi32> to tensor<?xi32>
      %sum = linalg.reduce {arith.addi} ins(%any : tensor<?xi32>) outs(%start : tensor<i32>)
          dimensions = [0]
      return %sum : tensor<i32>
    }"""
    assert build(source)["f"](np.int32([1, 20, 300]), np.array(4000, np.int32)) == 4321


@pytest.mark.parametrize("target", ["vulkan1.1", "opencl"])
@pytest.mark.parametrize("op", ["arith.addf", "arith.mulf"])
@pytest.mark.parametrize(
    ("element", "start"),
    [("f32", np.float32(-4e-45)), ("f8E5M2", ml_dtypes.float8_e5m2("inf"))],
    ids=["would-flush", "would-saturate"],
)
def test_no_terms_leave_the_initial_value_untouched(build, target, op, element, start):
    whole = SOURCE.format(t=element, op=op, flags="fastmath<reassoc>")
    rows = whole.replace("@f", "@rows").replace("[0, 1]", "[1]")
    rows = rows.replace(f"tensor<{element}>", f"tensor<?x{element}>")
    kernels = build(whole + rows, target, overflow="saturate")
    x = np.zeros((3, 0), start.dtype)
    for name, initial in [("f", np.array(start)), ("rows", np.full(3, start))]:
        assert np.asarray(kernels[name](x, initial)).tobytes() == initial.tobytes()
