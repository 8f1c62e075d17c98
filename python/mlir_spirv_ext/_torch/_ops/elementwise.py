"""Elementwise ops, with PyTorch's promotion of types."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from .._builder import Builder, Dtype, Scalar, Tensor, is_float, opmath
from .._table import leaf

Formula = Callable[..., Scalar]


def common_dtype(*operands: Any) -> Dtype:
    def stand_in(x: Any) -> Any:
        if isinstance(x, Tensor):
            return torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="meta")
        return x

    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*map(stand_in, operands), type_promotion_kind=kind)[1]


def apply(
    b: Builder,
    out: Any,
    formula: Formula,
    *operands: Any,
    dtype: Dtype = None,
    scales: bool = False,
) -> Tensor:
    """Round the operands to `dtype`, by default the result's, and compute in at least f32.

    If the op `scales`, as a product does, a single number as its last operand is not so rounded.
    """
    dtype = dtype or out.dtype
    last = operands[-1]
    keeps_last = scales and (not isinstance(last, Tensor) or last.rank == 0)
    steps = [*[dtype] * (len(operands) - 1), opmath(dtype) if keeps_last else dtype]

    def body(*elements: Any) -> Scalar:
        given = (
            b.scalar(x, step).to(opmath(dtype)) for x, step in zip(elements, steps, strict=True)
        )
        return formula(*given).to(out.dtype)

    return b.map(out.shape, body, *operands)


def rows(table: dict[str, Formula], promote: Callable[..., Dtype] = lambda *_: None) -> None:
    """Add ops of `aten` and `prims` whose arguments are just the operands of a formula."""

    def rule(formula: Formula, b: Builder, out: Any, *operands: Any) -> Tensor:
        return apply(b, out, formula, *operands, dtype=promote(*operands))

    for names, formula in table.items():
        leaf(" ".join(f"{name} prims::{name}" for name in names.split()))(partial(rule, formula))


def _function(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


def _rounding(name: str) -> Formula:
    return lambda x: x.apply(name) if x.kind == "float" else x


def _sign(x: Scalar) -> Scalar:
    if x.kind == "complex":
        return x.eq(0).where(x, x / abs(x))
    return x if x.kind == "bool" else (x > 0).where(1, (x < 0).where(x.like(-1), 0))


def _shift(x: Scalar, count: Scalar, is_left: bool) -> Scalar:
    width: int = 8 * x.dtype.itemsize
    fits = (count >= 0) & (count < width)
    count = fits.where(count, width - 1)
    if is_left or x.kind == "unsigned":
        return fits.where(x << count if is_left else x >> count, 0)
    return x >> count


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    large, small = abs(x).max(abs(y)), abs(x).min(abs(y))
    ratio = small / large
    length = large.eq(0).where(large, large * ratio.times_plus(ratio, x.like(1)).apply("sqrt"))
    return (abs(x).eq(math.inf) | abs(y).eq(math.inf)).where(math.inf, length)


def _gcd(x: Scalar, y: Scalar) -> Scalar:
    def step(_: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        return y.eq(0).where(x, y), x % y.eq(0).where(1, y)

    # Euclid's algorithm takes at most 1.45 steps for each bit.
    return x.function.loop(12 * x.dtype.itemsize, [abs(x), abs(y)], step)[0]


def _conjugate(x: Scalar) -> Scalar:
    return x.part("re").with_imaginary(-x.part("im")) if x.kind == "complex" else x


def _angle(x: Scalar) -> Scalar:
    if x.kind == "complex":
        return x.part("im").apply("atan2", x.part("re"))
    x = x if x.kind == "float" else x.to(torch.float32)
    return x.is_nan().where(x, (x < 0).where(math.pi, x.like(0)))


_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp exp2 expm1
fmax fmin log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"""
rows({name: _function(name) for name in _FUNCTIONS.split()})
rows({name: _rounding(name) for name in ("ceil", "floor", "trunc")})
rows(
    {
        "round": _rounding("roundeven"),
        "neg _neg_view": operator.neg,
        "reciprocal": lambda x: 1 / x,
        "sign sgn": _sign,
        "maximum clamp_min": Scalar.max,
        "minimum clamp_max": Scalar.min,
        "relu": lambda x: (x < 0).where(0, x),
        "sigmoid": lambda x: 1 / (1 + (-x).apply("exp")),
        "silu": lambda x: x / (1 + (-x).apply("exp")),
        "hypot": _hypot,
        "gcd": _gcd,
        "bitwise_not": operator.invert,
        "bitwise_and __and__": operator.and_,
        "bitwise_or __or__": operator.or_,
        "bitwise_xor __xor__": operator.xor,
        "bitwise_left_shift __lshift__": partial(_shift, is_left=True),
        "bitwise_right_shift __rshift__": partial(_shift, is_left=False),
        "_conj conj_physical _conj_physical": _conjugate,
    }
)
rows(
    {
        **{
            name: partial(lambda p, x, y: x.compare(p, y), name)
            for name in ("eq", "ne", "lt", "le", "gt", "ge")
        },
        "abs": abs,
        "angle": _angle,
        "isnan": Scalar.is_nan,
        "signbit": lambda x: (x.bitcast() if x.kind == "float" else x) < 0,
        "complex": Scalar.with_imaginary,
        "polar": lambda size, angle: (size * angle.apply("cos")).with_imaginary(
            size * angle.apply("sin")
        ),
    },
    common_dtype,
)
rows(
    {
        "logical_not": operator.invert,
        "logical_and": operator.and_,
        "logical_or": operator.or_,
        "logical_xor": operator.xor,
    },
    lambda *_: torch.bool,
)


