"""Moves the oracle's values between lanes, together with what is promised of each."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array
from conformance.oracle import Value


def take(values: Sequence[Value], picks: Array) -> Value:
    """The elements at `picks` among those of all `values`, laid end to end."""

    def picked(arrays: Sequence[Array | np.bool_]) -> Array:
        whole = [np.broadcast_to(a, x.data.shape) for a, x in zip(arrays, values, strict=True)]
        return np.asarray(np.concatenate(whole)[picks.ravel()])

    return Value(
        values[0].type,
        picked([x.data for x in values]),
        defined=picked([x.defined for x in values]),
        any_sign=picked([x.any_sign for x in values]),
        finite=picked([x.finite for x in values]),
        from_f32=any(x.from_f32 for x in values),
    )


def choose(options: Sequence[Value], choice: Array, decider: Value) -> Value:
    """For each lane the option that `choice` numbers, which followed from `decider`."""
    size = len(options[0].data)
    own = np.arange(size)
    picks = choice[own * len(choice) // max(size, 1)] * size + own
    return depending_on(take(options, picks), decider)


def depending_on(value: Value, decider: Value) -> Value:
    """`value`, promised only in the lanes where the scalar `decider` is."""
    size = len(value.data)
    spread = take([decider], np.arange(size) * len(decider.data) // max(size, 1))
    return Value(
        value.type,
        value.data,
        defined=value.defined & spread.defined,
        any_sign=value.any_sign,
        finite=value.finite & spread.finite,
        from_f32=value.from_f32,
    )


def depending_on_all(value: Value, deciders: Sequence[Value]) -> Value:
    """`value`, promised only if every element of `deciders` is."""
    for x in deciders:
        whole = Value(x.type, np.zeros(1), defined=np.all(x.defined), finite=np.all(x.finite))
        value = depending_on(value, whole)
    return value
