"""The oracle is itself checked: against ml_dtypes, exact fractions and Python's integers."""

import bisect
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from conformance.formats import FORMATS, ROUNDINGS, SMALL_FLOATS
from conformance.integer_ops import INTEGER_OPS, INTEGERS
from conformance.oracle import Op, Options, Value, evaluate
from conformance.strict import STRICT_PROGRAMS
from conformance.sums import ordered_sum, running_sums
from conformance.sweeps import SWEEPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan = math.inf, math.nan


def assert_same(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def floats(type, *data):
    return Value(type, np.array(data, np.float64))


def ladder(format):
    """The magnitudes in order, and the one that would follow."""
    values = np.unique(np.abs(format.values[np.isfinite(format.values)]))
    return np.append(
        values, 2.0 ** math.floor(math.log2(format.max)) / 2**format.mantissa_bits + format.max
    )


def round_fraction(format, steps, exact, mode="to_nearest_even"):
    """Round a nonzero number within the format's range by searching its values."""
    above = bisect.bisect_left(steps, abs(exact))
    low, high = Fraction(steps[max(above - 1, 0)]), Fraction(steps[above])
    excess = 2 * abs(exact) - low - high
    away = {
        "to_nearest_even": excess > 0 or (excess == 0 and (above % 2 == 0 or not format.signed)),
        "to_nearest_away": excess >= 0,
        "toward_zero": False,
        "upward": exact > 0,
        "downward": exact < 0,
    }[mode]
    return math.copysign(high if away or abs(exact) == high else low, exact)


@pytest.mark.parametrize("type", SMALL_FLOATS)
def test_codes_decode_as_in_ml_dtypes(type):
    format = FORMATS[type]
    codes = np.arange(1 << format.bits).astype(format.code_dtype).view(format.dtype)
    assert_same(format.decode(codes), codes.astype(np.float64))


@pytest.mark.parametrize("type", [*SMALL_FLOATS, "f32"])
def test_nearest_even_agrees_with_ml_dtypes(type):
    format, random = FORMATS[type], np.random.default_rng(0)
    x = np.ldexp(random.uniform(1, 2, 100_000), random.integers(-160, 130, 100_000))
    if type != "f32":
        steps = ladder(format)
        ties = (steps[1:] + steps[:-1]) / 2
        x = np.concatenate([x, ties, np.nextafter(ties, 0), np.nextafter(ties, inf), [inf]])
    x = np.concatenate([x, -x, [0.0, -0.0] if format.signed else []])
    assert_same(format.round(x), x.astype(format.dtype))


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("type", SMALL_FLOATS)
def test_rounding_modes_agree_with_fractions(type, mode):
    format = FORMATS[type]
    steps = ladder(format)[:-1]
    x = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2])
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, inf)])
    x = x[(x > 0) & (x <= format.max)]
    x = np.random.default_rng(0).permutation(np.concatenate([x, -x]) if format.signed else x)[:1600]
    steps = steps.tolist()
    expected = [round_fraction(format, steps, Fraction(value), mode) for value in x]
    np.testing.assert_array_equal(format.round(x, mode), expected)


@pytest.mark.parametrize(
    ("type", "mode", "saturate", "x", "expected"),
    [
        ("f4E2M1FN", "to_nearest_even", False, [inf, -inf, nan, -nan, -0.1], [6, -6, 6, 6, -0.0]),
        ("f8E8M0FNU", "to_nearest_even", False, [0, -0.0, -1e-60, 3], [2**-127, 2**-127, nan, 4]),
        ("f8E8M0FNU", "to_nearest_even", True, [inf, -inf, 2.0**128], [2.0**127, nan, 2.0**127]),
        ("f8E4M3FN", "toward_zero", False, [1e9, -1e9, inf], [448, -448, nan]),
        ("f8E4M3FN", "to_nearest_away", False, [463, 464], [448, nan]),
        ("f8E4M3FNUZ", "upward", False, [-1e-9, -0.0, 241, -1e9], [0, 0, nan, -240]),
        ("f8E5M2", "downward", False, [1e9, -57345, inf], [57344, -inf, inf]),
        ("f8E5M2", "upward", True, [1e9, -inf, nan], [57344, -57344, nan]),
        ("f16", "to_nearest_even", True, [1e9], [inf]),
    ],
)
def test_special_values(type, mode, saturate, x, expected):
    assert_same(FORMATS[type].round(np.array(x, np.float64), mode, saturate), expected)


