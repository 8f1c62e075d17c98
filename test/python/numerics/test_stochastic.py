"""Stochastic rounding. The sweeps check each format; this checks their oracle, and the example."""

import bisect
from fractions import Fraction

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import func
from support.checks import assert_same, on_every_target

import mlir_spirv_ext as spirv_ext
from conformance.formats import FORMATS, SMALL_FLOATS
from conformance.oracle import Op, Value, evaluate
from examples.catalog import source
from mlir_spirv_ext import dialect

NAME = "spirv_ext.stochastic_truncf"


@pytest.mark.parametrize("type", SMALL_FLOATS)
def test_the_oracle_turns_up_just_where_the_definition_does(type):
    format, random = FORMATS[type], np.random.default_rng(0)
    values = format.values
    ladder = sorted(set(values[np.isfinite(values) & (values >= 0)].tolist()))
    for rung in [0, *random.integers(0, len(ladder) - 1, 50)]:
        x = np.float32(ladder[rung] + (ladder[rung + 1] - ladder[rung]) * random.uniform(0.01, 0.9))
        low, high = ladder[bisect.bisect(ladder, x) - 1 :][:2]
        fraction = int(2**32 * (Fraction(float(x)) - Fraction(low)) / Fraction(high - low))
        bits = np.array([2**32 - fraction - 1, 2**32 - fraction], np.uint32).view(np.int32)
        operands = [Value.from_array("f32", np.full(2, x)), Value.from_array("i32", bits)]
        assert evaluate(Op(NAME, type), operands)[0].data.tolist() == [low, high]


@on_every_target
def test_the_example_is_unbiased_and_follows_its_seed(build, target):
    kernel, x = build(source("stochastic"), target)["round"], np.full(1 << 16, 1.03, np.float32)
    first, again, other = (kernel(x, seed).astype(np.float64) for seed in (1, 1, 2))
    assert set(first) == {1, 1.125}
    assert first.mean() == pytest.approx(1.03, abs=1e-3)
    assert_same(first, again)
    for a, b in (first, other), (first[1:], first[:-1]):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


def test_the_builder_on_scalars_vectors_and_tensors(build):
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        for name, pattern in {"scalar": "{}", "tensor": "tensor<?x{}>"}.items():
            wide, bits, narrow = (ir.Type.parse(pattern.format(x)) for x in ("f32", "i32", "bf16"))
            with ir.InsertionPoint(module.body):
                function = func.FuncOp(name, ([wide, bits], [narrow]))
            with ir.InsertionPoint(function.add_entry_block()):
                func.ReturnOp([dialect.stochastic_truncf(narrow, *function.arguments)])
    kernels, x = build(module), np.float32(-1 - 2**-9)
    assert [kernels["scalar"](x, bits) for bits in (3 * 2**30 - 1, 3 * 2**30)] == [-1, -1 - 2**-7]
    assert kernels["tensor"](np.float32([x, x]), np.int32([0, -1])).tolist() == [-1, -1 - 2**-7]

    vectors = f"""func.func @f(%x: f32, %bits: i32) -> f4E2M1FN {{
      %xs = vector.broadcast %x : f32 to vector<2xf32>
      %all = vector.broadcast %bits : i32 to vector<2xi32>
      %ys = {NAME} %xs, %all : vector<2xf32>, vector<2xi32> to vector<2xf4E2M1FN>
      %y = vector.extract %ys[1] : f4E2M1FN from vector<2xf4E2M1FN>
      return %y : f4E2M1FN }}"""
    assert [build(vectors)["f"](4.5, bits) for bits in (0, -1)] == [4, 6]


def test_it_must_narrow():
    text = f"func.func @f(%x: f32, %n: i32) {{ {NAME} %x, %n : f32, i32 to f32 return }}"
    with pytest.raises(spirv_ext.CompileError, match=":1:.*at most 16 bits"):
        spirv_ext.compile(text)
