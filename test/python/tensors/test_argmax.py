"""Long reductions that keep a best term and its index give what their bodies say, term by term."""

import numpy as np
import pytest
from support.checks import assert_all_same, on_both_apis

from conformance.oracle import dtype_of

TORCH = """%next = arith.maximumf %x, %best : $T
  %better = arith.cmpf ogt, %x, %best : $T
  %where = arith.select %better, %i, %at : i32"""

JAX = """%less = arith.cmpf olt, %best, %x : $T
  %nan = arith.cmpf une, %best, %best : $T
  %keeps = arith.ori %less, %nan : i1
  %same = arith.cmpf oeq, %best, %x : $T
  %earlier = arith.cmpi slt, %at, %i : i32
  %tie = arith.andi %same, %earlier : i1
  %stays = arith.ori %keeps, %tie : i1
  %next = arith.select %keeps, %best, %x : $T
  %where = arith.select %stays, %at, %i : i32"""

SELECT = """%better = $COMPARE, %x, %best : $T
  %next = arith.select %better, %x, %best : $T
  %where = arith.select %better, %i, %at : i32"""


def torch_step(x, i, best, at):
    larger = np.where(
        (x == best) & np.signbit(best), x, np.where(x == best, best, np.maximum(x, best))
    )
    return larger, np.where(x > best, i, at)


def jax_step(x, i, best, at):
    keeps = (best < x) | np.isnan(best)
    return np.where(keeps, best, x), np.where(keeps | ((best == x) & (at < i)), at, i)


def selecting(compare, is_better):
    def step(x, i, best, at):
        return np.where(is_better(x, best), x, best), np.where(is_better(x, best), i, at)

    return SELECT.replace("$COMPARE", compare), step


def unsigned_less(x, y):
    return x.view(f"u{x.itemsize}") < y.view(f"u{y.itemsize}")


FORMS = {
    "torch": (TORCH, torch_step),
    "jax": (JAX, jax_step),
    "last": selecting("arith.cmpf oge", np.greater_equal),
    "unsigned": selecting("arith.cmpi ult", unsigned_less),
    "signed": selecting("arith.cmpi sgt", np.greater),
    # A NaN takes the lead and loses it to the next term, which no search for a best can find.
    "unordered": selecting("arith.cmpf ugt", lambda x, best: ~(x <= best)),
}


def source(form, element, dim, indices="%iota"):
    whole, row = f"tensor<?x?x{element}>", f"tensor<?x{element}>"
    kinds = ['"parallel"', '"reduction"'][:: 1 if dim else -1]
    return f"""#all = affine_map<(d0, d1) -> (d0, d1)>
    #row = affine_map<(d0, d1) -> (d{1 - dim})>
    func.func @f(%terms: {whole}, %given: tensor<?x?xi32>, %v: {row}, %p: tensor<?xi32>)
        -> ({row}, tensor<?xi32>) {{
      %iota = linalg.generic {{indexing_maps = [#all], iterator_types = ["parallel", "parallel"]}}
          outs(%given : tensor<?x?xi32>) {{
      ^bb0(%unused: i32):
        %index = linalg.index {dim} : index
        %i = arith.index_cast %index : index to i32
        linalg.yield %i : i32
      }} -> tensor<?x?xi32>
      %r:2 = linalg.generic {{indexing_maps = [#all, #all, #row, #row],
                             iterator_types = [{", ".join(kinds)}]}}
          ins(%terms, {indices} : {whole}, tensor<?x?xi32>) outs(%v, %p : {row}, tensor<?xi32>) {{
      ^bb0(%x: {element}, %i: i32, %best: {element}, %at: i32):
        {FORMS[form][0].replace("$T", element)}
        linalg.yield %next, %where : {element}, i32
      }} -> ({row}, tensor<?xi32>)
      return %r#0, %r#1 : {row}, tensor<?xi32> }}"""


def terms(element, rows, length):
    """Each row draws on a few special values, so that any of them may be its best."""
    random, dtype = np.random.default_rng(length), dtype_of(element)
    if dtype.kind == "i":
        specials = np.array([np.iinfo(dtype).min, -2, -1, 0, 1, np.iinfo(dtype).max], dtype)
    else:
        specials = np.array([-np.inf, -1, -1e-40, -0.0, 0, 1e-40, 1, np.inf, np.nan]).astype(dtype)
    odds = random.random((rows, len(specials))) ** 12
    return np.stack([random.choice(specials, length + 1, p=each / each.sum()) for each in odds])


def check(kernel, form, element, dim, shapes, shuffles=False):
    for rows, length in shapes:
        x, random = terms(element, rows, length), np.random.default_rng(0)
        state = [x[:, -1].copy(), random.integers(-1, length + 1, rows, np.int32)]
        x, indices = x[:, :-1], np.tile(np.arange(length, dtype=np.int32), (rows, 1))
        if shuffles:
            indices = random.permuted(indices, axis=1)
        got = kernel(*(each if dim else each.T for each in (x, indices)), *state)
        with np.errstate(invalid="ignore"):
            for term, index in zip(x.T, indices.T, strict=True):
                state = FORMS[form][1](term, index, *state)
        assert_all_same(got, state)


SHAPES = [(3, 0), (200, 1), (300, 33), (40, 4097)]


@on_both_apis
@pytest.mark.parametrize("form", ["torch", "jax"])
def test_the_forms_of_the_front_ends(build, target, form):
    kernel = build(source(form, "f32", 1), target, denormals="exact")["f"]
    check(kernel, form, "f32", 1, SHAPES)


@pytest.mark.parametrize(
    ("form", "element", "dim"),
    [
        ("torch", "f64", 0),
        ("jax", "f64", 1),
        ("last", "f16", 0),
        ("unsigned", "i8", 1),
        ("signed", "i64", 1),
        ("unordered", "f16", 1),
    ],
)
def test_other_types_and_bodies(build, form, element, dim):
    check(build(source(form, element, dim))["f"], form, element, dim, SHAPES[:3])


def test_ties_go_by_the_indices_that_are_given(build):
    kernel = build(source("jax", "f16", 1, "%given"))["f"]
    check(kernel, "jax", "f16", 1, [(100, 70)], shuffles=True)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_nan_freezes_the_index_of_a_row_that_is_searched_in_parts(build, dim):
    rows, length = 7, 4 * 4096 + 9
    x = np.random.default_rng(0).standard_normal((rows, length), np.float32).cumsum(1).round()
    stops = [0, 1, 4095, 4096, 9000, length - 1, length]
    for row, stop in zip(x, stops, strict=True):
        row[stop::5000] = np.nan
    shape = f"{rows}x{length}" if dim else f"{length}x{rows}"
    text = source("torch", "f32", dim).replace("?x?", shape).replace("?", str(rows))
    given = x if dim else x.T
    starts = np.full(rows, -np.inf, np.float32), np.full(rows, -1, np.int32)
    got = build(text)["f"](given, np.zeros(given.shape, np.int32), *starts)
    want = [row[:stop].argmax() if stop else -1 for row, stop in zip(x, stops, strict=True)]
    assert_all_same(got, [x.max(1), np.int32(want)])
