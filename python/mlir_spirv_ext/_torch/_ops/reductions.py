"""Reductions and scans. Small floats are summed in f32, and rounded once."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._builder import Builder, Dtype, Scalar, Tensor, bounds, opmath
from .._table import leaf
from .elementwise import Formula


def _dims_of(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """None, like an empty list, stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(dim % x.rank for dim in listed if x.rank)


def along(b: Builder, x: Tensor, dim: int) -> tuple[Tensor, int]:
    """PyTorch lets a tensor without dimensions pass for one of one element."""
    return (x, dim % x.rank) if x.rank else (b.reshape(x, [1]), 0)


def fold(b: Builder, x: Tensor, dims: Any, dtype: Dtype, combine: Formula, start: Any) -> Tensor:
    """Reduce the elements, which are first rounded to `dtype`."""
    first = b.scalar(start, opmath(dtype))
    return b.reduce(
        _dims_of(x, dims), first, lambda total, x: combine(total, x.to(dtype).to(total.dtype)), x
    )


def _extreme(b: Builder, x: Tensor, dims: Any, is_max: bool) -> Tensor:
    combine = Scalar.max if is_max else Scalar.min
    return fold(b, x, dims, x.dtype, combine, bounds(x.dtype)[not is_max])


def _folding(names: str, combine: Formula, start: Any, dtype: Dtype = None) -> None:
    def rule(b: Builder, out: Any, x: Tensor, dims: Any = None, *_: Any) -> Tensor:
        dims = None if isinstance(dims, torch.dtype) else dims
        return fold(b, x, dims, dtype or out.dtype, combine, start)

    leaf(names)(rule)


_folding("sum prims::sum", operator.add, 0)
_folding("prod prims::prod", operator.mul, 1)
_folding("any.default any.dim", operator.or_, False, torch.bool)
_folding("all.default all.dim", operator.and_, True, torch.bool)


def _count(x: Tensor, dims: Any) -> Any:
    return math.prod(x.shape[dim] for dim in _dims_of(x, dims))


@leaf("mean")
def _mean(b: Builder, out: Any, x: Tensor, dims: Any, *_: Any) -> Tensor:
    dims = None if isinstance(dims, torch.dtype) else dims
    total = fold(b, x, dims, opmath(out.dtype), operator.add, 0)
    return b.map(total.shape, operator.truediv, total, _count(x, dims))


@leaf("var_mean.correction")
def _moments(b: Builder, outs: Any, x: Tensor, dims: Any, correction: Any, *_: Any) -> list[Tensor]:
    def add_square(total: Scalar, x: Scalar, mean: Scalar) -> Scalar:
        distance = x.to(mean.dtype) - mean
        distance = abs(distance) if distance.kind == "complex" else distance
        return total + distance * distance

    def divide(total: Scalar) -> Scalar:
        return total / (
            total.like(_count(x, dims)) - (1 if correction is None else correction)
        ).max(0)

    zero, mean = b.scalar(0, opmath(outs[0].dtype)), _mean(b, x, x, dims)
    total = b.reduce(_dims_of(x, dims), zero, add_square, x, mean)
    return [b.map(total.shape, divide, total), mean]


leaf("var.correction prims::var")(lambda b, out, *rest: _moments(b, [out], *rest)[0])


def _arg_extreme(is_max: bool, b: Builder, _out: Any, x: Tensor, dim: Any, *_: Any) -> list[Tensor]:
    """First the value, then the least index that holds it: both steps may run in parallel."""
    x, dim = (b.reshape(x, [x.count]), 0) if dim is None else along(b, x, dim)
    best, past = _extreme(b, x, dim, is_max), b.scalar(2**31 - 1, torch.int32)

    def earliest(total: Scalar, element: Scalar, best: Scalar) -> Scalar:
        element = element.to(best.dtype)
        is_best = element.eq(best) | element.is_nan()
        return total.min(is_best.where(b.position(x.rank - 1).to(torch.int32), past))

    return [best, b.reduce([dim], past, earliest, x, best)]


def _running_extreme(is_max: bool, b: Builder, _outs: Any, x: Tensor, dim: int) -> list[Tensor]:
    x, dim = along(b, x, dim)
    best = b.scan(x, dim, Scalar.max if is_max else Scalar.min)

    def place(element: Scalar, best: Scalar) -> Scalar:
        return (element.eq(best) | element.is_nan()).where(b.position(dim).to(torch.int32), 0)

    return [best, b.scan(b.map(x.shape, place, x, best), dim, Scalar.max)]


def _add_extremes(name: str, is_max: bool) -> None:
    leaf(f"a{name} prims::a{name} {name}.default")(
        lambda b, _out, x, dims=None, *_: _extreme(b, x, dims, is_max)
    )
    leaf(f"{name}.dim")(partial(_arg_extreme, is_max))
    leaf(f"arg{name}")(lambda *arguments: _arg_extreme(is_max, *arguments)[1])
    leaf(f"cum{name}")(partial(_running_extreme, is_max))


_add_extremes("max", True)
_add_extremes("min", False)


def _scan(combine: Formula, b: Builder, out: Any, x: Tensor, dim: int, *_: Any) -> Tensor:
    x, dim = along(b, x, dim)
    return b.scan(b.convert(b.convert(x, out.dtype), opmath(out.dtype)), dim, combine)


def _log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    high, low = x.max(y), x.min(y)
    is_infinite = low.eq(high) & abs(high).eq(math.inf)
    return is_infinite.where(high, high + (low - high).apply("exp").apply("log1p"))


leaf("cumsum")(partial(_scan, operator.add))
leaf("cumprod")(partial(_scan, operator.mul))
leaf("logcumsumexp _logcumsumexp")(partial(_scan, _log_add_exp))


def _softmax(b: Builder, x: Tensor, dim: int, is_safe: bool = False) -> Tensor:
    """If it `is_safe`, a row of -inf gives zeros."""
    x, dim = along(b, b.convert(x, opmath(x.dtype)), dim)
    floor = torch.finfo(x.dtype).min if is_safe else -math.inf
    peak = fold(b, x, dim, x.dtype, Scalar.max, floor)
    powers = b.map(x.shape, lambda x, peak: (x - peak).apply("exp"), x, peak)
    total = fold(b, powers, dim, x.dtype, operator.add, 0)
    # The peak of any other row adds 1.
    return b.map(x.shape, lambda x, total: x / (total.max(1) if is_safe else total), powers, total)


leaf("_softmax")(lambda b, _out, x, dim, *_: _softmax(b, x, dim))
leaf("_safe_softmax")(lambda b, out, x, dim, *_: _softmax(b, b.convert(x, out.dtype), dim, True))
