"""Runs the step of a reduction over its terms, in the order that the options give."""

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.inputs import nearest
from conformance.oracle import Op, Value, evaluate
from conformance.sums import ordered_sum

from .ir import Frame, Region

_MASKS = ("defined", "any_sign", "finite", "from_f32")


def _packed(value: Value) -> Array:
    """A record for each element, so that its promise travels with it."""
    records = np.empty(len(value.data), [("data", value.data.dtype), *((x, bool) for x in _MASKS)])
    for name in "data", *_MASKS:
        records[name] = getattr(value, name)
    return records


def _unpacked(type: str, records: Array) -> Value:
    data, defined, any_sign, finite, from_f32 = (records[x].flatten() for x in ("data", *_MASKS))
    return Value(type, data, defined, any_sign, finite, bool(from_f32.any()))


def is_sum(step: Region) -> bool:
    """A step's last op is the only one that uses the total. A format without zero has no sums."""
    is_addition = step.statements[-1].text.split()[2] in ("arith.addf", "math.fma")
    return is_addition and FORMATS[step.results[0].element].signed


def fold(
    step: Region,
    frame: Frame,
    start: Value,
    *operands: tuple[Value, Array],
    is_chain: bool = False,
) -> Value:
    """`step` takes the total, and an element of each operand.

    An operand comes with the places of its elements: a row for each term, and a column for each
    total. `is_chain` is for the ops that keep their order under any option.
    """
    types = [start.type, *(value.type for value, _ in operands)]

    def take_step(*arrays: Array) -> Array:
        (total,) = step.run(frame, list(map(_unpacked, types, arrays)), arrays[0].size)
        return _packed(total).reshape(arrays[0].shape)

    def add(*arrays: Array) -> Array:
        totals = [_unpacked(start.type, each) for each in arrays]
        (total,) = evaluate(Op("arith.addf", start.type), totals, frame.options)
        return _packed(total).reshape(arrays[0].shape)

    zero = _packed(
        Value.from_array(start.type, nearest(start.type, -np.zeros(1, start.data.dtype)))
    )[0]
    terms = [_packed(value)[places.T] for value, places in operands]
    order = frame.options.sums if is_sum(step) and not is_chain else "sequential"
    totals = ordered_sum(_packed(start), *terms, order=order, step=take_step, add=add, zero=zero)
    return _unpacked(start.type, totals)
