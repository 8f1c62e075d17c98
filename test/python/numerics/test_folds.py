"""Checks `spirv-ext-fold-casts` by value: the oracle evaluates each chain before and after."""

import itertools
from functools import cache, lru_cache

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import mlir_spirv_ext  # noqa: F401 (registers the pass)
from conformance import inputs
from conformance.formats import FORMATS, ROUNDINGS
from conformance.oracle import Op, Options, Value, bits_of, evaluate

DIRECTED = ("downward", "upward", "toward_zero")
OVERFLOWS = ("ieee", "saturate")


def cast(source, type, rounding=None, saturate=False):
    name = "arith.extf" if bits_of(type) > bits_of(source) else "arith.truncf"
    return Op(name, type, rounding=rounding, saturate=saturate)


def casts(source, type):
    """Every cast between two types, with each rounding mode and with saturation."""
    if bits_of(type) >= bits_of(source):
        return [cast(source, type)] if bits_of(type) > bits_of(source) else []
    saturations = (False, True) if bits_of(type) <= 8 else (False,)
    return [cast(source, type, *form) for form in itertools.product(ROUNDINGS, saturations)]


def function_text(name, source, chain, flags):
    lines, type = [f"func.func @{name}(%0: {source}) -> {chain[-1].type} {{"], source
    for i, (op, flag) in enumerate(zip(chain, flags, strict=True)):
        words = [op.rounding, flag and f"fastmath<{flag}>", op.saturate and "{spirv_ext.saturate}"]
        details = " ".join(filter(None, words))
        lines.append(f"%{i + 1} = {op.name} %{i} {details} : {type} to {op.type}")
        type = op.type
    return "\n".join([*lines, f"return %{len(chain)} : {type}", "}"])


@cache
def context():
    """A new one takes longer than the pass does."""
    return ir.Context()


def run_pass(source, chains, options="", flags=("", "")):
    """A module with one function for each chain, after the pass."""
    text = "\n".join(function_text(f"f{i}", source, chain, flags) for i, chain in enumerate(chains))
    with context():
        module = ir.Module.parse(text)
        pipeline = f"builtin.module(spirv-ext-fold-casts{{{options}}})"
        PassManager.parse(pipeline).run(module.operation)
    return module


def read_chain(function):
    """The casts that lead from a function's argument to its result."""
    block = function.regions[0].blocks[0]
    value, chain = list(block.operations)[-1].operands[0], []
    while value != block.arguments[0]:
        op = value.owner
        mode = op.attributes["roundingmode"].value if "roundingmode" in op.attributes else None
        rounding = None if mode is None else ROUNDINGS[mode]
        saturate = "spirv_ext.saturate" in op.attributes
        chain.insert(0, Op(op.name, str(value.type), rounding=rounding, saturate=saturate))
        (value,) = op.operands
    return tuple(chain)


def fold(source, chains, options="", flags=("", "")):
    return [read_chain(function) for function in run_pass(source, chains, options, flags).body]


@cache
def telling_values(source, type):
    """Every value of a source of up to 16 bits; of a wider one, those around the ties of `type`."""
    if bits_of(source) <= 16:
        return FORMATS[source].values
    if bits_of(type) > 16:
        near = inputs.around_ties(source, "f32")[::101]
        return FORMATS[source].decode(np.concatenate([near, inputs.boundaries(source)]))
    return FORMATS[source].decode(inputs.around_ties(source, type))


def evaluator(source, types, overflow):
    """Evaluates chains from `source`, on values that tell roundings to `types` apart."""
    types = types if bits_of(source) > 16 else types[:1]
    x = Value(source, np.concatenate([telling_values(source, type) for type in types]))

    @lru_cache(32)
    def distinct(chain):
        """After a narrow type few values are left, and the next cast need see each only once."""
        bits, places = np.unique(value(chain).data.view(np.int64), return_inverse=True)
        return Value(value(chain).type, bits.view(np.float64)), places

    @lru_cache(32)
    def value(chain):
        if not chain:
            return x
        operand, places = distinct(chain[:-1]) if chain[1:] else (x, ...)
        (result,) = evaluate(chain[-1], [operand], Options(overflow))
        return Value(result.type, result.data[places])

    return value


