"""Sorting and searching, and the ops whose size comes from data."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._builder import Builder, Scalar, Size, Tensor, Unsupported
from .._table import decomposition, leaf
from .elementwise import common_dtype
from .reductions import along, fold


@leaf("sort.default")
def _sort(b: Builder, _outs: Any, x: Tensor, dim: int, descends: bool) -> list[Tensor]:
    return b.sort(*along(b, x, dim), operator.gt if descends else operator.lt)


leaf("sort.stable")(lambda b, outs, x, _stable, dim, descends: _sort(b, outs, x, dim, descends))


@leaf("topk")
def _top(b: Builder, _outs: Any, x: Tensor, k: Size, dim: int, largest: bool, _: bool) -> Any:
    return b.top(*along(b, x, dim), k, operator.gt if largest else operator.lt)


def _bisect(b: Builder, size: Size, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """Count the places at the start of a row for which `is_before` holds."""

    def halve(_: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
        middle = low + (high - low >> 1)
        rises = (low < high) & is_before(middle.min(size - 1))
        return rises.where(middle + 1, low), rises.where(high, middle)

    steps = size.bit_length() if isinstance(size, int) else 31
    return b.loop(steps, [b.scalar(0, torch.int32), b.scalar(size, torch.int32)], halve)[0]


@leaf("searchsorted")
def _search(b: Builder, out: Any, rows: Tensor, values: Any, *settings: Any) -> Tensor:
    _is_int32, is_right, side, order = settings
    dtype = common_dtype(rows, values)

    def find(value: Any) -> Scalar:
        row = [b.position(dim) for dim in range(rows.rank - 1)]

        def is_before(at: Scalar) -> Scalar:
            at = at if order is None else b.extract(order, [*row, at])
            bound = b.extract(rows, [*row, at]).to(dtype)
            return ~bound.compare("gt" if is_right or side == "right" else "ge", value)

        return _bisect(b, rows.shape[-1], is_before)

    return b.map(out.shape, find, values)


leaf("bucketize")(lambda b, out, x, rows, *flags: _search(b, out, rows, x, *flags, None, None))


def _owners(b: Builder, counts: Tensor, total: Size) -> Tensor:
    """Repeat each index as often as it counts. `total` may be a symbol that this defines."""
    ends = b.scan(counts, 0, operator.add)
    b.learn(total, lambda: b.extract(fold(b, counts, 0, counts.dtype, operator.add, 0), [0]))
    return b.tabulate(
        [total], lambda i: _bisect(b, ends.shape[0], lambda j: b.extract(ends, [j]) <= i)
    )


@leaf("repeat_interleave.Tensor")
def _repeat_interleave(b: Builder, out: Any, counts: Tensor, total: Size | None) -> Tensor:
    def check(count: Scalar) -> Scalar:
        b.require(count >= 0, "repeats can not be negative")
        return count

    counts = b.map(counts.shape, check, counts)
    if total is not None:
        found = b.extract(fold(b, counts, 0, counts.dtype, operator.add, 0), [0])
        b.require(found.eq(total), "output_size is not the sum of the repeats")
    return _owners(b, counts, out.shape[0])


def nonzero(b: Builder, x: Tensor, count: Size, filler: int = 0) -> Tensor:
    """Give the indices of the first `count` elements that are not zero."""
    flags = b.convert(b.convert(b.reshape(x, [x.count]), torch.bool), torch.int32)

    def coordinate(place: Scalar) -> Scalar:
        result, rest = place, place
        for dim in reversed(range(x.rank)):
            size = torch.sym_max(x.shape[dim], 1)
            result, rest = b.position(1).eq(dim).where(rest % size, result), rest / size
        return place.compare("lt", x.count).where(result.to(torch.int64), filler)

    return b.generic([count, x.rank], coordinate, (_owners(b, flags, count), [0]))


leaf("nonzero")(lambda b, out, x: nonzero(b, x, out.shape[0]))
leaf("nonzero_static")(lambda b, out, x, _size, filler: nonzero(b, x, out.shape[0], filler))


def _ranked(x: Any, dim: int, rank: Callable[[Any], Any]) -> list[Any]:
    """Pick from each sorted row the element at `rank(row)`, and give its index too."""
    values, indices = x.sort(dim=dim, stable=True)
    at = rank(values)
    return [each.gather(dim, at) for each in (values, indices)]


@decomposition("kthvalue")
def _kth_value(x: Any, k: Size, dim: int, _keeps: bool) -> list[Any]:
    return [each.select(dim, k - 1) if x.dim() else each for each in x.sort(dim=dim, stable=True)]


def _median(skips_nan: bool, x: Any, dim: int | None = None, *_: Any) -> Any:
    def middle(row: Any) -> Any:
        numbers = (row == row).sum(dim, keepdim=True)  # noqa: PLR0124
        has_nan = row.isnan().any(dim, keepdim=True) & (not skips_nan)
        return torch.where(has_nan, numbers, (numbers - 1).clamp(min=0) // 2)

    if dim is None:
        return _median(skips_nan, x.reshape(-1), 0)[0] if x.numel() else x.new_full([], torch.nan)
    return _ranked(x, dim, middle)


decomposition("median")(partial(_median, False))
decomposition("nanmedian")(partial(_median, True))


@decomposition("mode")
def _mode(x: Any, dim: int, _keeps: bool) -> list[Any]:
    def end_of_longest_run(rows: Any) -> Any:
        places = torch.arange(rows.shape[-1])
        starts = torch.where(rows != rows.roll(1, -1), places, 0).cummax(-1).values
        return (places - starts).argmax(-1, keepdim=True)

    return _ranked(torch.atleast_1d(x).movedim(dim, -1), -1, end_of_longest_run)


def _runs(values: Any) -> list[Any]:
    """The distinct neighbours of a vector, which of them each element is, and their counts."""
    places = torch.arange(values.numel())
    is_first = (values != values.roll(1)) | (places == 0)
    is_last = is_first.roll(-1)
    lengths = places + 1 - torch.where(is_first, places, 0).cummax(0).values
    return [values[is_last], is_first.cumsum(0) - 1, lengths[is_last]]


@decomposition("unique_consecutive")
def _unique_consecutive(x: Any, gives_inverse: bool, gives_counts: bool, dim: int | None) -> Any:
    if dim is not None and x.dim() > 1:
        raise Unsupported("along a dimension")
    values, inverse, counts = _runs(x.reshape(-1))
    nothing = inverse.new_empty(0)
    return (
        values,
        inverse.view(x.shape) if gives_inverse else nothing,
        counts if gives_counts else nothing,
    )


@decomposition("_unique2")
def _unique(x: Any, _sorts: bool, gives_inverse: bool, gives_counts: bool) -> Any:
    ordered, origins = x.reshape(-1).sort(stable=True)
    values, inverse, counts = _unique_consecutive(ordered, gives_inverse, gives_counts, None)
    return (
        values,
        inverse.scatter(0, origins, inverse).view(x.shape) if gives_inverse else inverse,
        counts,
    )
