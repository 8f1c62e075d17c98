"""Seeded inputs that reach the places where float and integer code goes wrong."""

from collections.abc import Sequence

import numpy as np

from .formats import FORMATS, Array
from .integer_ops import INTEGERS
from .oracle import Value, bits_of, dtype_of

MILLION = 1_000_000
SAMPLE = 1 << 16


def random(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed)


def nearest(type: str, numbers: Array) -> Array:
    """The elements of `type` nearest to `numbers`, which wrap if it is an integer type."""
    if type in INTEGERS:
        return Value.from_array(type, numbers).to_array()
    return Value(type, FORMATS[type].round(np.asarray(numbers, np.float64))).to_array()


def from_codes(type: str, codes: Array) -> Array:
    dtype = dtype_of(type)
    codes = codes.astype(np.uint64) & np.uint64((1 << bits_of(type)) - 1)
    return codes.astype(f"u{dtype.itemsize}").view(dtype)


def all_codes(type: str) -> Array:
    return from_codes(type, np.arange(1 << bits_of(type)))


def random_codes(type: str, count: int, seed: int = 0) -> Array:
    return from_codes(type, random(seed).integers(0, 1 << 64, count, np.uint64))


def with_neighbours(type: str, array: Array) -> Array:
    """Each element, and the codes on either side of it."""
    codes = array.view(f"u{array.itemsize}").astype(np.uint64)
    return from_codes(type, np.concatenate([codes - np.uint64(1), codes, codes + np.uint64(1)]))


def boundaries(type: str) -> Array:
    """Every code of a type of up to 8 bits; else zeros, ones, limits and their neighbours."""
    if bits_of(type) <= 8:
        return all_codes(type)
    if type in INTEGERS:
        bits = bits_of(type)
        numbers = np.array([0, 3, 10, bits, *(1 << i for i in (7, 8, 15, 16, 31, 32, bits - 2))])
        numbers = np.concatenate([numbers, -numbers, [INTEGERS[type].min]])
    else:
        format = FORMATS[type]
        epsilon, least = 2.0**-format.mantissa_bits, format.least_normal
        ends = [least * epsilon * 3, least / 2, least, least**0.5, format.max**0.5, format.max / 2]
        middle = [epsilon / 2, 0.5, 1, 1.5, 2, 2.5, 3, 10, 0.5 / epsilon, 1 / epsilon, 2 / epsilon]
        numbers = np.array([0, *ends, *middle, np.inf, np.nan])
        numbers = np.concatenate([numbers, -numbers])
    return with_neighbours(type, nearest(type, numbers))


def product(*arrays: Array) -> list[Array]:
    return [grid.ravel() for grid in np.meshgrid(*arrays, indexing="ij")]


def join(*groups: Sequence[Array]) -> list[Array]:
    """Concatenate groups of operands, operand by operand."""
    return [np.concatenate(column) for column in zip(*groups, strict=True)]


def same_length(*arrays: Array) -> list[Array]:
    """Repeat each array up to the length of the longest."""
    return [np.resize(array, max(map(len, arrays))) for array in arrays]


def moderate(type: str, count: int, seed: int, exponents: float = 8) -> Array:
    """Floats of either sign within 2^±exponents."""
    generator = random(seed)
    signs = generator.choice([-1, 1], count)
    return nearest(type, signs * 2 ** generator.uniform(-exponents, exponents, count))


