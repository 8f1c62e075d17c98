"""Polynomials have the same bits where `Fma` rounds twice, as that of lavapipe 25 does."""

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, normal
from support.drivers import DRIVERS, validate

import mlir_spirv_ext as spirv_ext
from conformance.sums import fuse_product
from mlir_spirv_runtime import Program
from mlir_spirv_runtime._drivers.probes import FMA_ROUNDS_ONCE
from mlir_spirv_runtime._format.exact_fma import find_polynomial_steps, with_exact_fma

# They state their float controls in different ways.
on_presets = pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])


def unary(*names):
    return "\n".join(
        f"""func.func @{name}(%x: tensor<?xf32>) -> tensor<?xf32> {{
          %y = math.{name} %x : tensor<?xf32>
          return %y : tensor<?xf32>
        }}"""
        for name in names
    )


@on_presets
def test_functions_have_the_bits_that_opencl_gives(build, target):
    source, x = unary("exp", "log", "atan"), normal("f32", 1 << 16)
    got, want = ([f(x) for f in build(source, each).values()] for each in (target, "opencl"))
    assert_all_same(got, want)


@on_presets
def test_the_replacement_rounds_once(vulkan, target):
    source = """func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
      %c = arith.constant 0.75 : f32
      %y = linalg.map ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%a : tensor<?xf32>)
        (%p: f32, %q: f32, %old: f32) {
          %r = math.fma %p, %q, %c fastmath<afn> : f32
          linalg.yield %r : f32
        }
      return %y : tensor<?xf32>
    }"""
    spirv = spirv_ext.compile(source, target).spirv
    spirv = with_exact_fma(spirv, find_polynomial_steps(spirv))
    validate(spirv, target)
    assert not find_polynomial_steps(spirv)
    # The products are close to a tie, to cancelling the addend, or to nothing in particular.
    a = normal("f32", 3, 4096)
    b = np.float32([[2.0**-25], [-0.75], [0]]) / a
    b[2] = normal("f32", 4096, seed=1)
    a[2, :4], b[2, :4] = [np.inf, 3e38, 1e-30, 0], [-2, 3, 1e-30, np.inf]
    a, b = a.ravel(), b.ravel()
    with np.errstate(all="ignore"):
        want = fuse_product(np.full_like(a, 0.75), a, b)
        assert (want != a * b + np.float32(0.75))[:4096].any()
    assert_same(vulkan.load(Program(spirv))["f"](a, b), want)


def test_only_polynomials_are_probed_for_and_only_a_failure_changes_them(vulkan, monkeypatch):
    plain, curved = (spirv_ext.compile(unary(name), "vulkan1.2").spirv for name in ("absf", "exp"))
    monkeypatch.setattr(vulkan, "_passed", {})
    assert vulkan._round_polynomials_once(plain) is plain
    assert not vulkan._passed
    is_kept = vulkan._round_polynomials_once(curved) is curved
    assert vulkan._passed == {FMA_ROUNDS_ONCE: is_kept}
    assert is_kept == ("lavapipe-25" not in DRIVERS["chosen_variants"]())
