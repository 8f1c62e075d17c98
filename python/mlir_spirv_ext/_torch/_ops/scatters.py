"""Writing by indices. Updates apply in order, so no result depends on the timing of threads."""

import operator
from typing import Any

import torch

from .._builder import Builder, Scalar, Tensor, bounds, is_same, opmath
from .._table import decomposition, leaf
from .elementwise import Formula
from .gathers import DROPPED, Selection, checked, one_dimension, select
from .reductions import along

_COMBINERS: dict[str | None, Formula | None] = {
    None: None,
    **dict.fromkeys(("add", "sum", "mean"), operator.add),
    **dict.fromkeys(("multiply", "prod"), operator.mul),
    "amax": Scalar.max,
    "amin": Scalar.min,
}


def _scatter(
    b: Builder,
    x: Tensor,
    at: dict[int, Tensor],
    new: Tensor,
    how: str | None,
    has_self: bool = True,
) -> Tensor:
    """Unless it `has_self`, an element that is updated starts afresh."""
    if is_same(new.count, 0):
        return x
    if how is not None:
        x = b.convert(x, opmath(x.dtype))
    if not has_self:
        least, greatest = bounds(x.dtype)
        start = {"prod": 1, "amax": least, "amin": greatest}.get(how or "", 0)
        x = b.scatter(x, at, b.full(new.shape, start, x.dtype))
    total = b.scatter(x, at, new, _COMBINERS[how])
    if how != "mean":
        return total
    counts = b.full(x.shape, has_self, torch.int32)
    counts = b.scatter(counts, at, b.full(new.shape, 1, torch.int32), operator.add)
    divide = operator.truediv if x.dtype.is_floating_point else operator.floordiv
    return b.map(x.shape, lambda total, count: divide(total, count.max(1)), total, counts)


def _put(b: Builder, x: Tensor, selection: Selection, new: Tensor, *how: Any) -> Tensor:
    indices, batch, place, others = selection
    shape = [x.shape[dim] for dim in others]
    shape[place:place] = batch
    new = b.broadcast(b.reshape(new, new.shape[max(new.rank - len(shape), 0) :]), shape)
    end = place + len(batch)
    new = b.permute(new, [*range(place, end), *range(place), *range(end, len(shape))])
    return _scatter(b, x, {d: b.broadcast(i, batch) for d, i in indices.items()}, new, *how)


@leaf("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    b: Builder, out: Any, x: Tensor, indices: list[Any], new: Tensor, adds: bool, *_: Any
) -> Tensor:
    mask, *others = (index for index in indices if index is not None)
    if not others and mask.dtype == torch.bool and is_same(new.count, 1):
        # The host then need not wait for the count of elements.
        def choose(chosen: Scalar, old: Scalar, new: Scalar) -> Scalar:
            return chosen.where(old + new if adds else old.like(new), old)

        trailing = x.rank - indices.index(mask) - mask.rank
        mask = b.reshape(mask, [*mask.shape, *[1] * trailing])
        return b.map(x.shape, choose, mask, x, b.reshape(new, []))
    return _put(b, x, select(b, out, x, indices, bad=DROPPED), new, "add" if adds else None)


@leaf("index_reduce")
def _index_reduce(
    b: Builder, _out: Any, x: Tensor, dim: int, index: Tensor, new: Tensor, *how: Any
) -> Tensor:
    x, dim = along(b, x, dim)
    index = index if index.rank else b.reshape(index, [1])
    return _put(b, x, one_dimension(b, x, dim, index, DROPPED), new, *how)


leaf("index_copy")(lambda *arguments: _index_reduce(*arguments, None))


@leaf("index_add")
def _index_add(
    b: Builder, out: Any, x: Tensor, dim: int, index: Tensor, new: Tensor, alpha: Any
) -> Tensor:
    scaled = new if is_same(alpha, 1) else b.map(new.shape, operator.mul, new, alpha)
    return _index_reduce(b, out, x, dim, index, scaled, "add")


@leaf("scatter scatter_reduce")
def _scatter_elements(
    b: Builder, _out: Any, x: Tensor, dim: int, index: Tensor, new: Any, *how: Any
) -> Tensor:
    if is_same(index.count, 0):
        return x
    (x, dim), (index, _) = along(b, x, dim), along(b, index, dim)
    new = along(b, new, 0)[0] if isinstance(new, Tensor) else b.full(index.shape, new, x.dtype)
    for axis, size in enumerate(index.shape):
        new = new if is_same(size, new.shape[axis]) else b.slice(new, axis, 0, size)
    at = {axis: b.iota(index.shape, axis) for axis in range(x.rank)}
    return _scatter(
        b, x, at | {dim: checked(b, index, x.shape[dim], bad=DROPPED)}, new, *how or [None]
    )


leaf("scatter_add")(lambda *arguments: _scatter_elements(*arguments, "add"))


@decomposition("put")
def _put_flat(x: Any, index: Any, new: Any, adds: bool) -> Any:
    return x.reshape(-1).index_put([index.reshape(-1)], new.reshape(-1), adds).view(x.shape)


@decomposition("index_fill")
def _index_fill(x: Any, dim: int, index: Any, value: Any) -> Any:
    shape = [1] * max(x.dim(), 1)
    shape[dim] = x.shape[dim] if x.dim() else 1
    chosen = torch.zeros(shape[dim], dtype=torch.bool).index_put(
        [index], torch.ones((), dtype=bool)
    )
    return x.masked_fill(chosen.view(shape if x.dim() else []), value)


@decomposition("histc")
def _histogram(x: Any, bins: int, low: Any, high: Any) -> Any:
    # Eager PyTorch finds each bin in the input's own type, however narrow.
    x = x.reshape(-1).to(x.dtype if x.is_floating_point() else torch.float32)
    low, high = (
        (x.min(), x.max())
        if low == high and x.numel()
        else (x.new_full([], low), x.new_full([], high))
    )
    margin = (low == high).to(x.dtype)
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    slots = torch.where(is_inside, (x - low) * bins / (high - low), 0).int().clamp(max=bins - 1)
    return torch.zeros(bins, dtype=torch.int32).index_add(0, slots, is_inside.int())


@leaf("bincount")
def _bincount(b: Builder, out: Any, x: Tensor, weights: Tensor | None, least: Any) -> Tensor:
    top = b.reduce([0], b.scalar(least - 1, torch.int64), Scalar.max, x)
    b.learn(out.shape[0], lambda: b.extract(top, [0]) + 1)
    new = weights or b.full(x.shape, 1, out.dtype)
    return _scatter(
        b, b.full(out.shape, 0, out.dtype), {0: checked(b, x, out.shape[0])}, new, "add"
    )