def differences(a, b):
    return (a.data.view(np.int64) != b.data.view(np.int64)) & ~(np.isnan(a.data) & np.isnan(b.data))


@cache
def holds(type, source, overflow):
    """Whether a cast to `type` keeps every value of `source`."""
    value = evaluator(source, [type], overflow)
    return not differences(value(()), value((cast(source, type),))).any()


@pytest.mark.parametrize("overflow", OVERFLOWS)
@pytest.mark.parametrize("source", FORMATS)
def test_no_fold_changes_a_value(source, overflow):
    folds = 0
    for middle, last in itertools.product(FORMATS, repeat=2):
        chains = list(itertools.product(casts(source, middle), casts(middle, last)))
        if not chains:
            continue
        value = evaluator(source, [middle, last], overflow)
        for before, after in zip(chains, fold(source, chains, f"overflow={overflow}"), strict=True):
            if after != before:
                folds += 1
                changed = value(()).data[differences(value(before), value(after))]
                assert not len(changed), f"{before} became {after}, which differs at {changed[:4]}"
    assert folds


@pytest.mark.parametrize("overflow", OVERFLOWS)
@pytest.mark.parametrize("source", [type for type in FORMATS if type != "f64"])
def test_a_lossless_extension_folds_into_the_truncation_after_it(source, overflow):
    chains, expected = [], []
    for middle, last in itertools.product(FORMATS, repeat=2):
        if bits_of(source) < bits_of(middle) > bits_of(last) and holds(middle, source, overflow):
            if bits_of(last) < bits_of(source):
                chains += [(cast(source, middle), op) for op in casts(middle, last)]
                expected += [["arith.truncf"]] * len(casts(middle, last))
            elif holds(last, source, overflow) and (
                last == source or bits_of(last) > bits_of(source)
            ):
                chains.append((cast(source, middle), cast(middle, last)))
                expected.append([] if last == source else ["arith.extf"])
    assert chains
    folded = fold(source, chains, f"overflow={overflow}")
    for before, after, names in zip(chains, folded, expected, strict=True):
        assert [op.name for op in after] == names, before


@pytest.mark.parametrize("rounding", DIRECTED)
@pytest.mark.parametrize(
    ("source", "middle", "last"),
    [
        ("f64", "f32", "f16"),
        ("f64", "f32", "bf16"),
        ("f32", "f16", "f8E5M2"),
        ("f32", "bf16", "f8E4M3FN"),
    ],
)
def test_truncations_in_one_direction_merge(source, middle, last, rounding):
    chain = (cast(source, middle, rounding), cast(middle, last, rounding))
    assert fold(source, [chain]) == [(cast(source, last, rounding),)]


@pytest.mark.parametrize(
    ("options", "flags", "merges"),
    [
        ("", ("", ""), False),
        ("", ("contract", ""), False),
        ("", ("", "contract"), False),
        ("", ("reassoc,arcp,afn", "reassoc,arcp,afn"), False),
        ("", ("contract", "contract"), True),
        ("merge-truncations=true", ("", ""), True),
    ],
)
def test_roundings_to_nearest_merge_only_when_allowed(options, flags, merges):
    lasts = [type for type in FORMATS if bits_of(type) <= 8]
    chains = [
        (cast("f32", middle), cast(middle, last, saturate=saturate))
        for middle, last, saturate in itertools.product(("f16", "bf16"), lasts, (False, True))
    ]
    expected = [chain[1:] if merges else chain for chain in chains]
    assert fold("f32", chains, options, flags) == expected


def test_a_fold_keeps_the_rounding_mode_and_the_flags():
    last = cast("f32", "f8E5M2", "upward", saturate=True)
    module = run_pass("f16", [(cast("f16", "f32"), last)], flags=("nnan,nsz", "nnan,nsz"))
    assert [read_chain(function) for function in module.body] == [(last,)]
    assert "fastmath<nnan,nsz>" in str(module)
