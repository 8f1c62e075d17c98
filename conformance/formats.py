"""The float formats, and exact rounding to each. Every value is held in a float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rounding = Literal["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


@dataclass(frozen=True)
class Format:
    """A binary float format.

    `specials` says where the codes that are not numbers lie. "ieee": the top exponent holds the
    infinities and NaNs. "fn": all ones is NaN. "fnuz": the code of -0 is NaN. "none": nowhere.
    """

    name: str
    dtype: type[Any]
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "none"]
    signed: bool = True

    @property
    def bits(self) -> int:
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def code_dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{np.dtype(self.dtype).itemsize}")

    @property
    def least_exponent(self) -> int:
        """Of a normal number. The unsigned format has no zero, so its code 0 is normal too."""
        return self.signed - self.bias

    @property
    def least_normal(self) -> float:
        return 2.0**self.least_exponent

    @property
    def least(self) -> float:
        return self.least_normal * 2.0**-self.mantissa_bits

    @cached_property
    def max(self) -> float:
        reserved = {"ieee": 1 << self.mantissa_bits, "fn": 1, "fnuz": 0, "none": 0}[self.specials]
        code = (1 << (self.bits - self.signed)) - 1 - reserved
        exponent, mantissa = divmod(code, 1 << self.mantissa_bits)
        return (1 + mantissa * 2.0**-self.mantissa_bits) * 2.0 ** (exponent - self.bias)

    @cached_property
    def values(self) -> Array:
        """The value of each code, for a format of at most 16 bits."""
        sign, code = np.divmod(np.arange(1 << self.bits), 1 << (self.bits - self.signed))
        exponent, mantissa = np.divmod(code, 1 << self.mantissa_bits)
        normal = exponent - self.bias >= self.least_exponent
        significand = normal + mantissa * 2.0**-self.mantissa_bits
        values = significand * 2.0 ** np.maximum(exponent - self.bias, self.least_exponent)
        beyond = values > self.max
        values[beyond] = np.nan
        if self.specials == "ieee":
            values[beyond & (mantissa == 0)] = np.inf
        if self.specials == "fnuz":
            values[(sign == 1) & (code == 0)] = np.nan
        return np.asarray(np.where(sign, -values, values))

    def decode(self, array: Array) -> Array:
        """The values in an array of this format's dtype."""
        if self.bits <= 16:
            return np.asarray(self.values.take(array.view(self.code_dtype)))
        # The product quiets a signalling NaN, which the C library's pow would treat apart.
        with np.errstate(invalid="ignore"):
            return array.astype(np.float64) * 1.0

    def spacing(self, x: Array) -> Array:
        """One unit in the last place at `x`, as if the exponent had no upper limit."""
        power = (np.asarray(x).view(np.int64) & (0x7FF << 52)).view(np.float64)
        return np.asarray(np.clip(power, self.least_normal, 2.0**1023) * 2.0**-self.mantissa_bits)

    @np.errstate(all="ignore")
    def round(self, x: Array, mode: Rounding = "to_nearest_even", saturate: bool = False) -> Array:
        """Round to this format. `saturate` acts on formats of at most 8 bits only."""
        if self.bits == 64:
            return x
        spacing = self.spacing(x)
        result = _TO_INTEGER[mode](x / spacing) * spacing
        if mode in ("upward", "downward"):
            # The quotient above underflows to zero for the very least float64 values.
            outward = x > 0 if mode == "upward" else x < 0
            result = np.where(outward & (result == 0), np.copysign(spacing, x), result)

        if self.specials == "none" or (saturate and self.bits <= 8):
            limit: Array | float = self.max
        else:
            limit = np.inf if self.specials == "ieee" else np.nan
            if not mode.startswith("to_nearest"):
                inward = {"toward_zero": True, "downward": x > 0, "upward": x < 0}[mode]
                limit = np.where(np.isfinite(x) & inward, self.max, limit)
        result = np.where(np.abs(result) > self.max, np.copysign(limit, x), result)

        if self.specials == "none":
            result[np.isnan(x)] = self.max
        if self.specials == "fnuz":
            result[result == 0] = 0.0
        if not self.signed:
            result = np.where(x < 0, np.nan, np.maximum(result, self.least_normal))
        return result


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x))


_TO_INTEGER: dict[Rounding, Any] = {
    "to_nearest_even": np.rint,
    "downward": np.floor,
    "upward": np.ceil,
    "toward_zero": np.trunc,
    "to_nearest_away": round_half_away,
}

FORMATS = {
    format.name: format
    for format in (
        Format("f4E2M1FN", ml_dtypes.float4_e2m1fn, 2, 1, 1, "none"),
        Format("f6E2M3FN", ml_dtypes.float6_e2m3fn, 2, 3, 1, "none"),
        Format("f6E3M2FN", ml_dtypes.float6_e3m2fn, 3, 2, 3, "none"),
        Format("f8E5M2", ml_dtypes.float8_e5m2, 5, 2, 15, "ieee"),
        Format("f8E4M3", ml_dtypes.float8_e4m3, 4, 3, 7, "ieee"),
        Format("f8E3M4", ml_dtypes.float8_e3m4, 3, 4, 3, "ieee"),
        Format("f8E4M3FN", ml_dtypes.float8_e4m3fn, 4, 3, 7, "fn"),
        Format("f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, 5, 2, 16, "fnuz"),
        Format("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, 4, 3, 8, "fnuz"),
        Format("f8E4M3B11FNUZ", ml_dtypes.float8_e4m3b11fnuz, 4, 3, 11, "fnuz"),
        Format("f8E8M0FNU", ml_dtypes.float8_e8m0fnu, 8, 0, 127, "fn", signed=False),
        Format("bf16", ml_dtypes.bfloat16, 8, 7, 127, "ieee"),
        Format("f16", np.float16, 5, 10, 15, "ieee"),
        Format("f32", np.float32, 8, 23, 127, "ieee"),
        Format("f64", np.float64, 11, 52, 1023, "ieee"),
    )
}
SMALL_FLOATS = tuple(name for name, format in FORMATS.items() if format.bits <= 16)
