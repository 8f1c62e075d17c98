"""Rules for the primitives that jaxlib's passes leave, or give another meaning than XLA does."""

import math
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp
from jax._src.interpreters.mlir import _lowerings
from jax.interpreters import mlir

from . import _ordered


def _convert(context: Any, x: Any, **settings: Any) -> Any:
    """A cast to an integer saturates, and sends NaN to 0."""
    (plain,) = _lowerings[lax.convert_element_type_p].rule(context, x, **settings)
    given, wanted = context.avals_in[0], context.avals_out[0]
    if not (jnp.issubdtype(given.dtype, np.inexact) and jnp.issubdtype(wanted.dtype, np.integer)):
        return [plain]

    def saturate(x: Any, plain: Any) -> Any:
        x = x.real.astype(np.float64 if x.real.itemsize == 8 else np.float32)
        limits = jnp.iinfo(plain.dtype)
        for is_past, value in (
            (x >= limits.max + 1.0, limits.max),
            (x <= float(limits.min), limits.min),
            (jnp.isnan(x), 0),
        ):
            plain = lax.select(is_past, lax.full_like(plain, np.array(value, plain.dtype)), plain)
        return plain

    return mlir.lower_fun(saturate, False)(context.replace(avals_in=[given, wanted]), x, plain)


def _slice(context: Any, x: Any, **settings: Any) -> Any:
    """The passes fail on an empty slice that starts at the end."""
    if (result := context.avals_out[0]).size:
        return _lowerings[lax.slice_p].rule(context, x, **settings)
    return mlir.lower_fun(lambda x: [lax.full_like(x, 0, shape=result.shape)])(context, x)


def _keys(x: Any, merges: bool) -> list[Any]:
    """Signed integers in the order of `x`. A sort `merges` the two zeros, and all NaNs."""
    if jnp.iscomplexobj(x):
        return _keys(x.real, merges) + _keys(x.imag, merges)
    signed: Any = np.dtype(np.int64 if x.itemsize == 8 else np.int32)
    if not jnp.issubdtype(x.dtype, np.floating):
        return [
            x.astype(signed) ^ np.iinfo(signed).min if x.dtype.kind == "u" else x.astype(signed)
        ]
    bits, greatest = x.astype(f"f{signed.itemsize}").view(signed), np.iinfo(signed).max
    if merges:
        return [jnp.where(jnp.isnan(x), greatest, jnp.where(bits < 0, -(bits & greatest), bits))]
    return [jnp.where(bits < 0, bits ^ greatest, bits)]


_take = partial(jnp.take_along_axis, mode="promise_in_bounds")


def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> list[Any]:
    keys = [key for x in operands[:num_keys] for key in _keys(x, merges=True)]
    order = _ordered.argsort(keys.pop(), dimension)
    for key in reversed(keys):
        order = _take(order, _ordered.argsort(_take(key, order, dimension), dimension), dimension)
    return [_take(x, order, dimension) for x in operands]


def _top_k(x: Any, k: int, axis: int, **_: Any) -> list[Any]:
    places = _ordered.argtop(_keys(x, merges=False)[0], k, axis)
    return [_take(x, places, axis), places]


def _cumulative(how: str, x: Any, axis: int, reverse: bool) -> list[Any]:
    is_small = jnp.issubdtype(x.dtype, np.floating) and x.itemsize < 4
    axes = [axis] * reverse
    totals = _ordered.scan(lax.rev(x.astype(np.float32) if is_small else x, axes), axis, how)
    return [lax.rev(totals, axes).astype(x.dtype)]


def _scatter(how: str, x: Any, indices: Any, updates: Any, **settings: Any) -> list[Any]:
    """The same gather, of the elements' numbers, tells where each update goes."""
    if how == "set" and settings["update_jaxpr"] is not None:
        raise NotImplementedError("a scatter that applies a function is not supported")
    if not x.size or not updates.size:
        return [x]
    numbers = settings["dimension_numbers"]
    window = (updates.shape[dim] for dim in numbers.update_window_dims)
    single = *numbers.inserted_window_dims, *numbers.operand_batching_dims
    places = lax.gather(
        lax.iota(np.int32, x.size).reshape(x.shape),
        indices,
        lax.GatherDimensionNumbers(*numbers),
        [1 if dim in single else next(window) for dim in range(x.ndim)],
        mode="clip" if settings["mode"] == lax.GatherScatterMode.CLIP else "fill",
        fill_value=-1,
    )
    return [_ordered.scatter(x.ravel(), places, updates, how).reshape(x.shape)]


def _transform(z: Any, sign: int) -> Any:
    """The Fourier transform of each row. A long one is cut in two, as by Cooley and Tukey."""
    length = z.shape[-1]

    def roots(rows: int, columns: int) -> Any:
        return np.exp(sign * 2j * np.pi / length * np.outer(range(rows), range(columns))).astype(
            z.dtype
        )

    a = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if a == 1 or length <= 32:
        return z @ roots(length, length)
    columns = _transform(z.reshape(*z.shape[:-1], a, -1).mT, sign) * roots(length // a, a)
    return _transform(columns.mT, sign).mT.reshape(z.shape)


def _fft(x: Any, fft_type: Any, fft_lengths: Any) -> list[Any]:
    is_inverse, length = fft_type.name.startswith("I"), fft_lengths[-1]
    z = x.astype(jnp.promote_types(x.dtype, np.complex64))
    for axis in range(-len(fft_lengths), 0):
        if axis == -1 and fft_type.name == "IRFFT":
            z = jnp.concatenate([z, z[..., 1 : (length + 1) // 2][..., ::-1].conj()], -1)
        z = _transform(z.swapaxes(axis, -1), 1 if is_inverse else -1).swapaxes(axis, -1)
    z = z / math.prod(fft_lengths) if is_inverse else z
    return [{"RFFT": z[..., : length // 2 + 1], "IRFFT": z.real}.get(fft_type.name, z)]


_IN_JAX: dict[Any, Any] = {
    lax.sort_p: _sort,
    lax.top_k_p: _top_k,
    lax.fft_p: _fft,
    lax.cumsum_p: partial(_cumulative, "add"),
    lax.cumprod_p: partial(_cumulative, "mul"),
    lax.cummax_p: partial(_cumulative, "max"),
    lax.cummin_p: partial(_cumulative, "min"),
    lax.scatter_p: partial(_scatter, "set"),
    **{
        getattr(lax, f"scatter_{how}_p"): partial(_scatter, how)
        for how in ("add", "sub", "mul", "min", "max")
    },
}
RULES = (
    (lax.convert_element_type_p, _convert),
    (lax.slice_p, _slice),
    *((primitive, mlir.lower_fun(rule)) for primitive, rule in _IN_JAX.items()),
)
