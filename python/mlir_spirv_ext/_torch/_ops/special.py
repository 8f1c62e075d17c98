"""The gamma function and its kin, and the inverses of the error function, to the accuracy of f32."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Scalar, Tensor, Unsupported
from .._table import leaf
from .elementwise import Formula, apply, rows

# The Bernoulli numbers B2, B4 and so on. Their series converge well from this far out.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66
_SHIFT = 6


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, x.like(coefficient))
    return total


def _half_turns(x: Scalar) -> Scalar:
    """An angle with the tangent of πx, and its sine but for the sign, from an exact remainder."""
    return (x - x.apply("roundeven")) * math.pi


def _log_gamma(x: Scalar) -> Scalar:
    """Stirling's series, after Γ(z + 1) = z Γ(z) has moved a small argument out."""
    z = abs(x)
    far = (is_near := z < _SHIFT).where(z + _SHIFT, z)
    terms = [each / (2 * k * (2 * k - 1)) for k, each in enumerate(_BERNOULLI, 1)]
    series = _polynomial(1 / (far * far), terms) / far + (math.log(2 * math.pi) - 1) / 2
    steps = math.prod((z + k for k in range(1, _SHIFT)), start=z)
    value = (far - 0.5) * (far.apply("log") - 1) + series - is_near.where(steps, 1).apply("log")
    value = (z.eq(1) | z.eq(2)).where(0, value)
    sine = abs(_half_turns(z).apply("sin"))
    reflected = math.log(math.pi) - z.apply("log") - sine.apply("log") - value
    return z.eq(math.inf).where(z, (x < 0).where(reflected, value))


def _digamma(x: Scalar) -> Scalar:
    z = (x < 0).where(1 - x, x)
    far = z + _SHIFT
    terms = [0, *(each / (2 * k) for k, each in enumerate(_BERNOULLI, 1))]
    value = far.apply("log") - 0.5 / far - _polynomial(1 / (far * far), terms)
    value = value - sum((1 / (z + k) for k in range(1, _SHIFT)), 1 / z)
    reflected = _half_turns(x).eq(0).where(math.nan, value - math.pi / _half_turns(x).apply("tan"))
    return (x < 0).where(reflected, value)


def _zeta(s: Scalar, q: Scalar) -> Scalar:
    """Hurwitz's function, by the Euler-Maclaurin formula."""

    def add_term(_: Scalar, total: Scalar, base: Scalar) -> tuple[Scalar, Scalar]:
        return total + base.apply("pow", -s), base + 1

    count = (-q).apply("fmax", 0).min(1 << 15).to(torch.int32) + 2 * _SHIFT
    total, far = s.function.loop(count, [s.like(0), q], add_term)
    power = far.apply("pow", -s)
    total, factor = total + power * (far / (s - 1) + 0.5), power * s / far
    for k, each in enumerate(_BERNOULLI, 1):
        total = total + factor * (each / math.factorial(2 * k))
        factor = factor * (s + (2 * k - 1)) / far * (s + 2 * k) / far
    is_pole = s.eq(1) | ((s > 1) & (q <= 0) & _half_turns(q).eq(0))
    return is_pole.where(math.inf, ((s < 1) | (far <= 0)).where(math.nan, total))


def _scaled_erfc(x: Scalar) -> Scalar:
    terms = [(-1) ** k * math.prod(range(1, 2 * k, 2)) / math.sqrt(math.pi) for k in range(6)]
    asymptote = _polynomial(0.5 / (x * x), terms) / x
    square = x * x
    near = square.apply("exp") * x.apply("erfc")
    return (x > 8).where(asymptote, (x < -9).where(near, near * (1 + x.times_plus(x, -square))))


def _inverse_erf(y: Scalar, rest: Scalar) -> Scalar:
    """The x with erf(x) = y. `rest` is 1 - |y|, which the caller may know more exactly."""
    size = abs(y)
    is_small = size < 0.5
    log = is_small.where((-y * y).apply("log1p"), (rest * (2 - rest)).apply("log"))
    # Winitzki's approximation, and three steps of Halley's method.
    middle = 2 / (math.pi * 0.147) + log / 2
    x = ((middle * middle - log / 0.147).apply("sqrt") - middle).apply("sqrt")
    x = (size < 0.1).where(size, x)
    for _ in range(3):
        miss = is_small.where(x.apply("erf") - size, rest - x.apply("erfc"))
        growth = (x * x / 2).apply("exp")
        step = miss * growth * growth * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return rest.eq(0).where(math.inf, x).apply("copysign", y)


def _in_f32(formula: Formula) -> Formula:
    def checked(x: Scalar, *others: Scalar) -> Scalar:
        if x.dtype != torch.float32:
            raise Unsupported(f"on {x.dtype}")
        return formula(x, *others)

    return checked


_FORMULAS: dict[str, Formula] = {
    "lgamma": _log_gamma,
    "digamma": _digamma,
    "special_zeta": _zeta,
    "special_erfcx erfcx": _scaled_erfc,
    "erfinv": lambda y: _inverse_erf(y, 1 - abs(y)),
    "special_ndtri": lambda p: _inverse_erf(2 * p - 1, 2 * p.min(1 - p)) * math.sqrt(2),
}
rows({names: _in_f32(formula) for names, formula in _FORMULAS.items()})


@leaf("polygamma")
def _polygamma(b: Builder, out: Any, order: int, x: Tensor) -> Tensor:
    def derivative(x: Scalar) -> Scalar:
        return _zeta(x.like(order + 1), x) * float((-1) ** (order + 1) * math.factorial(order))

    return apply(b, out, _in_f32(derivative if order else _digamma), x)
