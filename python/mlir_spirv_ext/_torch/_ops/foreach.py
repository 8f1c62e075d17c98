"""The ops on lists of tensors that optimisers and clipping use. Each is a loop of a plain op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._table import decomposition


def _each(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    count = len(next(each for each in arguments if isinstance(each, list | tuple)))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in arguments)
    return [function(*row) for row in zip(*columns, strict=True)]


_PLAIN = """abs acos asin atan ceil cos cosh div erf erfc exp expm1 floor frac lerp lgamma log log10
log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _PLAIN.split()},
    "add": lambda x, y, alpha=1: torch.add(x, y, alpha=alpha),
    "sub": lambda x, y, alpha=1: torch.sub(x, y, alpha=alpha),
    "addcmul": lambda x, y, z, value: torch.addcmul(x, y, z, value=value),
    "addcdiv": lambda x, y, z, value: torch.addcdiv(x, y, z, value=value),
    "maximum clamp_min": torch.clamp_min,
    "minimum clamp_max": torch.clamp_max,
    "norm": lambda x, power, dtype: torch.linalg.vector_norm(x, power, dtype=dtype),
    "copy": torch.ops.aten.copy,
    "zero": torch.zeros_like,
}
for _names, _function in _FUNCTIONS.items():
    decomposition(" ".join(f"_foreach_{n}" for n in _names.split()))(partial(_each, _function))
