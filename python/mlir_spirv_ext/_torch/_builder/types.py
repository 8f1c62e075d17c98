"""PyTorch's dtypes and numbers, as MLIR spells them."""

import math
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  # It teaches NumPy the names of the small floats.
import numpy as np
import torch

Dtype: TypeAlias = Any
"""A `torch.dtype`, or `INDEX`."""
Size: TypeAlias = Any
"""An `int` or a `torch.SymInt`."""

INDEX = "index"
_SPELLINGS = {
    INDEX: "index",
    torch.bool: "i1",
    **{getattr(torch, f"{u}int{bits}"): f"i{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    torch.float4_e2m1fn_x2: "i8",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.float8_e8m0fnu: "f8E8M0FNU",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex32: "complex<f16>",
    torch.complex64: "complex<f32>",
    torch.complex128: "complex<f64>",
}
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""By their count of bytes."""


class Unsupported(Exception):
    """The op has no lowering, or none for the case that the message names."""


def spell(dtype: Dtype) -> str:
    if dtype not in _SPELLINGS:
        raise Unsupported(f"on {dtype}")
    return _SPELLINGS[dtype]


def kind(dtype: Dtype) -> str:
    """One of "float", "signed", "unsigned", "bool" and "complex"."""
    if dtype is INDEX or dtype in SIGNED.values():
        return "signed"
    return {"i1": "bool"}.get(name := spell(dtype)) or (
        {"i": "unsigned", "c": "complex"}.get(name[0], "float")
    )


def is_float(dtype: Dtype) -> bool:
    return kind(dtype) == "float"


def opmath(dtype: Dtype) -> Dtype:
    """The type in which PyTorch computes with values of `dtype`."""
    if is_float(dtype) and dtype.itemsize < 4:
        return torch.float32
    return torch.complex64 if dtype == torch.complex32 else dtype


def bounds(dtype: Dtype) -> tuple[float, float]:
    """The least and the greatest value."""
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def literal(number: Any, dtype: Dtype) -> str:
    """A real number as a constant. Floats are given by their bits, and integers wrap around."""
    if dtype == torch.bool:
        return str(bool(number)).lower()
    if is_float(dtype):
        with np.errstate(all="ignore"):
            wide = np.array(number, np.float64 if dtype == torch.float64 else np.float32)
            bits = wide.astype(str(dtype).removeprefix("torch.")).view(f"u{dtype.itemsize}")
        return f"0x{int(bits):X} : {spell(dtype)}"
    half = 1 << (63 if dtype is INDEX else 8 * dtype.itemsize - 1)
    return f"{(int(number) + half) % (2 * half) - half} : {spell(dtype)}"


def quote(text: str) -> str:
    """Any text as a string literal."""
    codes = text.encode(errors="backslashreplace")
    return '"{}"'.format(
        "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in codes)
    )
