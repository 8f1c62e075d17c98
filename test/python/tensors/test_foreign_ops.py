"""Scan, scatter, sort, top-k and FFT, as torch-mlir and IREE spell them."""

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, descending, normal, on_both_apis

from mlir_spirv_runtime import Error

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_inputs_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def scan(dialect, dim, inclusive):
    return f"""func.func @f(%x: tensor<?x?xf32>, %a: tensor<?xf32>)
        -> (tensor<?x?xf32>, tensor<?xf32>) {{
      %r:2 = {dialect}.scan dimension({dim}) inclusive({inclusive}) ins(%x : tensor<?x?xf32>)
          outs(%x, %a : tensor<?x?xf32>, tensor<?xf32>) {{
      ^bb0(%total: f32, %term: f32):
        %next = arith.subf %total, %term : f32
        {dialect}.yield %next : f32
      }} -> tensor<?x?xf32>, tensor<?xf32>
      return %r#0, %r#1 : tensor<?x?xf32>, tensor<?xf32> }}"""


@on_both_apis
def test_inclusive_scan_runs_in_order(build, target):
    kernel = build(scan("tm_tensor", 1, "true"), target)["f"]
    for shape in [(3, 1), (70, 33), (0, 4)]:
        x = floats(*shape)
        want = np.subtract.accumulate(x, 1)
        assert_all_same(kernel(x, floats(shape[0])), [want, want[:, -1]])
    with pytest.raises(Error, match=r"'tm_tensor\.scan' must agree in their sizes"):
        kernel(floats(3, 4), floats(4))


def test_exclusive_scan_starts_from_the_accumulator(build):
    x, start = floats(9, 5), floats(5)
    want = np.subtract.accumulate(np.vstack([start, x[:-1]]))
    assert_all_same(build(scan("iree_linalg_ext", 0, "false"))["f"](x, start), [want, want[-1]])


def scatter(count, combine, element="f32", columns=3):
    updates, indices = f"tensor<{count}x1x{columns}x{element}>", f"tensor<{count}x1xi64>"
    dest = f"tensor<?x{columns}x{element}>"
    return f"""func.func @f(%x: {dest}, %i: {indices}, %u: {updates}) -> {dest} {{
      %r = tm_tensor.scatter {{dimension_map = array<i64: 0>}} unique_indices(false)
          ins(%u, %i : {updates}, {indices}) outs(%x : {dest}) {{
      ^bb0(%new: {element}, %old: {element}):
        {f"%next = {combine} %old, %new : {element}" if combine else ""}
        tm_tensor.yield {"%next" if combine else "%new"} : {element}
      }} -> {dest}
      return %r : {dest} }}"""


