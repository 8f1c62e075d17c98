"""Unflagged programs that drivers like to simplify. Each runs on NumPy arrays and on variables."""

from collections.abc import Callable
from typing import Any


def _two_sum(a: Any, b: Any, _: Any) -> Any:
    total = a + b
    part = total - a
    return (a - (total - part)) + (b - part)


def _split(a: Any) -> tuple[Any, Any]:
    scaled = a * 4097.0
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Any, b: Any, _: Any) -> Any:
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


def kahan_sum(total: Any, lost: Any, terms: list[Any]) -> Any:
    for term in terms:
        corrected = term - lost
        total, before = total + corrected, total
        lost = (total - before) - corrected
    return total


STRICT_PROGRAMS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "(a+b)-b": lambda a, b, c: (a + b) - b,
    "(a-b)+b": lambda a, b, c: (a - b) + b,
    "(a+b)+c": lambda a, b, c: (a + b) + c,
    "(a+1e8)-1e8": lambda a, b, c: (a + 1e8) - 1e8,
    "(a*3)*5": lambda a, b, c: (a * 3.0) * 5.0,
    "a*0": lambda a, b, c: a * 0.0,
    "a+0": lambda a, b, c: a + 0.0,
    "a-a": lambda a, b, c: a - a,
    "-(a-b)": lambda a, b, c: -(a - b),
    "a/a": lambda a, b, c: a / a,
    "a/3": lambda a, b, c: a / 3.0,
    "(a*b)/b": lambda a, b, c: (a * b) / b,
    "a!=a": lambda a, b, c: a != a,  # noqa: PLR0124
    "a<a+1": lambda a, b, c: a < a + 1.0,
    "a*b+c": lambda a, b, c: a * b + c,
    "a*a-b*b": lambda a, b, c: a * a - b * b,
    "a*c+b*c": lambda a, b, c: a * c + b * c,
    "a+(b-a)*c": lambda a, b, c: a + (b - a) * c,
    "two-sum": _two_sum,
    "two-product": _two_product,
    "Kahan sum": lambda a, b, c: kahan_sum(a, c, [b, c, b, c]),
}
