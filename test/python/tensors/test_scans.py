"""Long scans: the tree of float sums, and the bodies that are free of it or bound to a chain."""

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, noise, normal, on_both_apis

from conformance.oracle import dtype_of
from conformance.sums import running_sums


def scan(shape, dim, element="f32", step="arith.addf", inclusive="true"):
    """`shape` is spelt as in a type, such as `3x?`."""
    sizes = shape.split("x")
    whole = f"tensor<{shape}x{element}>"
    row = "tensor<" + "x".join([*sizes[:dim], *sizes[dim + 1 :], element]) + ">"
    return f"""func.func @f(%x: {whole}, %a: {row}) -> ({whole}, {row}) {{
      %r:2 = tm_tensor.scan dimension({dim}) inclusive({inclusive}) ins(%x : {whole})
          outs(%x, %a : {whole}, {row}) {{
      ^bb0(%total: {element}, %term: {element}):
        %next = {step} %total, %term : {element}
        tm_tensor.yield %next : {element}
      }} -> {whole}, {row}
      return %r#0, %r#1 : {whole}, {row} }}"""


def check(kernel, x, dim, want):
    last = np.take(want, -1, dim)
    assert_all_same(kernel(x, np.zeros_like(last)), [want, last])


@on_both_apis
def test_running_sums_along_memory_follow_the_tree(build, target):
    kernel = build(scan("?x?", 1), target)["f"]
    for shape in [(300, 1), (130, 32), (70, 33), (5, 1000), (2, 4096), (3, 4097), (1, 528_417)]:
        x = normal("f32", *shape)
        check(kernel, x, 1, running_sums(x, 1))
    start = normal("f32", 3)
    assert_same(kernel(np.zeros((3, 0), np.float32), start)[1], start)


@on_both_apis
def test_running_sums_across_memory_follow_the_tree(build, target):
    kernel = build(scan("?x?x?", 1), target)["f"]
    for shape in [(2, 31, 3), (3, 33, 70), (2, 4097, 3), (1, 528_417, 1)]:
        x = normal("f32", *shape)
        check(kernel, x, 1, running_sums(x, 1))


@pytest.mark.parametrize(
    ("shape", "dim"), [((9, 32), 1), ((9, 100), 1), ((2, 12_289), 1), ((1025, 5), 0)]
)
def test_static_sizes_give_the_same_bits(build, shape, dim):
    x = normal("f32", *shape)
    x[0, :] = -0.0
    check(build(scan("x".join(map(str, shape)), dim))["f"], x, dim, running_sums(x, dim))


def test_an_exclusive_scan_puts_its_start_into_the_first_block(build):
    x, start = normal("f32", 3, 200), normal("f32", 3, seed=1)
    terms = np.column_stack([start + x[:, 0], x[:, 1:-1]])
    want = np.column_stack([start, running_sums(terms, 1)])
    kernel = build(scan("3x200", 1, inclusive="false"))["f"]
    assert_all_same(kernel(x, start), [want, want[:, -1]])


@pytest.mark.parametrize(
    ("step", "chain", "options"),
    [("arith.addf", np.add, {"sums": "sequential"}), ("arith.mulf", np.multiply, {})],
)
def test_other_orders_stay_one_chain(build, step, chain, options):
    x = 1 + normal("f32", 3, 301) / 16
    check(build(scan("3x301", 1, step=step), **options)["f"], x, 1, chain.accumulate(x, 1))


@pytest.mark.parametrize(
    ("element", "step", "combine", "target"),
    [
        ("i8", "arith.addi", np.add, "vulkan1.1"),
        ("i64", "arith.addi", np.add, "vulkan1.2"),
        ("f32", "arith.maxnumf", np.fmax, "opencl"),
    ],
)
def test_a_scan_whose_order_is_free(build, element, step, combine, target):
    x = normal(element, 2, 5000) if element == "f32" else noise(element, 2, 5000)
    kernel = build(scan("2x5000", 1, element, step), target)["f"]
    check(kernel, x, 1, combine.accumulate(x, 1, x.dtype))


@pytest.mark.parametrize(("accumulate", "total"), [("declared", "bf16"), ("f32", "f32")])
def test_accumulate_widens_the_running_sum(build, accumulate, total):
    x = normal("bf16", 1000) + dtype_of("bf16").type(1)
    kernel = build(scan("1000", 0, "bf16"), accumulate=accumulate)["f"]
    check(kernel, x, 0, running_sums(x.astype(dtype_of(total)), 0).astype(x.dtype))


@on_both_apis
def test_a_later_block_begins_at_zero(build, target):
    """That shows only where adding an infinity to it saturates."""
    x = np.zeros((2, 40), dtype_of("f8E5M2"))
    x[0, :2] = x[1, 32:34] = np.inf, -57344
    got, _ = build(scan("2x40", 1, "f8E5M2"), target, overflow="saturate")["f"](x, x[:, 0])
    assert_same(got[:, -1], np.array([57344, 0], x.dtype))
