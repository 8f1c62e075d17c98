"""Ops that make a tensor from numbers, take a number from a tensor, or only check."""

from typing import Any

import torch

from .._builder import Builder, Scalar, Size, Tensor, is_float, opmath
from .._table import leaf

_BLANK = """zeros zeros_like new_zeros zero empty empty_like empty_strided empty_permuted new_empty
new_empty_strided prims::empty_strided prims::empty_permuted _efficientzerotensor"""
leaf(_BLANK)(lambda b, out, *_: b.full(out.shape, 0, out.dtype))
leaf("ones ones_like new_ones")(lambda b, out, *_: b.full(out.shape, 1, out.dtype))


@leaf("full full_like fill prims::fill copy")
def _fill(b: Builder, out: Any, _like: Any, value: Any, *_: Any) -> Tensor:
    if isinstance(value, Tensor):
        return b.broadcast(value, out.shape)
    return b.full(out.shape, b.scalar(value, opmath(out.dtype)), out.dtype)


leaf("scalar_tensor prims::scalar_tensor")(lambda b, out, value, *_: _fill(b, out, None, value))
leaf("new_full")(lambda b, out, _x, _shape, value, *_: _fill(b, out, None, value))


def _range(b: Builder, out: Any, start: Any, step: Any) -> Tensor:
    def element(index: Scalar) -> Scalar:
        # Whole numbers are counted exactly, and rounded once.
        is_whole = all(isinstance(each, int | torch.SymInt) for each in (start, step))
        dtype = opmath(out.dtype) if is_float(out.dtype) and not is_whole else torch.int64
        value = index.to(dtype)
        if (type(start), type(step)) != (int, int) or (start, step) != (0, 1):
            value = value.times_plus(step, value.like(start))
        return value.to(out.dtype)

    result = b.tabulate(out.shape, element)
    if isinstance(step, int) and step > 0 and isinstance(start, int | torch.SymInt):
        result.span = (
            (start, start + (out.numel() - 1) * step) if out.dtype == torch.int64 else None
        )
    return result


leaf("arange.default")(lambda b, out, *_: _range(b, out, 0, 1))
leaf("arange.start")(lambda b, out, start, *_: _range(b, out, start, 1))
leaf("arange.start_step")(lambda b, out, start, _end, step, *_: _range(b, out, start, step))
leaf("prims::iota")(lambda b, out, _count, start, step, *_: _range(b, out, start, step))


def _spaced(b: Builder, out: Any, start: Any, end: Any, count: Size, base: Any = None) -> Tensor:
    """Each half counts from its own end. With a base, these are the exponents."""
    dtype = opmath(out.dtype) if out.is_floating_point() or out.is_complex() else torch.float64

    def element(*ends: Any) -> Scalar:
        first, last = (b.scalar(x, out.dtype if base is None else dtype).to(dtype) for x in ends)
        index, step = b.position(0), (last - first) / torch.sym_max(count - 1, 1)
        is_early = index < torch.sym_max(count // 2, 1)
        steps = is_early.where(index, index - (count - 1))
        value: Scalar = step.times_plus(steps, is_early.where(first, last))
        return value if base is None else value.like(base).apply("pow", value)

    return b.map(out.shape, element, start, end)


leaf("linspace")(lambda b, out, *arguments: _spaced(b, out, *arguments[:3]))
leaf("logspace")(lambda b, out, *arguments: _spaced(b, out, *arguments[:4]))


@leaf("_local_scalar_dense")
def _item(b: Builder, _out: Any, x: Tensor) -> Scalar:
    return b.extract(x, [0] * x.rank)


@leaf("_assert_async")
def _assert_tensor(b: Builder, _out: Any, x: Tensor, message: str = "an assertion failed") -> None:
    b.require(_item(b, None, x).to(torch.bool), message)


leaf("_assert_scalar")(
    lambda b, _out, test, message: b.require(b.scalar(test, torch.bool), message)
)
leaf("_assert_tensor_metadata")(lambda *_: None)
