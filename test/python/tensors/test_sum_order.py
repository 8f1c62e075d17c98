"""Float sums follow one fixed tree, whatever the schedule; `sums="sequential"` gives one chain."""

import io
import re
from dataclasses import replace

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, normal, on_both_apis
from support.drivers import validate
from support.products import in_order, matmul

import mlir_spirv_ext
from conformance import hashes, long_sums
from conformance.long_sums import LONG_SUMS
from conformance.oracle import dtype_of
from conformance.sums import ordered_sum

LENGTHS = [33, 8225]
MAIN_CASES = ["f32-rows", "f32-columns", "f32-matmul", "f32-linear-fma"]


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sum(build, name):
    # The drivers' compilers are slow, so all but the main cases take turns on the targets.
    turn = list(LONG_SUMS).index(name) % 3
    targets = ["vulkan1.4", "opencl"]
    if name not in MAIN_CASES:
        targets = [[*targets, "vulkan1.2" if "f64" in name else "vulkan1.1"][turn]]
    outcomes = long_sums.check(LONG_SUMS[name], build, targets)
    assert all(outcome.checked for outcome in outcomes.values())
    faults = [f"[{target}] {fault}" for target, x in outcomes.items() for fault in x.faults]
    assert not faults, "\n".join(faults)


def test_the_check_tells_the_two_orders_apart(build):
    def load_the_other(source, target):
        return build(source, target, sums="sequential")

    case = replace(LONG_SUMS["f32-columns"], sizes=[(8, 32), (8, 40)])
    faults = long_sums.check(case, load_the_other, ["vulkan1.2"])["vulkan1.2"].faults
    assert faults
    assert all(fault.startswith("(8, 40)") for fault in faults)


@pytest.mark.parametrize(("target", "static_rows"), [("vulkan1.4", 1), ("opencl", 8)])
def test_a_row_has_the_same_bits_alone_among_8_and_among_1000(build, target, static_rows):
    source, (x, w, v) = hashes.MODEL.read_text(), hashes.model_inputs(1000)
    dynamic = build(source, target)["model"]
    static = build(source.replace("[%rows]", "").replace("<?x", f"<{static_rows}x"), target)[
        "model"
    ]
    hidden, shares = dynamic(x, w, v)
    for model, count in (dynamic, 1), (dynamic, 8), (static, static_rows):
        for rows in np.s_[:count], np.s_[-count:]:
            assert_all_same(model(x[rows], w, v), [hidden[rows], shares[rows]])


def norm_of(rows, columns):
    return f"""!x = tensor<{rows}x{columns}xf32>
    !sums = tensor<{rows}xf32>
    func.func @f(%x: !x, %start: !sums) -> !x {{
      %squares = arith.mulf %x, %x : !x
      %sums = linalg.reduce {{arith.addf}} ins(%squares : !x) outs(%start : !sums)
          dimensions = [1]
      %roots = math.sqrt %sums : !sums
      %spread = linalg.broadcast ins(%roots : !sums) outs(%x : !x) dimensions = [1]
      %y = arith.divf %x, %spread : !x
      return %y : !x
    }}"""


def check_norm(norm, rows, columns):
    x, start = normal("f32", rows, columns), np.full(rows, 1e-5, np.float32)
    want = x / np.sqrt(ordered_sum(start, x * x))[:, None]
    assert_same(norm(x, start), want, f"{rows} x {columns}")


@on_both_apis
@pytest.mark.parametrize("columns", ["?", 8225])
def test_a_norm_sums_as_a_plain_sum_does(build, target, columns):
    norm = build(norm_of("?", columns), target)["f"]
    shapes = [(rows, 8225) for rows in (1, 8, 130)]
    shapes += [(1000, 33), (8, 4096), (1, 524_289)] if columns == "?" else []
    for shape in shapes:
        check_norm(norm, *shape)


def as_a_gpu(device):
    """The compiler knows a GPU by its wide subgroups."""
    return re.sub(r"max_subgroup_size = \d+", "max_subgroup_size = 32", device.target)


@pytest.mark.parametrize("rows", [1, 600])
def test_a_gpu_holds_a_norm_whose_blocks_are_no_power_of_two(vulkan, rows):
    program = mlir_spirv_ext.compile(norm_of(rows, 1280), as_a_gpu(vulkan))
    check_norm(vulkan.load(program)["f"], rows, 1280)


def two_results(first, second, type="f32"):
    """Each step is an op on the term %x and its own total, %a or %b."""
    return f"""!x = tensor<?x?x{type}>
    !r = tensor<?x{type}>
    func.func @f(%xs: !x, %start: !r) -> (!r, !r) {{
      %r:2 = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>, affine_map<(i, k) -> (i)>]}}
          ins(%xs : !x) outs(%start, %start : !r, !r) {{
      ^step(%x: {type}, %a: {type}, %b: {type}):
        %next_a = {first} : {type}
        %next_b = {second} : {type}
        linalg.yield %next_a, %next_b : {type}, {type}
      }} -> (!r, !r)
      return %r#0, %r#1 : !r, !r
    }}"""


