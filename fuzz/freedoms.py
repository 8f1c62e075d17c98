"""Narrows the oracle's promise to the lanes in which an op's flags leave it no choice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.integer_ops import INTEGER_OPS, INTEGERS
from conformance.oracle import DEVICE_ARITHMETIC, SEES_ZERO_SIGN, Options, Value

FAST_MATH = ("nnan", "ninf", "nsz", "arcp", "afn", "contract", "reassoc")
_APPROXIMATED = ("arith.divf", "arith.remf", "math.sqrt")


def _is_plain(x: Array) -> Array:
    """Sums and products of such numbers are exact in f32, however they are grouped."""
    return np.asarray((np.abs(x) <= 1024) & (x * 4 == np.rint(x * 4)))


@np.errstate(all="ignore")
def under_flags(
    name: str, flags: Sequence[str], operands: Sequence[Value], result: Value, options: Options
) -> Value:
    defined, any_sign = result.defined, result.any_sign
    for flag in {"nsw", "nuw"}.intersection(flags):
        integer = INTEGERS[result.type]
        *inputs, wrapped = (
            (integer.unsigned(x.data) if flag == "nuw" else x.data).astype(object)
            for x in (*operands, result)
        )
        defined = defined & (INTEGER_OPS[name].compute(integer, *inputs) == wrapped)

    given = set(FAST_MATH if "fast" in flags else flags).intersection(FAST_MATH)
    if not given:
        return replace(result, defined=defined)
    numbers = [x.data for x in (*operands, result) if x.type in FORMATS]
    exact = result.data if result.exact is None else result.exact
    if given & {"nnan", "ninf"}:
        # An overflow is an infinity on its way to NaN or to the largest number.
        defined = defined & np.isfinite([*numbers, exact]).all(0)
        if result.type in FORMATS:
            defined = defined & (np.abs(exact) <= FORMATS[result.type].max)
    if "nsz" in given:
        any_sign = any_sign | ((result.data == 0) & (result.type in FORMATS))
        if name in SEES_ZERO_SIGN:
            defined = defined & np.all([x.data != 0 for x in operands], 0)
    if given & {"contract", "reassoc"}:
        if name == "math.fma":
            product = numbers[0] * numbers[1]
            defined = defined & (FORMATS[result.type].round(product) == product)
        defined = defined & (exact == result.data) & _is_plain(np.array(numbers)).all(0)
    is_instruction = name in DEVICE_ARITHMETIC and operands[0].type == "f32"
    if "afn" in given or (is_instruction and options.denormals != "exact"):
        # The device's own instruction may flush.
        defined = defined & ~result.subnormal
    if given & {"afn", "arcp"} and (result.ulp or name in _APPROXIMATED):
        defined = np.False_
    return replace(result, defined=defined, any_sign=any_sign)
