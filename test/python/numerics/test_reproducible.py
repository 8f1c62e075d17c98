"""The same bits on every device, subnormals included; and the device's own f16."""

import numpy as np
import pytest
from support.checks import assert_same, disassemble, normal, on_every_target
from support.drivers import validate
from support.products import in_order, matmul

import mlir_spirv_ext as spirv_ext
from conformance import hashes
from conformance.sums import ordered_sum
from conformance.sweeps import SWEEPS


@on_every_target
@pytest.mark.parametrize(("name", "order"), [("model", "tree"), ("model-sequential", "sequential")])
def test_a_small_model_has_the_stored_hash(build, target, name, order):
    model = build(hashes.MODEL.read_text(), target, **hashes.MODELS[name])["model"]
    x, w, v = hashes.model_inputs()
    hidden, shares = model(x, w, v)
    assert_same(hidden, in_order(x, w, order=order))
    assert ((shares > 0) & (shares < 2.0**-126)).any()
    assert hashes.digest(hidden, shares) == hashes.stored()[name]
    for row in 0, 31:
        assert_same(model(x[row : row + 1], w, v)[1], shares[row : row + 1])


@pytest.mark.parametrize("name", ["math.rsqrt", "math.tanh", "math.powf"])
@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_a_function_has_the_stored_hash(target, name):
    assert dict(hashes.compute(target, [name])) == {name: hashes.stored()[name]}


def test_every_inexact_function_has_a_stored_hash():
    assert set(hashes.stored()) == {*hashes.FUNCTIONS, *hashes.MODELS}


@on_every_target
@pytest.mark.parametrize("tiny", ["a", "b", "c", "neither"])
def test_a_tile_keeps_subnormals(build, target, tiny):
    kernel = build(matmul("40x24xf32", "24x36xf32", "40x36xf32"), target)["f"]
    shapes = {"a": (40, 24), "b": (24, 36), "c": (40, 36)}
    a, b, c = (normal("f32", *shape, seed=seed) for seed, shape in enumerate(shapes.values()))
    c *= np.float32(2.0**-130 if tiny == "c" else 0)
    a[3] *= np.float32({"a": 2.0**-128, "c": 0}.get(tiny, 1))
    b[:, 35] *= np.float32(2.0**-128 if tiny == "b" else 1)
    assert_same(kernel(a, b, c), in_order(a, b, c))


@on_every_target
@pytest.mark.parametrize("length", [128, 200])
def test_a_sum_in_order_keeps_subnormals(build, target, length):
    source = f"""func.func @f(%x: tensor<9x{length}xf32>, %start: tensor<9xf32>) -> tensor<9xf32> {{
      %sum = linalg.reduce {{arith.addf}} ins(%x : tensor<9x{length}xf32>)
                                        outs(%start : tensor<9xf32>) dimensions = [1]
      return %sum : tensor<9xf32>
    }}"""
    x, start = normal("f32", 9, length, seed=1), np.zeros(9, np.float32)
    x[1] *= np.float32(2.0**-130)
    x[2], start[2] = 0, 2.0**-140
    x[3, :70], x[3, 70:] = 0, 2.0**-149
    expected = ordered_sum(start, x)
    assert_same(build(source, target)["f"](x, start), expected)


@pytest.mark.parametrize("name", ["maximumf", "minimumf", "maxnumf", "minnumf"])
@pytest.mark.parametrize(("flags", "denormals"), [("nnan,ninf,nsz", "preserve"), ("fast", "exact")])
def test_an_extremum_with_flags_keeps_subnormals(build, name, flags, denormals):
    source = f"""func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
      %z = arith.{name} %x, %y fastmath<{flags}> : tensor<?xf32>
      return %z : tensor<?xf32>
    }}"""
    # The device's instruction may flush.
    assert "OpExtInst " in disassemble(source.replace(flags, "fast"))
    assert "OpExtInst " not in disassemble(source, denormals=denormals)
    x, y = np.float32([[1, -3, 5, -7], [2, -1, -4, 6]]) * np.float32(2.0**-149)
    expected = (np.maximum if name.startswith("max") else np.minimum)(x, y)
    assert_same(build(source, denormals=denormals)["f"](x, y), expected)


def test_f16_is_native_just_where_its_subnormals_are_kept(vulkan):
    source = SWEEPS["f16-arithmetic"].mlir()
    exact = vulkan.target.replace("RoundingModeRTE", "RoundingModeRTE, DenormPreserve")
    validate(spirv_ext.compile(source, exact).spirv, exact)
    text = disassemble(source, exact)
    assert "DenormPreserve 16" in text
    assert "OpFMul %half" in text
    assert "OpFMul %half" not in disassemble(source, "vulkan1.4")


def test_native_f16_on_parameters_alone(vulkan):
    """A driver may take such a term for a constant, so its zero is hidden."""
    source = """func.func @f(%x: f16, %y: f16) -> f16 {
      %product = arith.mulf %x, %x : f16
      %rest = arith.subf %product, %y : f16
      return %rest : f16 }"""
    exact = vulkan.target.replace("RoundingModeRTE", "RoundingModeRTE, DenormPreserve")
    validate(spirv_ext.compile(source, exact).spirv, exact)
    assert "OpFSub %half" in disassemble(source, exact)