def _add(sign: int, b: Builder, out: Any, x: Any, y: Any, alpha: Any = 1) -> Tensor:
    if isinstance(alpha, int | float) and alpha == 1:
        result = apply(b, out, operator.add if sign > 0 else operator.sub, x, y)
        if isinstance(x, Tensor) and x.span and isinstance(y, int | torch.SymInt):
            result.span = x.span[0] + sign * y, x.span[1] + sign * y
        return result
    return apply(b, out, lambda x, y, a: y.times_plus(a if sign > 0 else -a, x), x, y, alpha)


leaf("add prims::add")(partial(_add, 1))
leaf("sub prims::sub")(partial(_add, -1))
leaf("rsub")(lambda b, out, x, y, alpha: _add(-1, b, out, y, x, alpha))
leaf("mul prims::mul")(lambda b, out, x, y: apply(b, out, operator.mul, x, y, scales=True))


def _lerp(x: Scalar, y: Scalar, weight: Scalar) -> Scalar:
    """It counts from the nearer end, and so is exact at both."""
    return (abs(weight) < 0.5).where(x + weight * (y - x), y - (1 - weight) * (y - x))


def _weighted(names: str, formula: Formula) -> None:
    leaf(names)(lambda b, out, *operands: apply(b, out, formula, *operands, scales=True))


# An optimiser's numbers change at every step, and only a leaf can take them at run time.
_weighted("lerp", _lerp)
_weighted("addcmul", lambda x, y, z, weight: x + weight * y * z)
_weighted("addcdiv", lambda x, y, z, weight: x + weight * y / z)
leaf("prims::fma")(lambda b, out, *operands: apply(b, out, Scalar.times_plus, *operands))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = x % y
    return (rest.ne(0) & (rest < 0).ne(y < 0)).where(rest + y, rest)


def _floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """As in Python: the exact quotient is rounded down, which `floor(x / y)` would not do."""
    if x.kind != "float":
        return x // y
    rest = x % y
    near = (x - rest) / y - (rest.ne(0) & (rest < 0).ne(y < 0))
    whole = near.apply("floor")
    whole = near.eq(0).where(x.like(0).apply("copysign", x / y), whole + (near - whole > 0.5))
    return y.eq(0).where(x / y, whole)


def _divide(formula: Formula, scales: bool, b: Builder, out: Any, x: Any, y: Any) -> Tensor:
    def checked(x: Scalar, divisor: Scalar) -> Scalar:
        if x.kind in ("float", "complex") or (isinstance(y, int) and 0 < y < 128):
            return formula(x, divisor)
        b.require(divisor.ne(0), "ZeroDivisionError")
        return formula(x, divisor.eq(0).where(1, divisor))

    return apply(b, out, checked, x, y, scales=scales)


leaf("fmod prims::fmod")(partial(_divide, operator.mod, False))
leaf("remainder prims::remainder")(partial(_divide, _remainder, False))
leaf("floor_divide")(partial(_divide, _floor_divide, True))


