"""The ways in from JAX: `jit` and `export`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mlir_spirv_runtime import DeviceArray, Program

from .._placement import PlacedFunction
from .._program_cache import compile_cached
from ._lowering import to_mlir

__all__ = ["export", "jit"]

# XLA sums products of small floats in f32.
_DEFAULTS = {"accumulate": "f32"}


def _is_key(x: Any) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key))


def _describe(leaf: Any) -> Any:
    if isinstance(leaf, DeviceArray | jax.ShapeDtypeStruct):
        return jax.core.ShapedArray(leaf.shape, leaf.dtype)
    return jax.typeof(leaf)


def _lower(function: Callable[..., Any], structure: Any, types: Any) -> tuple[str, Any, list[Any]]:
    """Give the source of a function on flat arrays, with the structure and types of its result."""
    results: list[Any] = []

    def flat(*arrays: Any) -> list[Any]:
        pairs = zip(arrays, types, strict=True)
        leaves = [jax.random.wrap_key_data(x, dtype=t.dtype) if _is_key(t) else x for x, t in pairs]
        args, kwargs = structure.unflatten(leaves)
        leaves, shape = jax.tree.flatten(function(*args, **kwargs))
        results[:] = shape, [jax.typeof(leaf) for leaf in leaves]
        return [jax.random.key_data(x) if _is_key(jax.typeof(x)) else x for x in leaves]

    specs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    source = to_mlir(
        flat, [jax.eval_shape(jax.random.key_data, s) if _is_key(s) else s for s in specs]
    )
    return source, results[0], results[1]


def export(function: Callable[..., Any], *args: Any, **options: Any) -> Program:
    """Compile a function, for arguments like these, to a program with the kernel `main`.

    The kernel takes and returns the leaves of the pytrees, and a key as its data. An argument may be
    a `jax.ShapeDtypeStruct`. The options are those of `mlir_spirv_ext.compile`.

    Raises:
        CompileError: An op or the value of an option is refused.
    """
    leaves, structure = jax.tree.flatten((args, {}))
    source, *_ = _lower(function, structure, [_describe(leaf) for leaf in leaves])
    return compile_cached(source, _DEFAULTS | options)


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """As `jax.jit`, on a Vulkan or OpenCL device. Each new set of shapes is compiled once.

    The results are `DeviceArray`s if any argument is one, and else JAX's arrays. The options are those
    of `mlir_spirv_ext.compile`, and `device`: a `Device`, an API, or "api:name".
    """

    @functools.cache
    def prepare(structure: Any, *types: Any) -> tuple[PlacedFunction, Any, list[Any]]:
        source, result_structure, result_types = _lower(function, structure, types)
        return PlacedFunction(source, _DEFAULTS | options), result_structure, result_types

    def to_argument(leaf: Any, kind: Any) -> Any:
        if isinstance(leaf, DeviceArray):
            return leaf
        return (
            np.asarray(jax.random.key_data(leaf)) if _is_key(kind) else np.asarray(leaf, kind.dtype)
        )

    def from_result(array: Any, kind: Any) -> Any:
        if _is_key(kind):
            return jax.random.wrap_key_data(np.asarray(array), dtype=kind.dtype)
        return array if isinstance(array, DeviceArray) else jax.device_put(array)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        types = [_describe(leaf) for leaf in leaves]
        placed, result_structure, result_types = prepare(structure, *types)
        results = placed.kernel()(*map(to_argument, leaves, types))
        results = [results] if len(result_types) == 1 else results or []
        return result_structure.unflatten(map(from_result, results, result_types))

    return call
