"""Ops for which PyTorch picks a kernel by the device, written here in ops that this one has."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .. import _attention
from . import internals

_aten = torch.ops.aten
_kernels = torch.library.Library("aten", "IMPL")


def _lstm_cell(gates: Any, recurrent: Any, cell: Any, *biases: Any) -> Any:
    gates = sum((each for each in biases if each is not None), gates + recurrent)
    enter, forget, new, leave = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(gates: Any, recurrent: Any, hidden: Any, bias: Any = None, other: Any = None) -> Any:
    if bias is not None:
        gates, recurrent = gates + bias, recurrent + other
    (reset, keep, new), olds = gates.chunk(3, 1), recurrent.chunk(3, 1)
    new = (new + (reset + olds[0]).sigmoid() * olds[2]).tanh()
    return new + (keep + olds[1]).sigmoid() * (hidden - new), gates


def _unscale(gradients: Any, overflowed: Any, factor: Any) -> None:
    for gradient in gradients:
        overflowed.masked_fill_(~(gradient.abs() < math.inf).all(), 1)
        gradient.mul_(factor.reshape([]))


def _update_scale(
    scale: Any, streak: Any, overflowed: Any, growth: float, backoff: float, interval: int
) -> Any:
    has_failed = overflowed.reshape(scale.shape) != 0
    length = torch.where(has_failed, 0, streak + 1)
    grown = torch.where((length == interval) & (scale * growth < math.inf), scale * growth, scale)
    streak.copy_(torch.where(length == interval, 0, length))
    return scale.copy_(torch.where(has_failed, scale * backoff, grown))


def register() -> None:
    kernels: dict[Any, Callable[..., Any]] = {
        _attention.COMPOSITE: _attention.attention,
        _aten._thnn_fused_lstm_cell.default: _lstm_cell,
        _aten._thnn_fused_gru_cell.default: _gru_cell,
        _aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
        _aten._amp_update_scale_.default: _update_scale,
    }
    for op, kernel in kernels.items():
        for key in "AutogradPrivateUse1", "PrivateUse1":
            _kernels.impl(op, internals.opaque(kernel), key)