@leaf("div prims::div")
def _div(b: Builder, out: Any, x: Any, y: Any, rounding: str | None = None) -> Tensor:
    def truncated(x: Scalar, divisor: Scalar) -> Scalar:
        quotient = x / divisor
        # Eager PyTorch rounds the quotient of two small floats before it drops the fraction.
        is_narrow = is_float(out.dtype) and isinstance(y, Tensor) and y.rank > 0
        return _rounding("trunc")(quotient.to(out.dtype).to(x.dtype) if is_narrow else quotient)

    formulas: dict[Any, Formula] = {"floor": _floor_divide, "trunc": truncated}
    return _divide(formulas.get(rounding, operator.truediv), True, b, out, x, y)


POWERS: dict[float, Formula] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    0.5: _function("sqrt"),
    -0.5: _function("rsqrt"),
}


def _power(x: Scalar, y: Scalar) -> Scalar:
    if x.kind in ("float", "complex"):
        return x.apply("pow", y)
    x, y = (each.to(torch.int64 if x.dtype.itemsize == 8 else torch.int32) for each in (x, y))
    return (y < 0).where(abs(x).eq(1).where((y & 1).eq(1).where(x, 1), 0), x.apply("pow", y.max(0)))


@leaf("pow prims::pow")
def _pow(b: Builder, out: Any, x: Any, y: Any) -> Tensor:
    if isinstance(y, int | float) and y in POWERS:
        return apply(b, out, POWERS[y], x)
    return apply(b, out, _power, x, y)


@leaf("round.decimals")
def _round_decimals(b: Builder, out: Any, x: Tensor, decimals: int) -> Tensor:
    def rounded(x: Scalar) -> Scalar:
        scale = 10.0 ** abs(decimals)
        whole = (x / scale if decimals < 0 else x * scale).apply("roundeven")
        return whole * scale if decimals < 0 else whole / scale

    return apply(b, out, rounded, x)


@leaf("clamp")
def _clamp(b: Builder, out: Any, x: Tensor, low: Any, high: Any) -> Tensor:
    if low is None or high is None:
        return apply(b, out, *((Scalar.min, x, high) if low is None else (Scalar.max, x, low)))
    return apply(b, out, lambda x, low, high: x.max(low).min(high), x, low, high)


@leaf("where.self prims::where")
def _where(b: Builder, out: Any, *operands: Any) -> Tensor:
    def choose(test: Scalar, x: Any, y: Any) -> Scalar:
        return test.to(torch.bool).where(b.scalar(x, out.dtype), y)

    return b.map(out.shape, choose, *operands)


leaf("masked_fill")(lambda b, out, x, mask, value: _where(b, out, mask, value, x))


@leaf("nextafter prims::nextafter")
def _next_after(b: Builder, out: Any, *operands: Tensor) -> Tensor:
    def step(x: Scalar, toward: Scalar) -> Scalar:
        x, toward = x.to(out.dtype), toward.to(out.dtype)
        bits, least = x.bitcast(), toward.bitcast().like(1).bitcast(out.dtype)
        moved = (x < toward).eq(x > 0).where(bits + 1, bits - 1).bitcast(out.dtype)
        moved = x.eq(0).where(least.apply("copysign", toward), moved)
        return (x.is_nan() | toward.is_nan()).where(math.nan, x.eq(toward).where(toward, moved))

    return b.map(out.shape, step, *operands)


@leaf("frexp prims::frexp")
def _frexp(b: Builder, outs: Any, x: Tensor) -> list[Tensor]:
    def split(x: Scalar) -> tuple[Scalar, Scalar]:
        info = torch.finfo(x.dtype)
        digits, half = -round(math.log2(info.eps)), -round(math.log2(info.tiny))
        is_tiny, is_plain = abs(x) < info.tiny, x.ne(0) & (abs(x) < math.inf)
        bits = is_tiny.where(x * 2.0**digits, x).bitcast()
        excess = (bits >> digits & 2 * half + 3) - half
        mantissa = (bits - (excess << digits)).bitcast(x.dtype)
        return is_plain.where(mantissa, x), is_plain.where(
            is_tiny.where(excess - digits, excess), 0
        )

    formulas: list[Formula] = [lambda x: split(x)[0], lambda x: split(x)[1]]
    return [apply(b, out, f, x, dtype=x.dtype) for out, f in zip(outs, formulas, strict=True)]
