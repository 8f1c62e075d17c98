"""The ops of backward graphs that PyTorch does not decompose, or does at too great a cost."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from .._builder import opmath
from .._table import decomposition

_aten = torch.ops.aten


def _wide(x: Any) -> Any:
    return x.to(opmath(x.dtype))


@decomposition("nll_loss_backward nll_loss2d_backward")
def _log_likelihood(grad: Any, x: Any, target: Any, weights: Any, *settings: Any) -> Any:
    """A comparison fuses with what follows. PyTorch's scatter would store all the zeros."""
    reduction, ignored, total = settings
    if x.dim() == 1:
        return _log_likelihood(grad, x[None], target.reshape(1), weights, *settings)
    along = [-1, *[1] * (x.dim() - 2)]
    target, grad = target.unsqueeze(1), _wide(grad.unsqueeze(1) if grad.dim() else grad)
    grad = grad / total if reduction == 1 else grad
    grad = grad if weights is None else grad * weights.view(along)
    return torch.where(
        (torch.arange(x.shape[1]).view(along) == target) & (target != ignored), -grad, 0
    )


decomposition("hardshrink_backward softshrink_backward")(
    lambda grad, x, limit: torch.where(x.abs() <= limit, 0, grad)
)


@decomposition("masked_scatter_backward")
def _masked_scatter(grad: Any, mask: Any, shape: Sequence[int]) -> Any:
    mask, count = mask.expand(grad.shape).reshape(-1), math.prod(shape)
    places = torch.where(mask, mask.cumsum(0) - 1, count)
    return grad.new_zeros(count + 1).index_put([places], grad.reshape(-1))[:count]


@decomposition("_weight_norm_interface_backward")
def _weight_norm(grad: Any, v: Any, gain: Any, norms: Any, dim: int) -> Any:
    along = (_wide(grad) * v).sum([d for d in range(v.dim()) if d != dim], keepdim=True) / norms
    return gain / norms * (grad - v * (along / norms)), along


def _max_pool(rank: int, grad: Any, x: Any, *settings: Any) -> Any:
    zeros = torch.zeros_like(x).flatten(-rank)
    return zeros.scatter_add(-1, settings[-1].flatten(-rank), grad.flatten(-rank))


def _average_pool(rank: int, grad: Any, x: Any, *settings: Any) -> Any:
    kernel, strides, padding = (
        [*each] * (rank // len(each))
        for each in (settings[0], settings[1] or settings[0], settings[2])
    )
    pool, ones = getattr(_aten, f"avg_pool{rank}d"), _wide(x).new_ones([1, *x.shape[-rank:]])
    shares = _wide(grad) * (pool(ones, *settings) / pool(ones, *settings[:5], 1))
    spread = getattr(F, f"conv_transpose{rank}d")(
        shares.reshape(-1, 1, *grad.shape[-rank:]), ones.new_ones([1, 1, *kernel]), stride=strides
    )
    axes = zip(x.shape[-rank:], spread.shape[2:], padding, strict=True)
    return F.pad(spread, [each for n, m, p in [*axes][::-1] for each in (-p, n + p - m)])


def _resampled(
    resample: Callable[[Any, list[Any], int], Any], grad: Any, sizes: Sequence[Any]
) -> Any:
    """The op is a matrix along each axis, which it shows when it is given the identity."""
    grad, rank = _wide(grad), len(sizes)
    for axis, size in enumerate(sizes):
        old, new = [1] * rank, [1] * rank
        old[axis], new[axis] = size, grad.shape[axis - rank]
        identity = torch.eye(size, dtype=grad.dtype).view(1, size, *old)
        matrix = resample(identity, new, axis).reshape(size, new[axis])
        grad = (grad.movedim(axis - rank, -1) @ matrix.t()).movedim(-1, axis - rank)
    return grad


def _upsample(name: str, grad: Any, _new: Any, shape: Sequence[Any], *settings: Any) -> Any:
    rank = len(shape) - 2

    def resample(x: Any, sizes: list[Any], axis: int) -> Any:
        scales = [each if i == axis else None for i, each in enumerate(settings[-rank:])]
        return getattr(_aten, name).default(x, sizes, *settings[:-rank], *scales)

    return _resampled(resample, grad, shape[2:])


def _adaptive_average_pool(rank: int, grad: Any, x: Any) -> Any:
    pool = getattr(_aten, f"_adaptive_avg_pool{rank}d")
    return _resampled(lambda x, sizes, _: pool(x, sizes), grad, x.shape[-rank:])


@decomposition("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_pad(grad: Any, x: Any, amounts: Sequence[Any]) -> Any:
    for dim, before in zip(reversed(range(x.dim())), amounts[::2], strict=False):
        sources = (torch.arange(grad.shape[dim]) - before).clamp(0, x.shape[dim] - 1)
        shape = [*grad.shape[:dim], *x.shape[dim:]]
        grad = _wide(grad).new_zeros(shape).index_add(dim, sources, _wide(grad))
    return grad


for _rank in 2, 3:
    _names = f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward"
    decomposition(_names)(partial(_max_pool, _rank))
    decomposition(f"avg_pool{_rank}d_backward")(partial(_average_pool, _rank))
    decomposition(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_pool, _rank))

_UPSAMPLINGS = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d
_upsample_nearest_exact2d _upsample_nearest_exact3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"""
for _name in _UPSAMPLINGS.split():
    decomposition(f"{_name}_backward")(partial(_upsample, _name))
