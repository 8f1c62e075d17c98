"""Computes PyTorch's symbolic numbers, which are SymPy expressions, in the program."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .scalars import Scalar
from .types import Dtype, Size, Unsupported, is_float

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_FOLDS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": Scalar.max,
    "Min": Scalar.min,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": lambda x, y: x - x // y * y,
    "PythonMod": lambda x, y: x - x // y * y,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "And": operator.and_,
    "Or": operator.or_,
}
_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_ROUNDINGS = {
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "RoundToInt": "roundeven",
}


def is_same(first: Size, second: Size) -> bool:
    """Whether two sizes are always equal. `==` would make PyTorch assume what holds now."""
    return bool(statically_known_true(first == second))


def plain(number: Any) -> Any:
    """A symbolic number as a Python one, if it has only one value."""
    if isinstance(number, SYMBOLIC) and not (expression := number.node.expr).free_symbols:
        return number.node.pytype(expression)
    return number


def _as_fraction(expression: Any) -> tuple[Any, Any] | None:
    """A float as a ratio of integers, if f64 would round to the same whole number."""
    name, parts = type(expression).__name__, expression.args
    if name == "ToFloat" or expression.is_integer:
        return parts[0] if name == "ToFloat" else expression, 1
    if name == "IntTrueDiv":
        return parts[0], parts[1]
    if name == "Mul" and len(parts) == 2 and parts[0].is_number:
        top, bottom = float(parts[0]).as_integer_ratio()
        if bottom <= 1024 and (rest := _as_fraction(parts[1])) and rest[1] == 1:
            return top * rest[0], bottom
    return None


def compute(expression: Any, dtype: Dtype, of: Callable[[Any, Dtype], Scalar]) -> Scalar:
    """Emit the last step of an expression. `of` gives the value of any part."""
    name, parts = type(expression).__name__, expression.args
    if expression.is_Relational:
        common = torch.int64 if all(part.is_integer for part in parts) else torch.float64
        return of(parts[0], common).compare(_RELATIONS[expression.rel_op], of(parts[1], common))
    if name in _FOLDS:
        return reduce(_FOLDS[name], (of(part, dtype) for part in parts))
    if name in ("ToFloat", "Identity"):
        return of(parts[0], dtype)
    if name in ("Not", "Abs"):
        return (operator.invert if name == "Not" else abs)(of(parts[0], dtype))
    if name == "Piecewise":
        cases = [(of(value, dtype), of(test, torch.bool)) for value, test in reversed(parts)]
        return reduce(lambda rest, case: case[1].where(case[0], rest), cases[1:], cases[0][0])
    if name in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
        return math.prod([of(parts[0], dtype)] * (int(parts[1]) - 1), start=of(parts[0], dtype))
    if name in ("Pow", "FloatPow") and is_float(dtype):
        return of(parts[0], dtype).apply("pow", of(parts[1], dtype))
    if name.startswith("OpaqueUnaryFn_"):
        return of(parts[0], dtype).apply(name.removeprefix("OpaqueUnaryFn_"))
    if name in _ROUNDINGS:
        if name == "RoundToInt" or not (fraction := _as_fraction(parts[0])):
            return of(parts[0], torch.float64).apply(_ROUNDINGS[name]).to(dtype)
        top, bottom = (of(part, dtype) for part in fraction)
        if name == "TruncToInt":
            return top / bottom
        return top // bottom if name == "FloorToInt" else -(-top // bottom)
    raise Unsupported(f"with the number {expression}")
