"""Binaries rely on no more than the specifications promise, though the test drivers give more."""

import re

import numpy as np
import pytest
from support.checks import assert_same, disassemble, noise

from conformance.float_ops import fma64
from conformance.inputs import boundaries

F64_OPS = """!T = tensor<?xf64>
func.func @f(%a: !T, %b: !T, %c: !T) -> (!T, !T, !T) {
  %quotient = arith.divf %a, %b : !T
  %root = math.sqrt %a : !T
  %fused = math.fma %a, %b, %c : !T
  return %quotient, %root, %fused : !T, !T, !T
}"""


def hard_triples():
    """Any codes, special values, cancellation, exact roots and quotients, and tiny results."""
    random, count = np.random.default_rng(0), 4000
    a, b = 1 + random.random((2, count))
    short = random.integers(1, 2**26, count) * 1.0
    tiny = np.ldexp(a, random.integers(-1074, -1000, count))
    return np.hstack([
        noise("f64", 3, count),
        random.choice(boundaries("f64"), (3, count)),
        [a, b, -a * b],
        [a, b, np.ldexp(-b, random.integers(-120, 120, count))],
        [short * short, short, a],
        [np.nextafter(short * short, 0), short, a],
        [np.nextafter(a * a, 9), a, b],
        [tiny, b, -tiny],
        [tiny, np.ldexp(1.0, random.integers(-3, 60, count)), tiny * 0],
    ])  # fmt: skip


@np.errstate(all="ignore")
def test_f64_division_root_and_fma_are_exact_without_their_instructions(build):
    assert not re.search(r"= Op(FDiv|ExtInst) %double", disassemble(F64_OPS))
    a, b, c = hard_triples()
    results = build(F64_OPS)["f"](a, b, c)
    for got, want in zip(results, [a / b, np.sqrt(a), fma64(a, b, c)], strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("target", "flags", "instructions"),
    [
        ("vulkan1.1", "contract,nnan,nsz", ["Fma"]),
        ("vulkan1.2", "contract,nnan,nsz", []),
        ("vulkan1.2", "contract,nnan,ninf,nsz", ["Fma"]),
        ("vulkan1.4", "contract,nnan,nsz", ["Fma"]),
        ("vulkan1.1", "afn,contract,nnan,nsz", ["FMin", "Fma"]),
        ("vulkan1.2", "afn,contract,nnan,nsz", []),
        ("vulkan1.2", "afn,contract,nnan,ninf,nsz", ["FMin", "Fma"]),
        ("vulkan1.4", "afn,contract,nnan,nsz", ["FMin", "Fma"]),
    ],
)
def test_no_instruction_loses_special_values_that_the_target_promises(target, flags, instructions):
    source = f"""func.func @f(%a: f32, %b: f32) -> f32 {{
      %product = arith.mulf %a, %b fastmath<{flags}> : f32
      %sum = arith.addf %product, %b fastmath<{flags}> : f32
      %least = arith.minimumf %sum, %a fastmath<{flags}> : f32
      return %least : f32 }}"""
    assert sorted(re.findall("Fma|FMin", disassemble(source, target))) == instructions


@pytest.mark.parametrize(
    ("target", "most"), [("vulkan1.1", 128), ("vulkan1.2", 128), ("vulkan1.4", 256)]
)
def test_presets_ask_for_no_more_threads_than_vulkan_guarantees(target, most):
    source = """func.func @f(%x: tensor<?xi32>, %zero: tensor<i32>) -> (tensor<i32>, tensor<?xi32>) {
      %sum = linalg.reduce { arith.addi } ins(%x : tensor<?xi32>) outs(%zero : tensor<i32>) dimensions = [0]
      %squares = arith.muli %x, %x : tensor<?xi32>
      return %sum, %squares : tensor<i32>, tensor<?xi32> }"""
    sizes = re.findall(r"LocalSize (\d+) (\d+) (\d+)", disassemble(source, target))
    assert max(np.prod(np.int64(size)) for size in sizes) == most


def test_padding_lanes_never_divide_by_zero():
    source = """func.func @f(%a: tensor<?xi32>, %b: tensor<?xi32>) -> tensor<?xi32> {
      %q = arith.divui %a, %b : tensor<?xi32>
      return %q : tensor<?xi32> }"""
    text = disassemble(source)
    divisors = re.findall(r"OpUDiv \S+ \S+ (\S+)", text)
    assert divisors
    assert all(f"{divisor} = OpSelect" in text for divisor in divisors)
