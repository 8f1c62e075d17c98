"""Random elements, and their spelling as constants."""

from functools import cache
from random import Random

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.inputs import boundaries, moderate, nearest, random_codes
from conformance.oracle import Value

_boundaries = cache(boundaries)
_LONG = 4000
_REACHES_F32_SUBNORMALS = ("f32", "bf16")


def elements(random: Random, type: str, count: int) -> Array:
    """Some arrays hold only ordinary numbers, so that long sums do not all end as NaN."""
    seed = random.getrandbits(32)
    generator = np.random.default_rng(seed)
    small = nearest(type, generator.integers(-6, 7, count))
    ordinary = (
        moderate(type, count, seed, 3) if type in FORMATS else random_codes(type, count, seed)
    )
    kinds = [small, ordinary]
    if random.random() < (0.7 if count < _LONG else 0.1):
        kinds += [generator.choice(_boundaries(type), count), random_codes(type, count, seed + 1)]
    mixed = np.stack(kinds)[generator.integers(0, len(kinds), count), np.arange(count)]
    if type in _REACHES_F32_SUBNORMALS and random.random() < 0.25:
        # All or a few are so small that their sums, or else their products, are subnormal.
        tiny = nearest(type, FORMATS[type].decode(ordinary) * random.choice([2.0**-126, 2.0**-64]))
        mixed = np.where(generator.random(count) < random.choice([1, 1, 0.05]), tiny, mixed)
    return np.asarray(mixed)


def literal(type: str, array: Array) -> str:
    """A number, or nested lists of them. Floats are written as bits, which nothing rounds."""
    if array.ndim:
        return "[" + ", ".join(literal(type, array[i, ...]) for i in range(len(array))) + "]"
    if type in FORMATS:
        return f"0x{int(array.view(FORMATS[type].code_dtype)):X}"
    number = int(Value.from_array(type, array).data)
    return str(number) if type != "i1" else "true" if number else "false"