@on_both_apis
@pytest.mark.parametrize("count", [12, "?"])
@pytest.mark.parametrize("combine", ["", "arith.subf"])
def test_scatter_goes_in_order_and_drops_what_is_outside(build, target, count, combine):
    size = 100 if count == "?" else count
    x, updates, indices = floats(20, 3), floats(size, 1, 3), RNG.integers(-2, size // 6, (size, 1))
    indices[-3:, 0] = 2**32 + 1, 20, -(2**40)
    want = x.copy()
    for (row,), (update,) in zip(indices, updates, strict=True):
        if 0 <= row < 20:
            want[row] = want[row] - update if combine else update
    assert_same(build(scatter(count, combine), target)["f"](x, indices, updates), want)


@on_both_apis
@pytest.mark.parametrize(("count", "columns"), [(3000, 1), (300, 131)])
def test_scatter_adds_long_runs_in_order(build, target, count, columns):
    x, updates = floats(40, columns), floats(count, 1, columns)
    indices = RNG.geometric(0.3, (count, 1))
    want = x.copy()
    np.add.at(want, indices[:, 0], updates[:, 0])
    kernel = build(scatter(count, "arith.addf", columns=columns), target)["f"]
    assert_same(kernel(x, indices, updates), want)


@pytest.mark.parametrize(("combine", "same"), [("arith.addi", np.add), ("arith.maxsi", np.maximum)])
def test_scatter_of_integers_needs_no_sort(build, combine, same):
    indices, updates = RNG.integers(0, 5, (900, 1)), RNG.integers(-99, 99, (900, 1, 3), np.int32)
    x = np.zeros((4, 3), np.int32)
    want = np.zeros((5, 3), np.int32)
    same.at(want, indices[:, 0], updates[:, 0])
    kernel = build(scatter("?", combine, "i32"))["f"]
    assert_same(kernel(x, indices, updates), want[:4])


@pytest.mark.parametrize("count", [12, 600])
def test_accumulate_rounds_a_scatter_once(build, count):
    x, updates = normal("bf16", 4, 3), normal("bf16", count, 1, 3)
    indices, want = RNG.integers(0, 3, (count, 1)), x.astype(np.float32)
    np.add.at(want, indices[:, 0], updates[:, 0].astype(np.float32))
    kernel = build(scatter(count, "arith.addf", "bf16"), accumulate="f32")["f"]
    assert_same(kernel(x, indices, updates), want.astype(x.dtype))


def test_scatter_of_bytes_leaves_their_neighbours(build):
    indices, updates = RNG.integers(0, 50, (300, 1)), RNG.integers(-9, 9, (300, 1, 3), np.int8)
    want = np.zeros((50, 3), np.int8)
    np.add.at(want, indices[:, 0], updates[:, 0])
    kernel = build(scatter(300, "arith.addi", "i8"), "vulkan1.1")["f"]
    assert_same(kernel(np.zeros_like(want), indices, updates), want)


def test_scatter_in_generic_form_with_a_batch_of_two_dimensions(build):
    source = """func.func @f(%x: tensor<4x5xf32>, %i: tensor<2x3x2xi32>, %u: tensor<2x3xf32>)
        -> tensor<4x5xf32> {
      %r = "iree_linalg_ext.scatter"(%u, %i, %x) <{dimension_map = array<i64: 1, 0>}> ({
      ^bb0(%new: f32, %old: f32):
        "iree_linalg_ext.yield"(%new) : (f32) -> ()
      }) : (tensor<2x3xf32>, tensor<2x3x2xi32>, tensor<4x5xf32>) -> tensor<4x5xf32>
      return %r : tensor<4x5xf32> }"""
    x, indices, updates = floats(4, 5), RNG.integers(0, 4, (2, 3, 2), np.int32), floats(2, 3)
    want = x.copy()
    want[indices[..., 1], indices[..., 0]] = updates
    assert_same(build(source)["f"](x, indices, updates), want)


def with_ties_and_nan(*shape):
    return RNG.choice(np.float32([-np.inf, -1, 0, 2, 3, np.inf, np.nan]), shape)


@on_both_apis
@pytest.mark.parametrize(
    ("dialect", "dim", "predicate"), [("tm_tensor", 1, "oge"), ("iree_linalg_ext", 0, "olt")]
)
def test_sort_is_stable_and_ranks_nan_highest(build, target, dialect, dim, predicate):
    types = "tensor<?x?xf32>, tensor<?x?xi32>"
    inputs = f"ins(%x, %i : {types})" if dialect == "iree_linalg_ext" else ""
    source = f"""func.func @f(%x: tensor<?x?xf32>, %i: tensor<?x?xi32>) -> ({types}) {{
      %r:2 = {dialect}.sort dimension({dim}) {inputs} outs(%x, %i : {types}) {{
      ^bb0(%a: f32, %b: f32, %m: i32, %n: i32):
        %before = arith.cmpf {predicate}, %a, %b : f32
        {dialect}.yield %before : i1
      }} -> {types}
      return %r#0, %r#1 : {types} }}"""
    kernel = build(source, target)["f"]
    for shape in [(1, 1), (2, 3), (37, 130), (64, 16), (0, 5)]:
        x = with_ties_and_nan(*shape)
        order = descending(x, dim) if predicate == "oge" else np.argsort(x, dim, "stable")
        got = kernel(x, np.indices(shape, np.int32)[dim])
        assert_all_same(got, [np.take_along_axis(x, order, dim), order.astype(np.int32)])


def test_top_k_takes_in_what_its_outputs_hold(build):
    types = "tensor<?x3xf32>, tensor<?x3xi32>"
    source = f"""func.func @f(%x: tensor<?x?xf32>, %v: tensor<?x3xf32>, %i: tensor<?x3xi32>)
        -> ({types}) {{
      %r:2 = iree_linalg_ext.topk dimension(1) ins(%x : tensor<?x?xf32>) outs(%v, %i : {types}) {{
      ^bb0(%a: f32, %b: f32):
        %before = arith.cmpf ogt, %a, %b : f32
        iree_linalg_ext.yield %before : i1
      }} -> {types}
      return %r#0, %r#1 : {types} }}"""
    x = with_ties_and_nan(40, 12)
    order = descending(x, 1)[:, :3]
    got = build(source)["f"](x[:, :9], x[:, 9:], np.tile(np.int32([9, 10, 11]), (40, 1)))
    assert_all_same(got, [np.take_along_axis(x, order, 1), order.astype(np.int32)])


def test_stages_of_an_fft(build):
    types = "tensor<2x4xf32>, tensor<2x4xf32>"
    source = f"""func.func @f(%re: tensor<2x4xf32>, %im: tensor<2x4xf32>) -> ({types}) {{
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %cos1 = arith.constant dense<1.0> : tensor<1xf32>
      %sin1 = arith.constant dense<0.0> : tensor<1xf32>
      %cos2 = arith.constant dense<[1.0, 0.0]> : tensor<2xf32>
      %sin2 = arith.constant dense<[0.0, -1.0]> : tensor<2xf32>
      %a:2 = iree_linalg_ext.fft ins(%c1, %cos1, %sin1 : index, tensor<1xf32>, tensor<1xf32>)
          outs(%re, %im : {types}) : {types}
      %b:2 = iree_linalg_ext.fft ins(%c2, %cos2, %sin2 : index, tensor<2xf32>, tensor<2xf32>)
          outs(%a#0, %a#1 : {types}) : {types}
      return %b#0, %b#1 : {types} }}"""
    x = floats(2, 4) + 1j * floats(2, 4)
    reversed_bits = x[:, [0, 2, 1, 3]]
    re, im = build(source)["f"](reversed_bits.real, reversed_bits.imag)
    np.testing.assert_allclose(re + 1j * im, np.fft.fft(x), atol=1e-5)
