"""Evaluates arith and math ops on NumPy arrays, sharing no code with the compiler.

x = Value.from_array("f32", array)
(y,) = evaluate(Op("arith.truncf", "f8E4M3FN", rounding="upward"), [x])
assert not y.wrong(kernel(array)).any()
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from .float_ops import CLASSIFIERS, FLOAT_OPS, FLOAT_PREDICATES, fma64, odd_sum, relate
from .formats import FORMATS, Array, Rounding
from .integer_ops import INTEGER_OPS, INTEGER_PREDICATES, INTEGERS
from .sums import Order

Mask = Array | np.bool_

# A function of a small float is off by less than one ULP.
_UNDER_ONE_ULP = 1 - 2.0**-30
# On f32 these are the device's instructions, where a flag or `denormals="flush"` lets them flush.
DEVICE_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "arith.cmpf", "math.fma")
# These pass an infinity on, even under `overflow="saturate"`.
_ROUNDS_NOTHING = (
    "arith.maximumf",
    "arith.maxnumf",
    "arith.minimumf",
    "arith.minnumf",
    "arith.negf",
    "math.absf",
    "math.clampf",
    "math.copysign",
)
SEES_ZERO_SIGN = (
    "arith.bitcast",
    "arith.divf",
    "math.atan2",
    "math.copysign",
    "math.fpowi",
    "math.powf",
    "math.rsqrt",
)


@dataclass(frozen=True)
class Op:
    """One op. `type` is that of its first result; `saturate` is `spirv_ext.saturate`."""

    name: str
    type: str
    predicate: str = ""
    rounding: Rounding | None = None
    saturate: bool = False


@dataclass(frozen=True)
class Options:
    """The options of `compile` that bear on values."""

    overflow: Literal["ieee", "saturate"] = "ieee"
    denormals: Literal["preserve", "flush", "exact"] = "preserve"
    sums: Order = "tree"


@dataclass(frozen=True, eq=False)
class Value:
    """An array of one MLIR type, with what is promised of each element.

    Attributes:
        data: float64, or sign-extended int64 (so a true i1 is -1).
        defined: False where the result is poison, undefined, or may depend on flushing.
        any_sign: Where either sign is right.
        finite: False where f32 arithmetic met NaN, inf or -0, which `vulkan1.1` need not keep.
        from_f32: Whether f32 arithmetic led here, so that on `vulkan1.1` a zero has either sign.
        subnormal: Where an operand or the result of the last op is subnormal.
        exact: The result before rounding.
        ulp: How far from `exact` a result may lie; 0 asks for `data` itself.
    """

    type: str
    data: Array
    defined: Mask = np.True_
    any_sign: Mask = np.False_
    finite: Mask = np.True_
    from_f32: bool = False
    subnormal: Mask = np.False_
    exact: Array | None = None
    ulp: float = 0

    @staticmethod
    def from_array(type: str, array: Array) -> "Value":
        if type in FORMATS:
            return Value(type, FORMATS[type].decode(array))
        return Value(type, INTEGERS[type].wrap(array))

    @np.errstate(all="ignore")
    def to_array(self) -> Array:
        return self.data.astype(dtype_of(self.type))

    def promised(self, target: str | None = None) -> Array:
        """The elements that a kernel for `target` must get right."""
        promised = self.defined & self.finite if target == "vulkan1.1" else self.defined
        return np.broadcast_to(promised, self.data.shape)

    @np.errstate(all="ignore")
    def errors(self, array: Array) -> Array:
        """The distance of `array` from the exact result in ULP; inf for a wrong special value."""
        format = FORMATS[self.type]
        got = format.decode(array)
        exact = self.data if self.exact is None else self.exact
        # Overflow counts as the step after the greatest number.
        step = format.spacing(np.array(format.max))
        overflowed = np.isinf(got) if format.specials == "ieee" else np.isnan(got)
        sign = got if format.specials == "ieee" else exact
        distance = np.where(overflowed, (np.copysign(format.max, sign) - exact), got - exact)
        distance += np.where(overflowed, np.copysign(step, sign), 0)
        errors = np.abs(distance) / np.minimum(format.spacing(exact), step)
        same = _same_floats(got, self.data)
        ordinary = (np.abs(exact) <= format.max) & (exact != 0) & np.isfinite(self.data)
        if not format.signed:
            ordinary &= exact >= format.least_normal
        errors[same & ~ordinary] = 0
        must_match = ~np.isfinite(exact) | (exact == 0) | ((got == 0) & (self.data == 0))
        errors[np.isnan(errors) | (must_match & ~same)] = np.inf
        return np.asarray(errors)

    def wrong(self, array: Array, target: str | None = None) -> Array:
        """Where `array`, a kernel's result, breaks the promise."""
        if array.dtype != dtype_of(self.type) or array.shape != self.data.shape:
            raise ValueError(
                f"expected {self.type} of shape {self.data.shape}, "
                f"got {array.dtype} of shape {array.shape}"
            )
        got = Value.from_array(self.type, array).data
        if self.type in INTEGERS:
            return np.asarray((got != self.data) & self.promised(target))
        wrong = ~_same_floats(got, self.data) & self.promised(target)
        if wrong.any():
            wrong &= ~(self.any_sign & (np.abs(got) == np.abs(self.data)))
            if target == "vulkan1.1" and self.from_f32:
                wrong &= (got != 0) | (self.data != 0)
            if self.ulp:
                wrong &= self.errors(array) > self.ulp
        return np.asarray(wrong)