@pytest.mark.parametrize("type", SMALL_FLOATS)
@pytest.mark.parametrize(
    ("name", "arity", "compute"),
    [
        ("arith.addf", 2, lambda a, b: a + b),
        ("arith.divf", 2, lambda a, b: a / b),
        ("math.fma", 3, lambda a, b, c: a * b + c),
    ],
)
def test_arithmetic_rounds_once(type, name, arity, compute):
    format = FORMATS[type]
    numbers = format.values[np.isfinite(format.values) & (format.values != 0)]
    operands = np.random.default_rng(0).choice(numbers, (arity, 500))
    (result,) = evaluate(Op(name, type), [Value(type, x) for x in operands])
    steps = ladder(format).tolist()
    for row, got in zip(operands.T, result.data, strict=True):
        exact = compute(*map(Fraction, row))
        if 0 < abs(exact) <= format.max:
            assert got == round_fraction(format, steps, exact), row


def test_results_that_two_roundings_get_wrong():
    operands = [floats("bf16", x) for x in (1.5, 1 + 2.0**-7, -(2.0**-100))]
    assert evaluate(Op("math.fma", "bf16"), operands)[0].data == 1.5 + 2.0**-7
    operands = [floats("f64", x) for x in (1 + 2.0**-30, 1 - 2.0**-30, -1)]
    assert evaluate(Op("math.fma", "f64"), operands)[0].data == -(2.0**-60)
    just_past_a_tie = Value("i64", np.array([2**62 + 2**54 + 1]))
    assert evaluate(Op("arith.sitofp", "bf16"), [just_past_a_tie])[0].data == 2.0**62 + 2.0**55


def test_scaling_drops_the_mantissa_of_a_scale():
    scale = floats("f32", 7.9, 0)
    widen, narrow = Op("arith.scaling_extf", "f32"), Op("arith.scaling_truncf", "f8E4M3FN")
    assert_same(evaluate(widen, [floats("f4E2M1FN", 1.5, 0.5), scale])[0].data, [6, 2.0**-128])
    x = floats("f32", 1e9, 2.0**-130)
    assert_same(evaluate(narrow, [x, scale])[0].data, [nan, 0.125])
    assert_same(evaluate(narrow, [x, scale], Options("saturate"))[0].data, [448, 0.125])


