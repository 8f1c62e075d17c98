"""`mlir_spirv_ext.jax` gives JAX's results, with no option."""

import jax
import numpy as np
import pytest
from comparison import assert_matches
from jax import lax
from jax import numpy as jnp
from jax_layers import LAYERS

from mlir_spirv_ext import CompileError
from mlir_spirv_ext.jax import export, jit
from mlir_spirv_runtime import DeviceArray

# Compiling the references is most of the time, and they are tiny.
jax.config.update("jax_disable_most_optimizations", True)


def assert_agrees(function, inputs, device, rtol=0.0, atol=0.0):
    results, expected = jit(function, device=device)(*inputs), jax.jit(function)(*inputs)
    assert jax.tree.structure(results) == jax.tree.structure(expected)
    for result, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert result.dtype == wanted.dtype
        assert_matches(result, np.asarray(wanted), rtol, atol)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(vulkan, opencl, name):
    layer = LAYERS[name]
    inputs = layer.samples(layer.can_vary)[layer.can_vary and layer.seed % 2]
    assert_agrees(layer.function, inputs, vulkan if layer.seed % 3 else opencl, **layer.tolerance)


EXTREMES = np.float32([-np.inf, -3e9, -129, -1.5, -0.0, 0, 255.9, 256, 2**31, 5e9, np.inf, np.nan])
WORDS = np.uint32([5, 2**31, 7, 2**32 - 1, 2**31, 0])
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
MEANINGS = {
    "casts saturate": (lambda x: [x.astype(t) for t in ("i1", "u1", "i4", "u4")], EXTREMES),
    "casts of bf16": (lambda x: x.astype(np.int16), EXTREMES.astype(jnp.bfloat16)),
    "unsigned order": (lambda x: (lax.top_k(x, 4), jnp.argsort(x), lax.cummax(x)), WORDS),
    "NaN and zeros": (lambda x: (jnp.argsort(x[::-1]), lax.top_k(x, 9)), EXTREMES),
    "bf16 sums": (lambda x: (x @ x, x.cumsum()[-1]), np.ones(1024, jnp.bfloat16)),
    "slices": (lambda x: (x.at[-2:].add(1), x.at[::2, 1::3].max(9), x.at[1].mul(2)), GRID),
    "dropped": (
        lambda x, i: (x.at[i].set(-1), x.at[i].add(1, mode="clip")),
        GRID,
        np.int32([9, -1]),
    ),
    "batched": (jax.vmap(lambda x, i: x.at[i].add(x[i])), GRID, np.int32([5, 0, 2, 2])),
    "table of Booleans": (lambda x: x & (np.arange(300) % 7 < 3), np.ones(300, bool)),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_the_meaning_is_jaxs(vulkan, name):
    function, *inputs = MEANINGS[name]
    assert_agrees(function, inputs, vulkan)


def test_fourier_transforms_of_any_length(vulkan):
    x = np.random.default_rng(0).standard_normal((7, 60), np.float32)
    transforms = lambda x: (y := jnp.fft.rfft2(x), jnp.fft.irfft2(y), jnp.fft.ifft(x))
    assert_agrees(transforms, [x], vulkan, 1e-5, 1e-4)


def test_pytrees_keys_numbers_and_device_arrays(vulkan):
    def step(state, rate, unused=None):
        key, other = jax.random.split(state["key"])
        return {"key": key, "x": state["x"] * rate + jax.random.bernoulli(other, shape=(6,))}

    state = {"key": jax.random.key(3), "x": GRID.astype(jnp.bfloat16)}
    expected, run = step(step(state, 0.5), 2.0), jit(step, device=vulkan)
    result = run(run(state | {"x": vulkan.to_device(state["x"])}, 0.5), rate=2.0, unused=GRID)
    assert isinstance(result["x"], DeviceArray) and result["key"] == expected["key"]
    assert_matches(result["x"], np.asarray(expected["x"]), 0, 0)


def test_an_export_takes_and_returns_leaves(opencl):
    shapes = {"b": GRID[0], "a": jax.ShapeDtypeStruct((4, 6), np.float32)}
    main = opencl.load(export(lambda x: [x["a"] - x["b"]], shapes, target="opencl"))["main"]
    assert main(GRID, GRID[1]).tolist() == (GRID - GRID[1]).tolist()


@pytest.mark.parametrize(
    ("function", "shape", "cause"),
    [
        (jnp.linalg.eigvalsh, "4, 4", "eigh"),
        (jnp.linalg.cholesky, "4, 4", r"cholesky is not supported"),
        (jnp.sin, "n", "symbolic sizes"),
    ],
)
def test_a_refusal_names_its_cause(function, shape, cause):
    with pytest.raises(CompileError, match=cause):
        export(function, jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32))