def dtype_of(type: str) -> np.dtype[np.generic]:
    """The dtype of the arrays that hold an MLIR type."""
    return np.dtype(FORMATS[type].dtype if type in FORMATS else INTEGERS[type].dtype)


def bits_of(type: str) -> int:
    return FORMATS[type].bits if type in FORMATS else INTEGERS[type].bits


@np.errstate(all="ignore")
def evaluate(op: Op, operands: Sequence[Value], options: Options | None = None) -> list[Value]:
    """The results of `op` on one-dimensional operands of one length."""
    results = _evaluate(op, operands, options or Options())
    defined: Mask
    if op.name == "arith.select":
        condition, yes, no = operands
        defined = condition.defined & np.where(condition.data, _settled(yes), _settled(no))
    else:
        defined = _all([_settled(operand) for operand in operands])
    finite = _all([operand.finite for operand in operands])
    if op.name in SEES_ZERO_SIGN:
        finite = finite & _all([x.data != 0 for x in operands if x.from_f32])
    from_f32 = any(operand.from_f32 for operand in operands)
    return [
        replace(
            result,
            defined=result.defined & defined,
            finite=result.finite & finite,
            from_f32=result.from_f32 or from_f32,
        )
        for result in results
    ]


def _evaluate(op: Op, operands: Sequence[Value], options: Options) -> list[Value]:
    if op.name in INTEGER_OPS:
        return _integer_op(op, operands)
    if op.name in FLOAT_OPS or op.name in CLASSIFIERS or op.name == "arith.cmpf":
        return [
            _limit_promise(op, operands, result, options)
            for result in _float_op(op, operands, options)
        ]
    if op.name == "arith.cmpi":
        a, b = (x.data for x in operands)
        if op.predicate.startswith("u"):
            a, b = map(INTEGERS[operands[0].type].unsigned, (a, b))
        return [Value.from_array("i1", relate(INTEGER_PREDICATES[op.predicate], a, b))]
    if op.name == "arith.select":
        condition, yes, no = operands
        return [Value(op.type, np.where(condition.data, yes.data, no.data))]
    all_saturate = options.overflow == "saturate"
    saturate = op.saturate or all_saturate
    if op.name == "spirv_ext.stochastic_truncf":
        real, bits = operands[0].data, INTEGERS["i32"].unsigned(operands[1].data)
        spacing = FORMATS[op.type].spacing(real)
        fraction, steps = np.modf(np.abs(real) / spacing)
        steps += np.floor(fraction * 2.0**32) + bits >= 2.0**32
        # Without a sign, a negative number is NaN, however near to 0.
        chosen = np.where((real < 0) & ~np.bool_(FORMATS[op.type].signed), real, steps * spacing)
        return [_rounded(op.type, np.copysign(chosen, real), None, saturate)]
    if op.name in ("arith.scaling_extf", "arith.scaling_truncf"):
        x, scale = operands
        power = FORMATS["f8E8M0FNU"].round(scale.data, "toward_zero", all_saturate)
        widens = op.name == "arith.scaling_extf"
        format = FORMATS[op.type if widens else x.type]
        a, b = (format.round(y, saturate=all_saturate) for y in (x.data, power))
        if widens:
            return [_rounded(op.type, a * b, saturate=saturate)]
        quotient = format.round(a / b, saturate=all_saturate)
        return [_rounded(op.type, quotient, op.rounding, saturate)]
    return [_cast(op, operands[0], saturate)]


def _cast(op: Op, x: Value, saturate: bool) -> Value:
    match op.name.removeprefix("arith."):
        case "extf" | "truncf":
            return _rounded(op.type, x.data, op.rounding, saturate)
        case "sitofp" | "uitofp" as name:
            whole = x.data if name == "sitofp" else INTEGERS[x.type].unsigned(x.data)
            high, low = (whole >> 32) * 2.0**32, (whole & 0xFFFFFFFF).astype(np.float64)
            exact = high + low if op.type == "f64" else odd_sum(high, low)
            return _rounded(op.type, exact, saturate=saturate)
        case "fptosi" | "fptoui" as name:
            integer, whole = INTEGERS[op.type], np.trunc(x.data)
            least = float(integer.min if name == "fptosi" else 0)
            fits = (whole >= least) & (whole < least + 2.0**integer.bits)
            whole = np.where(fits, whole, 0).astype(np.int64 if name == "fptosi" else np.uint64)
            return Value(op.type, integer.wrap(whole), fits)
        case "extsi" | "trunci" | "index_cast":
            return Value.from_array(op.type, x.data)
        case "extui" | "index_castui":
            return Value.from_array(op.type, INTEGERS[x.type].unsigned(x.data))
        case "bitcast":
            unsigned = f"u{dtype_of(x.type).itemsize}"
            codes = x.to_array().view(unsigned) & ((1 << bits_of(x.type)) - 1)
            result = Value.from_array(op.type, codes.view(dtype_of(op.type)))
            return replace(result, defined=~np.isnan(x.data))
    raise ValueError(f"the oracle does not know {op.name}")


