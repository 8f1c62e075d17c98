"""What each integer op computes, and where it is defined. Values are sign-extended int64."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .formats import Array


@dataclass(frozen=True)
class Integer:
    bits: int
    dtype: type[Any]

    @property
    def min(self) -> int:
        return -(1 << (self.bits - 1))

    def wrap(self, x: Array) -> Array:
        """The low bits of `x`, sign-extended."""
        return (x.astype(np.int64) << (64 - self.bits)) >> (64 - self.bits)

    def unsigned(self, x: Array) -> Array:
        return x.astype(np.uint64) & np.uint64((1 << self.bits) - 1)


INTEGERS = {
    "i1": Integer(1, np.bool_),
    "i4": Integer(4, ml_dtypes.int4),
    "i8": Integer(8, np.int8),
    "i16": Integer(16, np.int16),
    "i32": Integer(32, np.int32),
    "i64": Integer(64, np.int64),
    "index": Integer(32, np.int32),
}


def _count(type: Integer, test: Callable[[int], Array]) -> Array:
    return np.asarray(sum(test(bit).astype(np.int64) for bit in range(type.bits)))


def _wide_product(type: Integer, a: Array, b: Array) -> tuple[Array, Array]:
    if type.bits <= 32:
        return a * b, (a * b) >> type.bits
    return a * b, ((a.astype(object) * b.astype(object)) >> 64).astype(a.dtype)


def _power(_: Integer, base: Array, exponent: Array) -> Array:
    # With a negative exponent only 1 and -1 leave a whole part, and only parity matters to them.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


def _nonzero_divisor(_: Integer, a: Array, b: Array) -> Array:
    return np.asarray(b != 0)


def _quotient_fits(type: Integer, a: Array, b: Array) -> Array:
    return np.asarray((b != 0) & ((a != type.min) | (b != -1)))


def _shift_fits(type: Integer, a: Array, b: Array) -> Array:
    return type.unsigned(b) < type.bits


class IntegerOp(NamedTuple):
    """Both functions take the type, then the operands, which are uint64 if `unsigned`."""

    arity: int
    compute: Callable[..., Any]
    unsigned: bool = False
    defined: Callable[..., Array] | None = None


INTEGER_OPS = {
    "arith.addi": IntegerOp(2, lambda _, a, b: a + b),
    "arith.subi": IntegerOp(2, lambda _, a, b: a - b),
    "arith.muli": IntegerOp(2, lambda _, a, b: a * b),
    "arith.addui_extended": IntegerOp(2, lambda t, a, b: (a + b, t.unsigned(a + b) < a), True),
    "arith.mulsi_extended": IntegerOp(2, _wide_product),
    "arith.mului_extended": IntegerOp(2, _wide_product, True),
    "arith.divui": IntegerOp(2, lambda _, a, b: a // b, True, _nonzero_divisor),
    "arith.ceildivui": IntegerOp(2, lambda _, a, b: a // b + (a % b != 0), True, _nonzero_divisor),
    "arith.remui": IntegerOp(2, lambda _, a, b: a % b, True, _nonzero_divisor),
    "arith.divsi": IntegerOp(2, lambda _, a, b: (a - np.fmod(a, b)) // b, False, _quotient_fits),
    "arith.ceildivsi": IntegerOp(2, lambda _, a, b: a // b + (a % b != 0), False, _quotient_fits),
    "arith.floordivsi": IntegerOp(2, lambda _, a, b: a // b, False, _quotient_fits),
    "arith.remsi": IntegerOp(2, lambda _, a, b: np.fmod(a, b), False, _nonzero_divisor),
    "arith.andi": IntegerOp(2, lambda _, a, b: a & b),
    "arith.ori": IntegerOp(2, lambda _, a, b: a | b),
    "arith.xori": IntegerOp(2, lambda _, a, b: a ^ b),
    "arith.shli": IntegerOp(2, lambda _, a, b: a << b, True, _shift_fits),
    "arith.shrui": IntegerOp(2, lambda _, a, b: a >> b, True, _shift_fits),
    "arith.shrsi": IntegerOp(2, lambda _, a, b: a >> (b & 63), False, _shift_fits),
    "arith.maxsi": IntegerOp(2, lambda _, a, b: np.maximum(a, b)),
    "arith.minsi": IntegerOp(2, lambda _, a, b: np.minimum(a, b)),
    "arith.maxui": IntegerOp(2, lambda _, a, b: np.maximum(a, b), True),
    "arith.minui": IntegerOp(2, lambda _, a, b: np.minimum(a, b), True),
    "math.absi": IntegerOp(1, lambda _, a: np.abs(a)),
    "math.ipowi": IntegerOp(2, _power, False, lambda _, a, b: (a != 0) | (b >= 0)),
    "math.ctlz": IntegerOp(1, lambda t, a: _count(t, lambda i: a >> i == 0), True),
    "math.cttz": IntegerOp(1, lambda t, a: _count(t, lambda i: a << (63 - i) == 0), True),
    "math.ctpop": IntegerOp(1, lambda t, a: _count(t, lambda i: (a >> i) & 1), True),
}

# The relations under which each predicate of `arith.cmpi` holds.
INTEGER_PREDICATES = {"eq": "=", "ne": "<>"} | {
    sign + name: relations
    for sign in "su"
    for name, relations in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
}
