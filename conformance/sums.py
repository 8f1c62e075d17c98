"""The two orders of a float sum, on NumPy arrays. The tests, the fuzzer and the benchmarks use it.

"tree": each block of 32 consecutive terms is added in order. The blocks' sums are added in order in
groups of 128, those sums again, and so on until one is left. The initial value begins the first
block, and -0 the others. "sequential": one chain, from the initial value.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from .float_ops import FLOAT_OPS, fma64
from .formats import FORMATS, Array

Order = Literal["tree", "sequential"]
Step = Callable[..., Array]

BLOCK = 32
GROUP = 128


def _chains(start: Any, zero: Array, operands: Sequence[Array], length: int, step: Step) -> Array:
    """The sum of each run of `length` terms. The runs take their steps side by side."""
    *shape, count = operands[0].shape
    totals = np.full((*shape, max(1, -(-count // length))), zero)
    totals[..., 0] = start
    for position in range(min(length, count)):
        terms = [operand[..., position::length] for operand in operands]
        unfinished = totals[..., : terms[0].shape[-1]]
        unfinished[...] = step(unfinished, *terms)
    return totals


@np.errstate(all="ignore")
def ordered_sum(
    start: Array,
    *operands: Array,
    order: Order = "tree",
    step: Step = np.add,
    add: Step = np.add,
    zero: Array | None = None,
) -> Array:
    """Sum along the last axis of `operands`, in the dtype of `start`.

    Args:
        step: Takes totals and an element of each operand, and gives the next totals.
        add: Adds two totals.
        zero: Stands for -0, where `start` is not an array of plain numbers.
    """
    operands = tuple(np.broadcast_arrays(*operands))
    zero = -np.zeros((), start.dtype) if zero is None else zero
    length = BLOCK if order == "tree" else max(1, operands[0].shape[-1])
    totals = _chains(start, zero, operands, length, step)
    while totals.shape[-1] > 1:
        totals = _chains(zero, zero, [totals], GROUP, add)
    return totals[..., 0]


def running_sums(x: Array, axis: int) -> Array:
    """Element i is the tree's sum of the terms up to i.

    Each node of the tree adds the chain of its elder siblings to all its own running sums.
    """
    sums = np.moveaxis(x, axis, 0).copy()
    for first in range(0, len(sums), BLOCK):
        sums[first : first + BLOCK] = np.add.accumulate(sums[first : first + BLOCK], dtype=x.dtype)
    size = BLOCK
    while size < len(sums):
        for first in range(size, len(sums), size):
            if first % (GROUP * size):
                sums[first : first + size] += sums[first - 1]
        size *= GROUP
    return np.moveaxis(sums, 0, axis)


def add_product(total: Array, a: Array, b: Array) -> Array:
    """A step that rounds the product, and then the sum."""
    return np.asarray(total + a.astype(total.dtype) * b.astype(total.dtype))


def fuse_product(total: Array, a: Array, b: Array) -> Array:
    """A step that rounds once, as `math.fma` does."""
    format = next(each for each in FORMATS.values() if each.dtype == total.dtype)
    compute = fma64 if format.bits == 64 else FLOAT_OPS["math.fma"].compute
    return format.round(compute(*(x.astype(np.float64) for x in (a, b, total)))).astype(total.dtype)


def ordered_product(
    a: Array, b: Array, start: Array, order: Order = "tree", step: Step = add_product
) -> Array:
    """`start + a @ b`, for matrices or batches of them."""
    columns = np.swapaxes(b, -1, -2)
    return ordered_sum(start, a[..., None, :], columns[..., None, :, :], order=order, step=step)
