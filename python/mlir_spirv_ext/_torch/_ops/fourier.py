"""Fourier transforms of any length, as products with small matrices."""

import math
from typing import Any

import torch

from .._builder import Size
from .._table import decomposition

_LONGEST_DIRECT = 32


def _roots(rows: Size, columns: Size, length: Size, sign: int, dtype: Any) -> Any:
    """exp(±2πi jk / length). The angle is reduced exactly, to within half a turn of zero."""
    turns = (torch.arange(rows)[:, None] * torch.arange(columns) + length // 2) % length
    angles = (turns - length // 2).to(dtype.to_real()) / length * (sign * 2 * math.pi)
    return torch.complex(angles.cos(), angles.sin())


def _transform(z: Any, sign: int) -> Any:
    """Along the last dimension. A length of `a * b` takes transforms of both, as Cooley and Tukey's."""
    length = z.shape[-1]
    is_long = isinstance(length, int) and length > _LONGEST_DIRECT
    a = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0) if is_long else 1
    if a == 1:
        rows = z.reshape(-1, length) @ _roots(length, length, length, sign, z.dtype)
        return rows.view(z.shape)
    columns = _transform(z.unflatten(-1, (a, length // a)).mT, sign)
    turned = columns * _roots(length // a, a, length, sign, z.dtype)
    return _transform(turned.mT, sign).mT.flatten(-2)


@decomposition("_fft_c2c")
def _complex_to_complex(z: Any, dims: list[int], scaling: int, is_forward: bool) -> Any:
    """`scaling` is 0 for none, 1 for the root of the length, and 2 for the length."""
    for dim in dims:
        z = _transform(z.movedim(dim, -1), -1 if is_forward else 1).movedim(-1, dim)
        if scaling:
            length = torch.full([], z.shape[dim], dtype=z.dtype.to_real())
            z = torch.view_as_complex(torch.view_as_real(z) / length ** (scaling / 2))
    return z


@decomposition("_fft_r2c")
def _real_to_complex(x: Any, dims: list[int], scaling: int, is_half: bool) -> Any:
    z = _complex_to_complex(x.to(x.dtype.to_complex()), dims[-1:], scaling, True)
    z = z.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1) if is_half else z
    return _complex_to_complex(z, dims[:-1], scaling, True)


@decomposition("_fft_c2r")
def _complex_to_real(z: Any, dims: list[int], scaling: int, length: Size) -> Any:
    z, dim = _complex_to_complex(z, dims[:-1], scaling, False), dims[-1]
    mirrored = z.narrow(dim, 1, (length - 1) // 2).flip(dim).conj_physical()
    whole = torch.cat([z.narrow(dim, 0, length // 2 + 1), mirrored], dim)
    return torch.view_as_real(_complex_to_complex(whole, [dim], scaling, False))[..., 0]
