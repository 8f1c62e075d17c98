"""Sifts the results of a unary f32 op against a float64 reference on a GPU, through PyTorch."""

import importlib
from typing import Any

from .float_ops import FLOAT_OPS
from .formats import FORMATS, Array

# PyTorch is optional, so the type checker must not need it either.
torch: Any = importlib.import_module("torch")

_F32 = FORMATS["f32"]
_SPELLED_OTHERWISE = {
    "absf": torch.abs,
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "roundeven": torch.round,
}


def deciding_results(name: str, start: int, results: Array, device: str) -> Array:
    """Indices for the oracle to judge: the two worst results, then all that may be wrong.

    `results` are for the f32 bit patterns from `start` on. The worst are sought apart among those
    with a subnormal operand or result, and among the rest.
    """
    got = torch.from_numpy(results).to(device)
    bits = torch.arange(len(got), dtype=torch.int32, device=device)
    x = (bits + (start - (start >> 31 << 32))).view(torch.float32)
    short_name = name.removeprefix("math.")
    exact = (_SPELLED_OTHERWISE.get(short_name) or getattr(torch, short_name))(x.double())
    rounded = exact.float()

    same = (got.view(torch.int32) == rounded.view(torch.int32)) | (got.isnan() & rounded.isnan())
    power = (exact.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
    errors = ((exact - got) / power.clamp(_F32.least_normal, 2.0**127)).float().abs() * 2.0**23
    zero = exact == 0
    within = (errors < FLOAT_OPS[name].ulp) & ~zero & ((got != 0) | (rounded != 0))
    errors = torch.where(within & rounded.isfinite(), errors, 0)

    subnormal = (x != 0) & (x.abs() < _F32.least_normal)
    subnormal |= ~zero & (exact.abs() < _F32.least_normal)
    worst = torch.stack([(errors * subnormal).argmax(), (errors * ~subnormal).argmax()])
    deciding = ~same & ~within
    deciding[worst] = False
    indices: Array = torch.cat([worst.unique(), deciding.nonzero().flatten()]).cpu().numpy()
    return indices
