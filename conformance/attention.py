"""`spirv_ext.attention` on NumPy arrays, bit for bit, as docs/numerics.md defines it."""

import math

import numpy as np

from .formats import Array
from .sums import fuse_product, ordered_product, ordered_sum

_F32 = np.float32
_LEAST_WEIGHT = 2.0**-40
# The sweeps hold `exp` and `log` only to a bound, so their last bits need their formulas.
_LN2_HIGH = round(math.log(2) * 2**15) / 2**15
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP = 0.5, 0.1666666716, 0.041666504, 8.333181962e-3, 1.393144252e-3, 1.996751234e-4
_LOG = (
    *(-0.5, 0.3333333135, -0.2499998957, 0.2000069767, -0.1666843295),
    *(0.1425003111, -0.1241215169, 0.1166272387, -0.1156403273, 0.07135467231),
)


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fuse_product(np.full_like(x, coefficient), total, x)
    return total


def _exp(x: Array) -> Array:
    """For NaN, and from -80 to 0."""
    count = np.rint(x * _F32(math.log2(math.e)))
    head, low = x - count * _F32(_LN2_HIGH), count * _F32(-_LN2_LOW)
    rest = head + low
    tail = low + rest * rest * _polynomial(rest, _EXP)
    return np.asarray(np.ldexp(1 + (head + tail), np.nan_to_num(count).astype(np.int32)))


def _log(x: Array) -> Array:
    """For NaN, 0, and from 1 on."""
    half, exponent = np.frexp(x)
    is_low = 2 * half <= _F32(math.sqrt(2))
    offset, count = np.where(is_low, 2 * half, half) - 1, (exponent - is_low).astype(_F32)
    tail = offset * offset * _polynomial(offset, _LOG) + count * _F32(_LN2_LOW)
    return np.where(x == 0, -np.inf, count * _F32(_LN2_HIGH) + (offset + tail))


@np.errstate(all="ignore")
def attention(
    query: Array,
    key: Array,
    value: Array,
    scale: float,
    mask: Array | None = None,
    bias: Array | None = None,
    causal: bool = False,
) -> tuple[Array, Array]:
    """Both results in f32. The op then rounds the first to its own type."""
    rows, keys = query.shape[:-1], key.shape[-2]
    key, value = (x.astype(_F32).repeat(rows[-2] // x.shape[-3], -3) for x in (key, value))
    is_included = np.broadcast_to(True if mask is None else mask, (*rows, keys))
    if causal:
        is_included = is_included & np.tri(rows[-1], keys, dtype=bool)

    scores = ordered_product(
        query.astype(_F32), key.swapaxes(-1, -2), np.zeros((*rows, keys), _F32), step=fuse_product
    ) * _F32(scale)
    scores = np.where(is_included, scores if bias is None else scores + bias.astype(_F32), -np.inf)
    peaks = scores.max(-1, initial=-np.inf)
    weights = _exp(np.maximum(scores - np.where(peaks == -np.inf, 0, peaks)[..., None], -80))
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)

    def take_in(total: Array, weight: Array, value: Array, is_included: Array) -> Array:
        return np.where(is_included, fuse_product(total, weight, value), total)

    totals = ordered_sum(np.zeros(rows, _F32), weights)
    sums = ordered_sum(
        np.zeros((*rows, value.shape[-1]), _F32),
        weights[..., None, :],
        value.swapaxes(-1, -2)[..., None, :, :],
        is_included[..., None, :],
        step=take_in,
    )
    output = np.where(sums == 0, 0, sums / totals[..., None])
    return output, peaks + _log(totals)