@pytest.mark.parametrize(
    ("second", "step", "order"),
    [
        ("arith.addf %b, %x", np.add, "tree"),
        ("arith.maximumf %b, %x", np.maximum, "tree"),
        ("arith.subf %b, %x", np.subtract, "sequential"),
        ("arith.mulf %b, %x", np.multiply, "sequential"),
    ],
)
def test_one_result_that_needs_its_order_keeps_the_whole_op_a_chain(build, second, step, order):
    kernel = build(two_results("arith.addf %x, %a", second))["f"]
    for length in LENGTHS:
        x, start = 1 + normal("f32", 5, length) / 64, normal("f32", 5, seed=1)
        total = ordered_sum(start, x, order=order)
        other = total if step is np.add else ordered_sum(start, x, order="sequential", step=step)
        assert_all_same(kernel(x, start), [total, other])


def test_a_total_that_is_used_again_stays_a_chain(build):
    kernel = build(two_results("arith.addf %x, %a", "arith.addf %b, %a"))["f"]
    x, start = normal("f32", 5, 200), normal("f32", 5, seed=1)
    totals = np.add.accumulate(np.column_stack([start, x]), axis=1)
    want = [totals[:, -1], ordered_sum(start, totals[:, :-1], order="sequential")]
    assert_all_same(kernel(x, start), want)


def row_sums(op, type):
    return f"""func.func @f(%x: tensor<?x?x{type}>, %start: tensor<?x{type}>) -> tensor<?x{type}> {{
      %r = linalg.reduce {{ {op} }} ins(%x : tensor<?x?x{type}>) outs(%start : tensor<?x{type}>)
          dimensions = [1]
      return %r : tensor<?x{type}>
    }}"""


@on_both_apis
def test_complex_sums_follow_the_tree(build, target):
    kernel = build(row_sums("complex.add", "complex<f32>"), target)["f"]
    for length in LENGTHS:
        x, start = (normal("f32", *s).view(np.complex64) for s in [(5, 2 * length), (10,)])
        assert kernel(x, start).tobytes() == ordered_sum(start, x).tobytes()


@on_both_apis
def test_a_complex_product_follows_the_tree(build, target):
    kernel = build(matmul(*["?x?xcomplex<f32>"] * 3), target)["f"]
    for length in 0, *LENGTHS:
        a, b, c = (
            normal("f32", rows, 2 * columns, seed=seed).view(np.complex64)
            for seed, (rows, columns) in enumerate([(3, length), (length, 5), (3, 5)])
        )
        x, y = a[:, None], b.T
        got = kernel(a, b, c)
        assert_same(got.real, ordered_sum(c.real, x.real * y.real - x.imag * y.imag))
        assert_same(got.imag, ordered_sum(c.imag, x.imag * y.real + x.real * y.imag))


def test_two_complex_sums_of_one_op_follow_the_tree(build):
    source = two_results("complex.add %a, %x", "complex.add %x, %b", "complex<f32>")
    x, start = (normal("f32", *s).view(np.complex64) for s in [(2, 200), (4,)])
    for got in build(source)["f"](x, start):
        assert got.tobytes() == ordered_sum(start, x).tobytes()


@on_both_apis
def test_a_sum_that_accumulates_in_f32_follows_the_tree_and_rounds_once(build, target):
    kernel = build(row_sums("arith.addf", "bf16"), target, accumulate="f32")["f"]
    # In a chain, each 1 is lost beside 2^24; in the tree, only those of the first and last blocks.
    x, start = np.ones((2, 100), np.float32), np.zeros(2, np.float32)
    x[:, 0], x[:, -1] = 2**24, -(2**24)
    narrow = dtype_of("bf16")
    want = ordered_sum(start, x).astype(narrow)
    assert want.all()
    assert_same(kernel(x.astype(narrow), start.astype(narrow)), want)


def test_a_format_without_zero_stays_a_chain(build):
    # A chain stops at 4, where the next 1 no longer rounds up.
    x = np.ones((2, 200), dtype_of("f8E8M0FNU"))
    want = ordered_sum(x[:, 0], x, order="sequential", zero=x[0, 0])
    assert_same(build(row_sums("arith.addf", "f8E8M0FNU"))["f"](x, x[:, 0]), want)


def test_the_mean_of_many_ones_is_one(build):
    x = np.ones((1, 1 << 25), np.float32)
    assert build(row_sums("arith.addf", "f32"), "opencl")["f"](x, np.float32([0])) == [1 << 25]


@pytest.mark.parametrize(("rows", "counts"), [(20, [20]), ("?", [3, 50, 70])])
def test_the_schedules_for_a_gpu_follow_the_tree(vulkan, rows, counts):
    target = as_a_gpu(vulkan)
    source, stages = matmul(f"{rows}x600xf32", "600x37xf32", f"{rows}x37xf32"), io.StringIO()
    program = mlir_spirv_ext.compile(source, target, print_stages_to=stages)
    assert 'schedule = "few-lines"' in stages.getvalue()
    validate(program.spirv, target)
    product = vulkan.load(program)["f"]
    for count in counts:
        a, b, c = normal("f32", count, 600), normal("f32", 600, 37), normal("f32", count, 37)
        assert_same(product(a, b, c), in_order(a, b, c))
