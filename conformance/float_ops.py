"""What each float op computes before its one rounding, and how far a result may stray."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .formats import Array, round_half_away


def odd_sum(a: Array, b: Array) -> Array:
    """`a + b` rounded to odd, which a second, narrower rounding cannot tell from the exact sum."""
    total = a + b
    part = total - a
    lost = (a - (total - part)) + (b - part)
    nudge = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total)


def _fma64(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _each(function: Callable[..., float]) -> Callable[..., Array]:
    return np.vectorize(function, otypes=[np.float64])


# A product of two float64 values does not fit one, so that type alone needs fractions.
fma64 = _each(_fma64)


def _maximum(a: Array, b: Array) -> Array:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _minimum(a: Array, b: Array) -> Array:
    return -_maximum(-a, -b)


def _ignoring_nan(choose: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, choose(a, b)))


class FloatOp(NamedTuple):
    """`ulp` is the bound of OpenCL's full profile; 0 means correctly rounded."""

    arity: int
    compute: Callable[..., Any]
    ulp: float = 0


# float64 has more than twice the digits of f32, so rounding + - * / and sqrt to it does no harm.
FLOAT_OPS = {
    "arith.negf": FloatOp(1, np.negative),
    "arith.addf": FloatOp(2, np.add),
    "arith.subf": FloatOp(2, np.subtract),
    "arith.mulf": FloatOp(2, np.multiply),
    "arith.divf": FloatOp(2, np.divide),
    "arith.remf": FloatOp(2, np.fmod),
    "arith.maximumf": FloatOp(2, _maximum),
    "arith.minimumf": FloatOp(2, _minimum),
    "arith.maxnumf": FloatOp(2, _ignoring_nan(_maximum)),
    "arith.minnumf": FloatOp(2, _ignoring_nan(_minimum)),
    "math.absf": FloatOp(1, np.abs),
    "math.copysign": FloatOp(2, np.copysign),
    "math.clampf": FloatOp(3, lambda x, low, high: _maximum(_minimum(x, high), low)),
    "math.ceil": FloatOp(1, np.ceil),
    "math.floor": FloatOp(1, np.floor),
    "math.round": FloatOp(1, round_half_away),
    "math.roundeven": FloatOp(1, np.rint),
    "math.trunc": FloatOp(1, np.trunc),
    "math.fma": FloatOp(3, lambda a, b, c: odd_sum(a * b, c)),
    "math.sqrt": FloatOp(1, np.sqrt),
    "math.rsqrt": FloatOp(1, lambda x: 1 / np.sqrt(x), 2),
    "math.cbrt": FloatOp(1, np.cbrt, 2),
    "math.exp": FloatOp(1, np.exp, 3),
    "math.exp2": FloatOp(1, np.exp2, 3),
    "math.expm1": FloatOp(1, np.expm1, 3),
    "math.log": FloatOp(1, np.log, 3),
    "math.log2": FloatOp(1, np.log2, 3),
    "math.log10": FloatOp(1, np.log10, 3),
    "math.log1p": FloatOp(1, np.log1p, 2),
    "math.powf": FloatOp(2, np.power, 16),
    "math.fpowi": FloatOp(2, np.power, 16),
    "math.sin": FloatOp(1, np.sin, 4),
    "math.cos": FloatOp(1, np.cos, 4),
    "math.sincos": FloatOp(1, lambda x: (np.sin(x), np.cos(x)), 4),
    "math.tan": FloatOp(1, np.tan, 5),
    "math.asin": FloatOp(1, np.arcsin, 4),
    "math.acos": FloatOp(1, np.arccos, 4),
    "math.atan": FloatOp(1, np.arctan, 5),
    "math.atan2": FloatOp(2, np.arctan2, 6),
    "math.sinh": FloatOp(1, np.sinh, 4),
    "math.cosh": FloatOp(1, np.cosh, 4),
    "math.tanh": FloatOp(1, np.tanh, 5),
    "math.asinh": FloatOp(1, np.arcsinh, 4),
    "math.acosh": FloatOp(1, np.arccosh, 4),
    "math.atanh": FloatOp(1, np.arctanh, 5),
    "math.erf": FloatOp(1, _each(math.erf), 16),
    "math.erfc": FloatOp(1, _each(math.erfc), 16),
}

# Each takes the values and the least normal number of their format.
CLASSIFIERS: dict[str, Callable[[Array, float], Array]] = {
    "math.isnan": lambda x, _: np.isnan(x),
    "math.isinf": lambda x, _: np.isinf(x),
    "math.isfinite": lambda x, _: np.isfinite(x),
    "math.isnormal": lambda x, least: np.isfinite(x) & (np.abs(x) >= least),
}

# The relations under which each predicate of `arith.cmpf` holds; "?" is unordered.
FLOAT_PREDICATES = {
    "false": "",
    "oeq": "=",
    "ogt": ">",
    "oge": ">=",
    "olt": "<",
    "ole": "<=",
    "one": "<>",
    "ord": "<=>",
    "ueq": "?=",
    "ugt": "?>",
    "uge": "?>=",
    "ult": "?<",
    "ule": "?<=",
    "une": "?<>",
    "uno": "?",
    "true": "?<=>",
}


def _unordered(a: Array, b: Array) -> Array:
    return np.asarray(np.isnan(a) | np.isnan(b))


def relate(relations: str, a: Array, b: Array) -> Array:
    """Where `a` stands to `b` in one of `relations`."""
    tests: dict[str, Callable[[Array, Array], Array]]
    tests = {"<": np.less, "=": np.equal, ">": np.greater, "?": _unordered}
    holds = np.zeros(a.shape, bool)
    for relation in relations:
        holds |= tests[relation](a, b)
    return holds
