"""The options that change what float ops mean, and targets without 64-bit types."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_all_same, assert_same

import mlir_spirv_ext as spirv_ext
from conformance.sums import ordered_sum

BF16 = ml_dtypes.bfloat16
SUMS = """func.func @f(%x: tensor<2x?xbf16>, %y: tensor<?xbf16>) -> ($T, $T) {
  %start = arith.constant dense<1.0> : $T
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<2x?xbf16>) outs(%start : $T) dimensions = [1]
  %dot = linalg.matvec ins(%x, %y : tensor<2x?xbf16>, tensor<?xbf16>) outs(%start : $T) -> $T
  return %sum, %dot : $T, $T }""".replace("$T", "tensor<2xbf16>")


@pytest.mark.parametrize(("accumulate", "dtype"), [("declared", BF16), ("f32", np.float32)])
def test_accumulate(build, accumulate, dtype):
    data = np.random.default_rng(0).uniform(0.4, 0.6, (3, 1024)).astype(BF16)
    x, y = data[:2].astype(dtype), data[2].astype(dtype)
    want = [ordered_sum(np.ones(2, dtype), terms).astype(BF16) for terms in (x, x * y)]
    assert_all_same(build(SUMS, accumulate=accumulate)["f"](data[:2], data[2]), want)


def test_fastmath_is_the_same_as_flags_on_each_op():
    source = """func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
      %e = math.exp %x $FLAGS : tensor<?xf32>
      %r = arith.divf %e, %x $FLAGS : tensor<?xf32>
      return %r : tensor<?xf32> }"""
    plain, flagged = (source.replace("$FLAGS", flags) for flags in ("", "fastmath<afn,nnan>"))
    granted = spirv_ext.compile(plain, fastmath="nnan,afn").spirv
    assert granted == spirv_ext.compile(flagged).spirv
    assert len(granted) < len(spirv_ext.compile(plain).spirv)
    with pytest.raises(spirv_ext.CompileError, match="not 'quick'"):
        spirv_ext.compile(plain, fastmath="quick")


def test_demote_f64(build):
    source = """func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
      %k = arith.constant dense<[1.0e-10, 0.1]> : tensor<2xf64>
      %wide = arith.extf %x : tensor<2xf32> to tensor<2xf64>
      %sum = arith.addf %wide, %k : tensor<2xf64>
      %rest = arith.subf %sum, %wide : tensor<2xf64>
      %r = arith.truncf %rest : tensor<2xf64> to tensor<2xf32>
      return %r : tensor<2xf32> }"""
    x, k = np.float32([1, 1]), np.array([1e-10, 0.1])
    with pytest.raises(spirv_ext.CompileError, match="demote_f64"):
        spirv_ext.compile(source, target="vulkan1.1")
    assert_same(build(source, "vulkan1.1", demote_f64=True)["f"](x), x + np.float32(k) - x)
    assert_same(build(source, "vulkan1.2", demote_f64=True)["f"](x), np.float32(x + k - x))


def test_truncated_f64_constants_round_once(build):
    # Rounded to f32 first, the first number would become a tie, and go down to 1.
    source = """func.func @f() -> (tensor<3xbf16>, tensor<2xf32>, f32) {
      %k = arith.constant dense<[1.00390625001, 1.0e300, -1.0e-300]> : tensor<3xf64>
      %dead = arith.mulf %k, %k : tensor<3xf64>
      %a = arith.truncf %k : tensor<3xf64> to tensor<3xbf16>
      %tenth = arith.constant 0.1 : f64
      %empty = tensor.empty() : tensor<2xf32>
      %wide = tensor.empty() : tensor<2xf64>
      %full = linalg.fill ins(%tenth : f64) outs(%wide : tensor<2xf64>) -> tensor<2xf64>
      %b = linalg.copy ins(%full : tensor<2xf64>) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
      %c = arith.truncf %tenth downward : f64 to f32
      return %a, %b, %c : tensor<3xbf16>, tensor<2xf32>, f32 }"""
    tenth = np.float32(0.1)
    want = np.array([1 + 2**-7, np.inf, -0.0], BF16), [tenth] * 2, np.nextafter(tenth, 0 * tenth)
    assert_all_same(build(source, "vulkan1.1")["f"](), want)


def test_comparing_with_infinity_needs_no_f64(build):
    source = """func.func @f(%x: f32) -> i1 {
      %lowest = arith.constant 0xFFF0000000000000 : f64
      %wide = arith.extf %x : f32 to f64
      %r = arith.cmpf oeq, %wide, %lowest : f64
      return %r : i1 }"""
    kernel = build(source, "vulkan1.1")["f"]
    assert kernel(-np.inf)
    assert not kernel(-3e38)
    with pytest.raises(spirv_ext.CompileError, match="Float64"):
        spirv_ext.compile(source.replace("0xFFF0000000000000", "0.1"), target="vulkan1.1")


EDGES = [0, 1, -1, 7, -13, 2**24 + 1, 2**31, 2**32 - 1, 2**32, -(2**32) - 5, 2**63 - 1, -(2**63)]
EDGES += [2**53 + 2**29 + 1, 0x123456789ABCDEF, -0x0FEDCBA987654321]
BINARY = """addi subi muli andi ori xori minsi maxsi minui maxui divsi divui remsi remui
    ceildivsi ceildivui floordivsi shli shrsi shrui"""


def test_i64_without_int64_equals_i64_with_it(build):
    lines = [
        f"arith.{op} %a, {'%count' if op.startswith('sh') else '%b'} : $T" for op in BINARY.split()
    ] + [f"math.{op} %a : $T" for op in ("absi", "ctlz", "cttz", "ctpop")]
    types = ", ".join(["$T"] * len(lines))
    source = f"""func.func @f(%a: $T, %b: $T, %count: $T) -> ({types}) {{
      {" ".join(f"%r{n} = {line}" for n, line in enumerate(lines))}
      return {", ".join(f"%r{n}" for n in range(len(lines)))} : {types} }}"""
    source = source.replace("$T", "tensor<?xi64>")
    a, b = np.int64([(a, b) for a in EDGES for b in EDGES if b and (a, b) != (-(2**63), -1)]).T
    arguments = a, b, np.arange(len(a)) % 64
    got, want = (build(source, target)["f"](*arguments) for target in ("vulkan1.1", "vulkan1.2"))
    assert_all_same(got, want)


def test_casts_between_i64_and_floats_without_int64(build):
    source = """func.func @f(%i: tensor<?xi64>, %x: tensor<?xf32>)
        -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf16>, tensor<?xi64>, tensor<?xi64>) {
      %s = arith.sitofp %i : tensor<?xi64> to tensor<?xf32>
      %u = arith.uitofp %i : tensor<?xi64> to tensor<?xf32>
      %h = arith.sitofp %i : tensor<?xi64> to tensor<?xf16>
      %n = arith.fptosi %x : tensor<?xf32> to tensor<?xi64>
      %b = arith.truncf %x : tensor<?xf32> to tensor<?xbf16>
      %m = arith.fptosi %b : tensor<?xbf16> to tensor<?xi64>
      return %s, %u, %h, %n, %m
          : tensor<?xf32>, tensor<?xf32>, tensor<?xf16>, tensor<?xi64>, tensor<?xi64> }"""
    i, x = np.int64(EDGES), np.float32([0, -0.9, 1.5, -123456.7, 2**31, -1e18, 3e9, -(2**63)])
    with np.errstate(over="ignore"):
        want = [i.astype("f4"), i.view("u8").astype("f4"), i.astype("f2"), x.astype("i8")]
    want.append(x.astype(BF16).astype("f4").astype("i8"))
    assert_all_same(build(source, "vulkan1.1")["f"](i, x), want)
