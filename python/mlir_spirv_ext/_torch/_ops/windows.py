"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._builder import Builder, Scalar, Size, Tensor, bounds, is_same, opmath
from .._table import leaf
from .products import contract
from .reductions import fold as fold_dims
from .views import flip

_PAST = 2**31 - 1


def _each(values: Sequence[Size], rank: int) -> list[int]:
    """One value may stand for all axes."""
    return [int(value) for value in values] * (rank // len(values))


def _sliding(outputs: int, taps: int, strides: list[int], dilations: list[int]) -> list[str]:
    """The indices of a window, whose position and taps are the loops from these numbers on."""
    pairs = enumerate(zip(strides, dilations, strict=True))
    return [f"d{outputs + i} * {stride} + d{taps + i} * {step}" for i, (stride, step) in pairs]


@leaf("convolution _convolution")
def _convolution(b: Builder, out: Any, x: Tensor, w: Tensor, bias: Any, *settings: Any) -> Tensor:
    rank, kernel, (is_transposed, extra, groups) = x.rank - 2, w.shape[2:], settings[3:6]
    strides, padding, dilations = (_each(each, rank) for each in settings[:3])
    groups, sizes = int(groups), out.shape[2:]
    if is_transposed:
        # It is a plain convolution, by the mirrored kernel, of the input spread out among zeros.
        spread = [(n - 1) * stride + 1 for n, stride in zip(x.shape[2:], strides, strict=True)]
        if set(strides) != {1}:
            zeros = b.full([*x.shape[:2], *spread], 0, x.dtype)
            x = b.insert(x, zeros, {}, dict(enumerate(strides, 2)))
        low = [(k - 1) * d - p for k, d, p in zip(kernel, dilations, padding, strict=True)]
        x = b.pad(x, low, [n + more for n, more in zip(low, _each(extra, rank), strict=True)], 0)
        w, strides = flip(b, None, w, list(range(2, w.rank))), [1] * rank
    else:
        x = b.pad(x, padding, padding, 0)
    # The loops: image, group, output channel, position; then input channel, taps.
    channels, step = x.shape[1] // groups, 3 + rank
    x = b.reshape(x, [x.shape[0], groups, channels, *x.shape[2:]])
    w = b.reshape(w, [groups, w.shape[0] // groups, *w.shape[1:]])
    total = contract(
        b,
        [x.shape[0], groups, out.shape[1] // groups, *sizes],
        [channels, *kernel],
        out.dtype,
        (x, [0, 1, step, *_sliding(3, step + 1, strides, dilations)]),
        (w, [1, *((step, 2) if is_transposed else (2, step)), *range(step + 1, step + 1 + rank)]),
    )
    total = b.reshape(total, out.shape)
    if bias is None:
        return total
    return b.generic(out.shape, Scalar.__add__, (total, range(total.rank)), (bias, [1]))


@leaf("convolution_backward")
def _convolution_backward(
    b: Builder, _outs: Any, grad: Tensor, x: Tensor, w: Tensor, _bias: Any, *settings: Any
) -> list[Tensor]:
    rank, is_transposed, groups = x.rank - 2, settings[3], int(settings[5])
    strides, padding, dilations = (_each(each, rank) for each in settings[:3])
    # What this much more padding gives past the end of `x` is not computed.
    extra = [stride - 1 for stride in strides]
    of_x = _convolution(b, x, grad, w, None, *settings[:3], not is_transposed, extra, groups)

    def grouped(y: Tensor) -> Tensor:
        return b.reshape(y, [y.shape[0], groups, y.shape[1] // groups, *y.shape[2:]])

    # The loops: group, the weight's two kinds of channel, taps; then image, position.
    coarse, fine = (x, grad) if is_transposed else (grad, x)
    image = 3 + rank
    of_w = contract(
        b,
        [groups, w.shape[0] // groups, *w.shape[1:]],
        [coarse.shape[0], *coarse.shape[2:]],
        w.dtype,
        (grouped(coarse), [image, 0, 1, *range(image + 1, image + 1 + rank)]),
        (
            grouped(b.pad(fine, padding, padding, 0)),
            [image, 0, 2, *_sliding(image + 1, 3, strides, dilations)],
        ),
    )
    return [of_x, of_w, fold_dims(b, grad, [0, *range(2, x.rank)], grad.dtype, Scalar.__add__, 0)]


class _Windows:
    """The windows of a pooling. A tap's loop follows those of the result."""

    def __init__(self, b: Builder, shape: Any, x: Tensor, rank: int, *settings: Any) -> None:
        self.b, self.shape, self.x, self.lead = b, shape, x, x.rank - rank
        kernel, strides, padding, dilations = settings
        self.kernel = list(kernel) * (rank // len(kernel))
        self.strides = _each(strides or kernel, rank)
        self.padding, self.dilations = _each(padding, rank), _each(dilations, rank)

    def start(self, axis: int) -> Scalar:
        return self.b.position(self.lead + axis) * self.strides[axis] - self.padding[axis]

    def fold(self, start: Scalar, filler: Any, step: Any, *results: Tensor) -> Tensor:
        x, lead = self.x, self.lead
        axes = zip(self.shape[lead:], self.strides, self.kernel, self.dilations, strict=True)
        ends = ((n - 1) * stride + (k - 1) * dilation + 1 for n, stride, k, dilation in axes)
        high = [e - n - p for e, n, p in zip(ends, x.shape[lead:], self.padding, strict=True)]
        padded = self.b.pad(x, self.padding, [torch.sym_max(each, 0) for each in high], filler)
        window = [*range(lead), *_sliding(lead, x.rank, self.strides, self.dilations)]
        reads = (padded, window), *((each, range(x.rank)) for each in results)
        return self.b.generic(self.shape, step, *reads, over=self.kernel, start=start)


def _flat_index(at: Sequence[Scalar], sizes: Sequence[Size]) -> Scalar:
    terms = [index * math.prod(sizes[axis + 1 :]) for axis, index in enumerate(at)]
    return sum(terms[1:], terms[0]).to(torch.int32)


def _first_best(first: Scalar, x: Scalar, best: Scalar, index: Scalar, counts: Scalar) -> Scalar:
    """Keep the least index of the best value. Of NaNs the last wins, so its index is inverted."""
    return first.min((counts & x.eq(best)).where(index, x.is_nan().where(~index, _PAST)))


def _plain_indices(b: Builder, found: Tensor) -> Tensor:
    return b.map(found.shape, lambda index: index.max(~index), found)


def _max_pool(rank: int, b: Builder, outs: Any, x: Tensor, *settings: Any) -> list[Tensor]:
    windows, least = _Windows(b, outs[0].shape, x, rank, *settings[:4]), bounds(x.dtype)[0]
    best = windows.fold(b.scalar(least, x.dtype), least, Scalar.max)

    def locate(first: Scalar, element: Scalar, best: Scalar) -> Scalar:
        at, sizes = [], x.shape[-rank:]
        is_inside = b.scalar(True, torch.bool)
        for axis, size in enumerate(sizes):
            at.append(windows.start(axis) + b.position(x.rank + axis) * windows.dilations[axis])
            is_inside &= (at[-1] >= 0) & (at[-1] < size)
        return _first_best(first, element, best, _flat_index(at, sizes), is_inside)

    return [
        best,
        _plain_indices(b, windows.fold(b.scalar(_PAST, torch.int32), least, locate, best)),
    ]


def _average_pool(rank: int, b: Builder, out: Any, x: Tensor, *settings: Any) -> Tensor:
    is_ceiled, counts_padding, divisor = settings[3:]
    windows = _Windows(b, out.shape, x, rank, *settings[:3], [1])

    def length(axis: int) -> Any:
        start, margin = windows.start(axis), windows.padding[axis] * counts_padding
        end = (start + windows.kernel[axis]).min(x.shape[axis - rank] + margin)
        return end - start.max(-margin)

    def divide(total: Scalar) -> Scalar:
        is_whole = not is_ceiled and (counts_padding or not any(windows.padding))
        return total / (
            divisor or math.prod(windows.kernel if is_whole else map(length, range(rank)))
        )

    return b.map(out.shape, divide, windows.fold(b.scalar(0, opmath(x.dtype)), 0, Scalar.__add__))


def _adaptive_pool(rank: int, b: Builder, out: Any, x: Tensor, _sizes: Any) -> Any:
    """The windows differ in size, so each is read through a mask. A list asks for the maximum."""
    is_max, lead = not torch.is_tensor(out), x.rank - rank
    shape, sizes = (out[0] if is_max else out).shape, x.shape[lead:]
    pairs = list(zip(sizes, shape[lead:], strict=True))
    taps = [n // m if is_same(n % m, 0) else (n + m - 1) // m + 1 for n, m in pairs]

    def extent(axis: int) -> tuple[Scalar, Scalar]:
        (n, m), index = pairs[axis], b.position(lead + axis)
        return index * n // m, ((index + 1) * n + (m - 1)) // m

    def fold(start: Scalar, step: Any, *results: Tensor) -> Tensor:
        def body(total: Scalar, *others: Scalar) -> Scalar:
            at, is_inside = [], b.scalar(True, torch.bool)
            for axis, (first, end) in enumerate(map(extent, range(rank))):
                is_inside &= (index := first + b.position(x.rank + axis)) < end
                at.append(index.min(end - 1))
            element = b.extract(x, [*map(b.position, range(lead)), *at])
            return step(total, element, *others, _flat_index(at, sizes), is_inside)  # type: ignore[no-any-return]

        reads = ((each, range(x.rank)) for each in results)
        return b.generic(shape, body, *reads, over=taps, start=start)

    if is_max:
        best = fold(b.scalar(bounds(x.dtype)[0], x.dtype), lambda total, x, *_: total.max(x))
        return [best, _plain_indices(b, fold(b.scalar(_PAST, torch.int32), _first_best, best))]
    total = fold(
        b.scalar(0, opmath(x.dtype)), lambda total, x, _, counts: total + counts.where(x, 0)
    )
    return b.map(
        shape, lambda total: total / math.prod(e - s for s, e in map(extent, range(rank))), total
    )


for _rank in 2, 3:
    leaf(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    leaf(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    leaf(f"_adaptive_avg_pool{_rank}d adaptive_max_pool{_rank}d")(partial(_adaptive_pool, _rank))