def python_integer_op(name, bits, a, b):
    """The results in unbounded integers; an exception or None where there is none."""
    ua, ub = a % 2**bits, b % 2**bits
    digits = f"{ua:0{bits}b}"
    fits = (a, b) != (-(2 ** (bits - 1)), -1)
    return {
        "addi": lambda: [a + b],
        "subi": lambda: [a - b],
        "muli": lambda: [a * b],
        "addui_extended": lambda: [a + b, -((ua + ub) >> bits)],
        "mulsi_extended": lambda: [a * b, (a * b) >> bits],
        "mului_extended": lambda: [a * b, (ua * ub) >> bits],
        "divui": lambda: [ua // ub],
        "ceildivui": lambda: [math.ceil(Fraction(ua, ub))],
        "remui": lambda: [ua % ub],
        "divsi": lambda: [math.trunc(Fraction(a, b))] if fits else None,
        "ceildivsi": lambda: [math.ceil(Fraction(a, b))] if fits else None,
        "floordivsi": lambda: [a // b] if fits else None,
        "remsi": lambda: [a - b * math.trunc(Fraction(a, b))],
        "andi": lambda: [a & b],
        "ori": lambda: [a | b],
        "xori": lambda: [a ^ b],
        "shli": lambda: [a << ub] if ub < bits else None,
        "shrui": lambda: [ua >> ub] if ub < bits else None,
        "shrsi": lambda: [a >> ub] if ub < bits else None,
        "maxsi": lambda: [max(a, b)],
        "minsi": lambda: [min(a, b)],
        "maxui": lambda: [max(ua, ub)],
        "minui": lambda: [min(ua, ub)],
        "absi": lambda: [abs(a)],
        "ipowi": lambda: [pow(a, b, 2**bits) if b >= 0 else int(Fraction(a) ** (b % 2 - 2))],
        "ctlz": lambda: [bits - ua.bit_length()],
        "cttz": lambda: [bits - len(digits.rstrip("0"))],
        "ctpop": lambda: [digits.count("1")],
    }[name.split(".")[1]]()


@pytest.mark.parametrize("type", INTEGERS)
def test_integer_ops_agree_with_python(type):
    integer = INTEGERS[type]
    edges = [0, 1, 2, 3, 7, -1, -2, -5, integer.min, integer.min + 1, -integer.min - 1]
    edges = np.unique(integer.wrap(np.array([*edges, 0x1234_5678_9ABC_DEF1, integer.bits])))
    pairs = list(itertools.product(edges.tolist(), repeat=2))
    operands = [Value(type, np.array(column)) for column in zip(*pairs, strict=True)]
    for name, rule in INTEGER_OPS.items():
        results = evaluate(Op(name, type), operands[: rule.arity])
        for i, (a, b) in enumerate(pairs):
            try:
                expected = python_integer_op(name, integer.bits, a, b)
            except ZeroDivisionError:
                expected = None
            assert results[0].promised()[i] == (expected is not None), (name, a, b)
            for result, value in zip(results, expected or [], strict=False):
                assert (int(result.data[i]) - value) % 2**integer.bits == 0, (name, a, b)


@pytest.mark.parametrize(
    ("name", "type", "x", "right", "wrong"),
    [
        ("math.exp", "f32", 0, [1, 1 + 3 * 2.0**-23], [1 + 4 * 2.0**-23, nan, inf]),
        ("math.exp", "f32", 100, [inf], [3.4028234e38, nan, -inf]),
        ("math.exp", "f32", -100, [27 * 2.0**-149], [0]),
        ("math.sin", "f32", -0.0, [-0.0], [0, -(2.0**-149)]),
        ("math.log", "f32", -1, [nan], [0, inf]),
        ("math.sqrt", "f32", 4, [2], [2 + 2.0**-22]),
        ("math.exp", "f8E4M3FN", 1, [2.5, 2.75], [2.25, 3, nan]),
        ("math.exp2", "f8E4M3FN", 8, [256], [224, 288, nan]),
        ("math.exp", "f8E4M3FN", 7, [nan], [448]),
        ("math.log", "f8E8M0FNU", 0.5, [nan], [2.0**-127, 0.5]),
    ],
)
def test_judging(name, type, x, right, wrong):
    got = floats(type, *right, *wrong).to_array()
    (result,) = evaluate(Op(name, type), [floats(type, *[x] * len(got))])
    assert result.wrong(got).tolist() == [False] * len(right) + [True] * len(wrong)


@pytest.mark.parametrize(
    ("type", "options", "target", "promised"),
    [
        ("f32", Options(), "vulkan1.2", [True, True, True]),
        ("f32", Options(), "vulkan1.1", [True, True, False]),
        ("f32", Options(denormals="flush"), "vulkan1.2", [True, False, True]),
        ("bf16", Options(), "vulkan1.1", [True, True, True]),
        ("bf16", Options(denormals="flush"), "vulkan1.1", [True, False, True]),
    ],
)
def test_what_is_left_to_the_device(type, options, target, promised):
    x = floats(type, 1, 2.0**-130, inf)
    (result,) = evaluate(Op("arith.addf", type), [x, x], options)
    assert result.promised(target).tolist() == promised


@pytest.mark.parametrize(("number", "name"), list(enumerate(STRICT_PROGRAMS)))
def test_strict_programs_are_held_to_what_numpy_gives(number, name):
    sweep = SWEEPS[f"f32-strict-{number}"]
    arrays = sweep.inputs()
    ((_, _, expected),) = sweep.function.evaluate(arrays)
    assert expected.promised().mean() > 0.95
    assert_same(expected.to_array(), STRICT_PROGRAMS[name](*arrays))


@pytest.mark.parametrize("count", [0, 1, 32, 33, 4096, 4097, 524_288, 524_288 + 4096 + 33])
def test_the_tree_is_as_its_definition_says(count):
    def runs(terms, length, first):
        """`np.add.accumulate` adds in order, unlike `np.sum`."""
        parts = [terms[at : at + length] for at in range(0, max(len(terms), 1), length)]
        starts = [first] + [np.float32(-0.0)] * (len(parts) - 1)
        return np.array([np.add.accumulate(np.append(*each))[-1] for each in zip(starts, parts)])

    x, start = np.random.default_rng(count).standard_normal(count, np.float32), np.float32(0.3)
    sums = runs(x, 32, start)
    while len(sums) > 1:
        sums = runs(sums, 128, np.float32(-0.0))
    assert_same(ordered_sum(np.array(start), x), sums[0])
    if count < 10_000:
        chain = np.add.accumulate(np.append(start, x))[-1]
        assert_same(ordered_sum(np.array(start), x, order="sequential"), chain)


def test_a_running_sum_is_the_sum_of_the_terms_so_far():
    x = np.random.default_rng(0).standard_normal(524_288 + 2 * 4096 + 70, np.float32)
    sums = running_sums(x, 0)
    for count in 1, 32, 33, 100, 4096, 4097, 8300, 524_288, 524_289, len(x):
        assert_same(sums[count - 1], ordered_sum(np.array(-0.0, np.float32), x[:count]))