def singles(type: str) -> Array:
    """Every code of a type of up to 16 bits; else boundaries and a sample of every magnitude."""
    if bits_of(type) <= 16:
        return all_codes(type)
    codes = random_codes(type, SAMPLE)
    if type in INTEGERS:
        shifts = random(1).integers(0, bits_of(type), SAMPLE).astype(codes.dtype)
        return np.concatenate([boundaries(type), codes, codes >> shifts, codes << shifts])
    near_one = 1 + moderate("f64", SAMPLE // 4, 2, 12) * 2.0**-12
    halves = np.arange(-600, 600) / 2
    right_angles = np.arange(1, 4096) * (np.pi / 2)
    # The f32 and the f64 that lie nearest to a multiple of a right angle.
    hardest_angles = [16367173 * 2.0**72, 6381956970095103 * 2.0**797, 1e22]
    format = FORMATS[type]
    limits = np.log([format.max, format.least_normal, format.least])
    marks = np.concatenate([halves, right_angles, hardest_angles, limits, limits[:1] + np.log(2)])
    return np.concatenate(
        [
            boundaries(type),
            codes,
            moderate(type, SAMPLE, 1),
            nearest(type, np.concatenate([near_one, -near_one])),
            with_neighbours(type, nearest(type, marks)),
        ]
    )


def pairs(type: str) -> list[Array]:
    """Every pair up to 8 bits; else pairs of boundaries and random ones, a million for 16 bits."""
    edges = product(boundaries(type), boundaries(type))
    if bits_of(type) <= 8:
        return edges
    if bits_of(type) == 16:
        return join(edges, [random_codes(type, MILLION, seed) for seed in (1, 2)])
    groups = [edges, [random(seed).permutation(singles(type)) for seed in (1, 2)]]
    if type in FORMATS:
        # Quotients close to a tie, among them subnormal ones.
        format = FORMATS[type]
        divisor = moderate(type, SAMPLE, 3)
        subnormals = random(4).integers(0, 64, SAMPLE // 2) * format.least
        quotient = np.concatenate([format.decode(moderate(type, SAMPLE // 2, 5)), subnormals])
        tie = quotient + format.spacing(quotient) / 2
        groups.append([nearest(type, tie * format.decode(divisor)), divisor])
    return join(*groups)


@np.errstate(all="ignore")
def triples(type: str) -> list[Array]:
    """Every triple up to 6 bits; else addends that are random, cancel, or only break a tie."""
    format = FORMATS[type]
    if format.bits <= 6:
        return product(*[all_codes(type)] * 3)
    a, b = (x[: 2 * SAMPLE] for x in pairs(type))
    if format.bits > 8:
        # Factors of about half the digits give products that are ties.
        digits = format.mantissa_bits // 2 + 2
        short = [nearest(type, random(i).integers(1, 1 << digits, SAMPLE // 2)) for i in (1, 2)]
        a, b = join([a, b], short)
    if format.bits == 64:
        a, b = a[::16], b[::16]
    exact = format.decode(a) * format.decode(b)
    tiny = exact * format.decode(random(3).choice(nearest(type, np.array([-1, 1])), len(a)))
    tiny *= 2.0 ** -random(4).integers(format.mantissa_bits, 3 * format.mantissa_bits + 9, len(a))
    addends = [random_codes(type, len(a), 5), nearest(type, -exact), nearest(type, tiny)]
    specials = nearest(type, np.array([0, -0.0, 1, -1, format.max, np.inf, -np.inf, np.nan]))
    return join(product(*[specials] * 3), *([a, b, c] for c in addends))


@np.errstate(all="ignore")
def powers(type: str) -> list[Array]:
    """Pairs and an i32 exponent; for wide types also powers that land all over the range."""
    groups = [pairs(type)]
    if bits_of(type) > 16:
        format = FORMATS[type]
        base = singles(type)
        logarithm = random(1).uniform(-1.2, 1.05, len(base)) * format.bias
        exponent = logarithm / np.log2(np.abs(format.decode(base)))
        groups.append([base, nearest(type, np.where(base < 0, np.rint(exponent), exponent))])
    a, b = join(*groups)
    whole = np.nan_to_num(FORMATS[type].decode(b)).clip(-(2**31), 2**31 - 1).astype(np.int32)
    # Odd exponents past 2^24, which a float does not hold, still decide the sign.
    whole[::7] = np.resize(boundaries("i32"), len(whole[::7]))
    return [a, b, whole]


def _ties(type: str) -> Array:
    """The magnitudes of a format and the midpoints between them; a sample of those of f32."""
    format = FORMATS[type]
    values = np.unique(np.abs(format.decode(singles(type))))
    values = values[np.isfinite(values)]
    return np.concatenate([values, values + format.spacing(values) / 2, values[:1] / 2])


def around_ties(source: str, type: str, random_count: int = 0) -> Array:
    """Values of `source` at and beside each value and tie of `type`, then specials and noise."""
    ties = _ties(type)
    if source in INTEGERS:
        ties = ties[ties < 2.0 ** bits_of(source)].astype(np.uint64)
        ties = np.unique(ties)
    near = with_neighbours(source, nearest(source, np.concatenate([ties, -ties])))
    return np.concatenate([near, boundaries(source), random_codes(source, random_count)])
