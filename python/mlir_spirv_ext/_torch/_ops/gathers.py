"""Reading by indices. An index out of range is an error, as in eager PyTorch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true as is_known

from .._builder import Builder, Scalar, Size, Tensor, is_same
from .._table import decomposition, leaf
from .ordering import nonzero
from .reductions import along

OUT_OF_RANGE = "index out of range"
DROPPED = -1


def checked(b: Builder, index: Tensor, size: Size, wraps: bool = False, bad: int = 0) -> Tensor:
    """The check is an op of its own, since one that asserts is stored and could not be fused.

    An index out of range becomes `bad`: one that is safe to read, or `DROPPED` for a write.
    """

    def check(at: Scalar) -> Scalar:
        at = at.to(torch.int64)
        at = (at < 0).where(at + size, at) if wraps else at
        b.require(is_inside := (at >= 0) & at.compare("lt", size), OUT_OF_RANGE)
        return is_inside.where(at, bad).to(torch.int32)

    if index.span and is_known(index.span[0] >= 0) and is_known(index.span[1] < size):
        return b.convert(index, torch.int32)
    # All the caches of a model are written at one position.
    if (settings := (str(size), wraps, bad)) not in index.checked:
        index.checked[settings] = b.map(index.shape, check, index)
    return index.checked[settings]


class Selection(NamedTuple):
    """What a list of indices picks, by NumPy's rules."""

    indices: dict[int, Tensor]
    batch: Sequence[Size]
    """The shape to which the indices broadcast."""
    place: int
    """Where that stands among the dimensions that are not indexed."""
    others: list[int]


def select(
    b: Builder, out: Any, x: Tensor, given: list[Any], checks: bool = True, bad: int = 0
) -> Selection:
    indices, dim = {}, 0
    for index in given:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            count = out.fake_mode.shape_env.create_unbacked_symint()
            places = nonzero(b, index, count)
            for axis in range(index.rank):
                indices[dim + axis] = b.reshape(b.slice(places, 1, axis, 1), [count])
            dim += index.rank
            continue
        if index is not None:
            indices[dim] = checked(b, index, x.shape[dim], True, bad) if checks else index
        dim += 1
    shapes = [each.shape for each in indices.values()]
    sizes = [
        [shape[-1 - i] for shape in shapes if len(shape) > i] for i in range(max(map(len, shapes)))
    ]
    batch = [next((n for n in each if not is_same(n, 1)), 1) for each in reversed(sizes)]
    are_adjacent = max(indices) - min(indices) < len(indices)
    others = [dim for dim in range(x.rank) if dim not in indices]
    return Selection(indices, batch, min(indices) if are_adjacent else 0, others)


def _take(b: Builder, x: Tensor, selection: Selection) -> Tensor:
    indices, batch, place, others = selection
    shape = [x.shape[dim] for dim in others]
    shape[place:place] = batch
    loops = {dim: i if i < place else i + len(batch) for i, dim in enumerate(others)}

    def element(*found: Scalar) -> Scalar:
        at = dict(zip(indices, found, strict=True))
        return b.extract(x, [at[d] if d in at else b.position(loops[d]) for d in range(x.rank)])

    front = shape[: place + len(batch)]
    return b.generic(shape, element, *(b.spread(index, front) for index in indices.values()))


def one_dimension(b: Builder, x: Tensor, dim: int, index: Tensor, bad: int = 0) -> Selection:
    others = [other for other in range(x.rank) if other != dim]
    return Selection({dim: checked(b, index, x.shape[dim], bad=bad)}, index.shape, dim, others)


leaf("index")(lambda b, out, x, indices: _take(b, x, select(b, out, x, indices)))
leaf("_unsafe_index")(lambda b, out, x, indices: _take(b, x, select(b, out, x, indices, False)))
leaf("embedding")(lambda b, _out, x, index, *_: _take(b, x, one_dimension(b, x, 0, index)))


@leaf("index_select")
def _index_select(b: Builder, _out: Any, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, dim = along(b, x, dim)
    return _take(b, x, one_dimension(b, x, dim, index))


@leaf("gather")
def _gather(b: Builder, _out: Any, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    (x, dim), (index, _dim) = along(b, x, dim), along(b, index, dim)

    def element(found: Scalar) -> Scalar:
        return b.extract(x, [found if d == dim else b.position(d) for d in range(x.rank)])

    return b.map(index.shape, element, checked(b, index, x.shape[dim]))


decomposition("take")(lambda x, index: x.reshape(-1)[index.reshape(-1)])


@decomposition("masked_select")
def _masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@decomposition("masked_scatter")
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    counts = mask.reshape(-1).cumsum(0).view(x.shape)
    padded = torch.cat([source.new_zeros(1), source.reshape(-1)])
    return torch.where(mask, padded[counts], x)
