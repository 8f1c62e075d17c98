"""Sorts of more than one tile, and top-k."""

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, descending, noise, on_both_apis


def keys(*shape):
    """Many ties, among them NaN and both zeros."""
    numbers = np.float32([*range(-40, 40), -0.0, np.inf, -np.inf, np.nan])
    return np.random.default_rng(0).choice(numbers, shape)


def sort(shape, dim):
    """The values from the largest down in `%r#0`, with the payload in `%r#1`."""
    types = f"tensor<{shape}xf32>, tensor<{shape}xi32>"
    return f"""%r:2 = tm_tensor.sort dimension({dim}) outs(%x, %i : {types}) {{
      ^bb0(%a: f32, %b: f32, %m: i32, %n: i32):
        %before = arith.cmpf oge, %a, %b : f32
        tm_tensor.yield %before : i1
      }} -> {types}"""


def whole_sort(shape, dim):
    types = f"tensor<{shape}xf32>, tensor<{shape}xi32>"
    return f"""func.func @f(%x: tensor<{shape}xf32>, %i: tensor<{shape}xi32>) -> ({types}) {{
      {sort(shape, dim)}
      return %r#0, %r#1 : {types} }}"""


def top(shape, k):
    """As torch-mlir writes it. An unknown `k` is an argument, which is clamped after the sort."""
    rows = shape.split("x")[0]
    kept, sizes = f"{rows}x{k}", f"{rows}x{k}".replace("?x", "%rows, ").replace("x", ", ")
    sizes, types = sizes.replace("?", "%count"), f"tensor<{kept}xf32>, tensor<{kept}xi32>"
    return f"""func.func @f(%x: tensor<{shape}xf32>, %i: tensor<{shape}xi32>, %k: index)
        -> ({types}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {sort(shape, 1)}
      %rows = tensor.dim %r#0, %c0 : tensor<{shape}xf32>
      %length = tensor.dim %r#0, %c1 : tensor<{shape}xf32>
      %count = arith.minsi %k, %length : index
      %v = tensor.extract_slice %r#0[0, 0] [{sizes}] [1, 1]
          : tensor<{shape}xf32> to tensor<{kept}xf32>
      %p = tensor.extract_slice %r#1[0, 0] [{sizes}] [1, 1]
          : tensor<{shape}xi32> to tensor<{kept}xi32>
      return %v, %p : {types} }}"""


def check(kernel, shape, dim, *k):
    x, payload = keys(*shape), noise("i32", *shape)
    order = descending(x, dim)[:, : k[0]] if k else descending(x, dim)
    want = [np.take_along_axis(each, order, dim) for each in (x, payload)]
    assert_all_same(kernel(x, payload, *k), want)


def dispatches(kernel, shape, *k):
    return len(kernel.profile(keys(*shape), noise("i32", *shape), *k))


@on_both_apis
def test_long_rows_are_merged_stably(build, target):
    kernel = build(whole_sort("?x?", 1), target)["f"]
    for shape in [(300, 5), (3, 1023), (2, 1024), (3, 1025), (2, 4097), (1, 20_011), (2, 0)]:
        check(kernel, shape, 1)


@pytest.mark.parametrize(("shape", "dim"), [((70, 3), 1), ((5, 64), 1), ((9000, 2), 0)])
def test_static_sizes_with_the_largest_workgroups(build, vulkan, shape, dim):
    source = whole_sort("x".join(map(str, shape)), dim)
    check(build(source, vulkan.target)["f"], shape, dim)


def test_a_sort_reads_nothing_back(build):
    """Its loop would then take dispatches of its own to count."""
    kernel = build(whole_sort("?x?", 1))["f"]
    assert dispatches(kernel, (1, 8192)) - dispatches(kernel, (1, 1024)) == 3


@on_both_apis
def test_a_leading_slice_is_top_k(build, target):
    kernel = build(top("2x30000", 50), target)["f"]
    check(kernel, (2, 30_000), 1, 50)
    assert dispatches(kernel, (2, 30_000), 50) <= 4  # A whole sort merges five times.


def test_top_k_of_unknown_sizes(build):
    kernel = build(top("?x?", "?"))["f"]
    for shape, k in [((3, 7), 9), ((40, 100), 1), ((2, 9000), 256), ((2, 3000), 257), ((2, 9), 0)]:
        check(kernel, shape, 1, k)
    assert dispatches(kernel, (1, 30_000), 5) < dispatches(kernel, (1, 30_000), 30_000)


@pytest.mark.parametrize("elements", [["i8", "i64"], ["i8", "i1", "i16", "i1", "i32"]])
def test_several_keys(build, elements):
    types = ", ".join(f"tensor<2500x{each}>" for each in elements)
    numbers = range(len(elements))
    steps = "\n".join(
        f"""%less{n} = arith.cmpi ult, %a{n}, %b{n} : {each}
        %same{n} = arith.cmpi eq, %a{n}, %b{n} : {each}
        %before{n + 1} = arith.select %same{n}, %before{n}, %less{n} : i1"""
        for n, each in enumerate(elements)
    )
    source = f"""func.func @f({", ".join(f"%x{n}: tensor<2500x{elements[n]}>" for n in numbers)})
        -> ({types}) {{
      %before0 = arith.constant true
      %r:{len(elements)} = tm_tensor.sort dimension(0)
          outs({", ".join(f"%x{n}" for n in numbers)} : {types}) {{
      ^bb0({", ".join(f"%a{n}: {elements[n]}, %b{n}: {elements[n]}" for n in numbers)}):
        {steps}
        tm_tensor.yield %before{len(elements)} : i1
      }} -> {types}
      return {", ".join(f"%r#{n}" for n in numbers)} : {types} }}"""
    arrays = [noise(each, 2500, seed=n) for n, each in enumerate(elements)]
    arrays[-1] &= 7
    order = np.lexsort([each.view(f"u{each.itemsize}") for each in arrays])
    for got, array in zip(build(source)["f"](*arrays), arrays, strict=True):
        assert_same(got, array[order])


@pytest.mark.parametrize(
    ("element", "predicate"), [("f32", "ole"), ("bf16", "ugt"), ("f64", "olt")]
)
def test_floats_keep_their_bits_and_their_order(build, element, predicate):
    source = f"""func.func @f(%x: tensor<3000x{element}>) -> tensor<3000x{element}> {{
      %r = tm_tensor.sort dimension(0) outs(%x : tensor<3000x{element}>) {{
      ^bb0(%a: {element}, %b: {element}):
        %before = arith.cmpf {predicate}, %a, %b : {element}
        tm_tensor.yield %before : i1
      }} -> tensor<3000x{element}>
      return %r : tensor<3000x{element}> }}"""
    x = noise(element, 3000)
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40, -1e-40]
    x[::3] = np.random.default_rng(0).choice(specials, 1000)
    with np.errstate(invalid="ignore"):
        ranks = np.unique(x.astype(np.float64), return_inverse=True)[1]
    want = x[np.argsort(-ranks if "g" in predicate else ranks, kind="stable")]
    assert build(source)["f"](x).tobytes() == want.tobytes()
