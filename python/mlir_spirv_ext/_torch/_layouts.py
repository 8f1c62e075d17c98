"""How a tensor's elements lie in its storage. A kernel's arrays are always in row-major order."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

Shape = tuple[int, ...]


class Form(NamedTuple):
    """A tensor as a row-major array, whose dimensions are in another order or stand for many."""

    order: Shape
    """The tensor's dimensions, from the outermost in memory."""
    expanded: Shape = ()
    """Those with a stride of 0, for which the array has a size of 1."""

    def stored(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(1 if dim in self.expanded else shape[dim] for dim in self.order)

    def strides(self, shape: Sequence[Any]) -> list[Any]:
        strides, step = [0] * len(shape), 1
        for dim in reversed(self.order):
            if dim not in self.expanded:
                strides[dim] = step
                step = step * torch.sym_max(shape[dim], 1)
        return strides

    def describes(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        pairs = zip(shape, strides, self.strides(shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in pairs)

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(dim) for dim in range(len(self.order))]


def row_major(rank: int) -> Form:
    return Form(tuple(range(rank)))


def _form(sizes: Sequence[int], strides: Sequence[int], long: list[int]) -> Form:
    """A dimension along which nothing moves keeps its place, so that few forms arise."""
    moving = [dim for dim in long if strides[dim]]
    ranked = iter(sorted(moving, key=lambda dim: (strides[dim], sizes[dim]), reverse=True))
    order = tuple(next(ranked) if dim in moving else dim for dim in range(len(sizes)))
    return Form(order, tuple(dim for dim in long if not strides[dim]))


@lru_cache(4096)
def form_of(shape: Shape, strides: Shape) -> Form:
    """The form nearest to these strides, which has no gaps where they do."""
    return _form(shape, strides, [dim for dim, n in enumerate(shape) if n > 1 and 0 not in shape])


def _examples(numbers: Sequence[Any]) -> list[int]:
    """Values that symbolic numbers may have together."""
    nodes = [getattr(each, "node", None) for each in numbers]
    if all(node is None or node.hint is not None for node in nodes):
        return [int(node.hint) if node else each for node, each in zip(nodes, numbers, strict=True)]
    return [
        int(node.expr.subs(dict.fromkeys(node.expr.free_symbols, 4096))) if node else each
        for node, each in zip(nodes, numbers, strict=True)
    ]


def traced_form(traced: Any) -> Form:
    """As `form_of`, and with no assumption about symbolic sizes."""
    rank, values = traced.dim(), _examples([*traced.shape, *traced.stride()])
    long = [dim for dim, n in enumerate(traced.shape) if not isinstance(n, int) or n > 1]
    return _form(values[:rank], values[rank:], long)


def fills_storage(traced: Any) -> bool:
    """Whether each place in the storage is one element of a traced tensor."""
    numbers = traced.untyped_storage().nbytes(), *traced.shape, *traced.stride()
    (size, *values), rank = _examples(numbers), traced.dim()
    is_whole = size == math.prod(values[:rank]) * traced.itemsize
    return is_whole and Form(traced_form(traced).order).describes(values[:rank], values[rank:])


class Box(NamedTuple):
    """A tensor as a slice of its whole storage, which is taken for an array of the shape `outer`."""

    outer: Shape
    starts: Shape
    sizes: Shape


@lru_cache(4096)
def box_of(shape: Shape, strides: Shape, offset: int, count: int) -> Box | None:
    """`count` is that of the storage's elements. A diagonal, for one, is no box."""
    order = form_of(shape, strides).order
    steps = [(shape[dim], strides[dim]) for dim in order if shape[dim] > 1]
    if not steps or steps[-1][1] != 1:
        steps.append((1, 1))
    outer, starts = [], []
    for size, stride in steps:
        start, offset = divmod(offset, stride)
        if count % stride or start + size > count // stride:
            return None
        outer.append(count // stride)
        starts.append(start)
        count = stride
    return Box(tuple(outer), tuple(starts), tuple(size for size, _ in steps))