def _integer_op(op: Op, operands: Sequence[Value]) -> list[Value]:
    rule, integer = INTEGER_OPS[op.name], INTEGERS[op.type]
    data = [integer.unsigned(x.data) if rule.unsigned else x.data for x in operands]
    defined = rule.defined(integer, *data) if rule.defined else np.True_
    results = rule.compute(integer, *data)
    return [
        replace(Value.from_array("i1" if x.dtype == bool else op.type, x), defined=defined)
        for x in (results if isinstance(results, tuple) else [results])
    ]


def _float_op(op: Op, operands: Sequence[Value], options: Options) -> list[Value]:
    format = FORMATS[operands[0].type]
    data = [x.data.astype(np.float64, copy=False) for x in operands]
    if op.name == "arith.cmpf":
        return [Value.from_array("i1", relate(FLOAT_PREDICATES[op.predicate], *data))]
    if op.name in CLASSIFIERS:
        return [Value.from_array("i1", CLASSIFIERS[op.name](data[0], format.least_normal))]

    rule = FLOAT_OPS[op.name]
    if rule.ulp and format.bits == 64:
        # The C library's own float64 functions can miss by more than the bounds.
        data = [x.astype(np.longdouble) for x in data]
    exact = (fma64 if (op.name, op.type) == ("math.fma", "f64") else rule.compute)(*data)
    ulp = _UNDER_ONE_ULP if rule.ulp and format.bits <= 16 else rule.ulp
    saturate = options.overflow == "saturate" and op.name not in _ROUNDS_NOTHING
    results = [
        replace(_rounded(op.type, x.astype(np.float64, copy=False), None, saturate), ulp=ulp)
        for x in (exact if isinstance(exact, tuple) else [exact])
    ]
    if op.name in ("arith.maxnumf", "arith.minnumf"):
        return [replace(results[0], any_sign=(data[0] == 0) & (data[1] == 0))]
    if op.name == "math.copysign":
        # The sign of a NaN is free.
        free = np.isnan(data[1])
        return [replace(results[0], any_sign=free, defined=~free | format.signed)]
    if op.name == "math.clampf":
        return [replace(results[0], defined=~(data[1] > data[2]))]
    return results


def _limit_promise(op: Op, operands: Sequence[Value], result: Value, options: Options) -> Value:
    """Mark where the result of float arithmetic is left to the device."""
    format = FORMATS[operands[0].type]
    numbers = [x.data for x in operands if x.type in FORMATS]
    if result.exact is not None:
        numbers.append(result.exact)
    least = FORMATS["f64" if format.bits == 64 else "f32"].least_normal
    subnormal = ~_all([(x == 0) | ~(np.abs(x) < least) for x in numbers])
    if result.type == "f64":
        # There `exact` is already rounded, perhaps up from a subnormal.
        subnormal = subnormal | (np.abs(result.data) == least)
    is_left_to_device = op.name in DEVICE_ARITHMETIC and options.denormals == "flush"
    may_flush = {32: is_left_to_device, 64: True}.get(format.bits, options.denormals == "flush")
    if may_flush:
        result = replace(result, defined=result.defined & ~subnormal)
    if format.bits == 32:
        finite = _all([np.isfinite(x.data) for x in (*operands, result)])
        if op.name in SEES_ZERO_SIGN:
            finite = finite & _all([(x.data != 0) | ~np.signbit(x.data) for x in operands])
        result = replace(result, finite=finite, from_f32=True)
    return replace(result, subnormal=subnormal)


def _rounded(
    type: str, exact: Array, rounding: Rounding | None = None, saturate: bool = False
) -> Value:
    data = FORMATS[type].round(exact, rounding or "to_nearest_even", saturate)
    return Value(type, data, exact=exact)


def _settled(x: Value) -> Mask:
    """Where `x` has one right value, from which a later op's result follows."""
    return np.False_ if x.ulp else x.defined & ~x.any_sign


def _same_floats(a: Array, b: Array) -> Array:
    return np.asarray((a.view(np.int64) == b.view(np.int64)) | (np.isnan(a) & np.isnan(b)))


def _all(masks: Sequence[Mask]) -> Mask:
    return reduce(np.logical_and, masks) if masks else np.True_
