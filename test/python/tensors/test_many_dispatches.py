"""Programs of many dispatches: their values, their sizes and their growth."""

import numpy as np
import pytest
from support.checks import INDICES, assert_all_same, assert_same, on_both_apis, whole

import mlir_spirv_ext as spirv_ext
from benchmarks.models import _SERIES, dispatch_buffers
from mlir_spirv_runtime import ArgumentValueError, KernelAssertionError


@on_both_apis
def test_a_loop_on_data_carries_tensors_of_two_shapes(build, target):
    source = f"""!v = tensor<?xf32>
    !m = tensor<?x?xf32>
    func.func @f(%m: !m, %v: !v, %limit: f32) -> (!m, !v) {{
      {INDICES}
      %r:2 = scf.while (%a = %m, %x = %v) : (!m, !v) -> (!m, !v) {{
        %first = tensor.extract %x[%c0] : !v
        %more = arith.cmpf olt, %first, %limit : f32
        scf.condition(%more) %a, %x : !m, !v
      }} do {{
      ^body(%a: !m, %x: !v):
        %y = linalg.matvec ins(%a, %x : !m, !v) outs(%x : !v) -> !v
        %t = linalg.transpose ins(%a : !m) outs(%a : !m) permutation = [1, 0]
        scf.yield %t, %y : !m, !v
      }}
      return %r#0, %r#1 : !m, !v }}"""
    kernel = build(source, target)["f"]
    for limit in 0, 50, 5000:
        a, x = whole("f32", 9, 9, low=0, high=2), whole("f32", 9, low=1)
        got = kernel(a, x, limit)
        while x[0] < limit:
            a, x = a.T, x + a @ x
        assert_all_same(got, [a, x])


@on_both_apis
def test_a_loop_grows_its_tensor(build, target):
    source = f"""!v = tensor<?xi64>
    func.func @f(%x: !v, %n: index) -> !v {{
      {INDICES}
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> !v {{
        %squares = arith.muli %a, %a : !v
        %b = tensor.concat dim(0) %squares, %x : (!v, !v) -> !v
        scf.yield %b : !v
      }}
      return %r : !v }}"""
    x = want = np.int64([3, -70_000, 2**33 + 5])
    kernel = build(source, target)["f"]
    for trips in range(4):
        assert_same(kernel(x, trips), want)
        want = np.concatenate([want * want, x])


CACHE = """!c = tensor<?x4xf32>
func.func @f(%cache: !c, %row: tensor<1x4xf32>, %at: tensor<i64>) -> !c {
  %n = tensor.extract %at[] : tensor<i64>
  %i = arith.index_cast %n : i64 to index
  %r = tensor.insert_slice %row into %cache[%i, 0] [1, 4] [1, 1] : tensor<1x4xf32> into !c
  return %r : !c }"""


@on_both_apis
def test_a_cache_is_updated_in_place_and_never_outside(build, run_on, target):
    kernel, want = build(CACHE, target)["f"], whole("f32", 6, 4)
    cache, row = run_on(target).to_device(want), whole("f32", 1, 4, seed=1)
    for outside in 6, -1, 2**32 + 1:
        with pytest.raises(KernelAssertionError, match="insert_slice"):
            kernel(cache, row, np.array(outside))
    kernel(cache, row, np.array(2), out=cache)
    want[2] = row
    assert_same(cache.numpy(), want)


def test_a_reduction_of_more_than_32_bits_of_steps_is_refused(build):
    source = """!v = tensor<?xi32>
    func.func @f(%x: !v, %start: tensor<i32>) -> tensor<i32> {
      %r = linalg.generic {iterator_types = ["reduction", "reduction"], indexing_maps = [
          affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> ()>]}
          ins(%x, %x : !v, !v) outs(%start : tensor<i32>) {
      ^step(%a: i32, %b: i32, %total: i32):
        %p = arith.muli %a, %b : i32
        %next = arith.addi %total, %p : i32
        linalg.yield %next : i32
      } -> tensor<i32>
      return %r : tensor<i32> }"""
    kernel, start = build(source)["f"], np.array(1, np.int32)
    assert kernel(np.arange(10, dtype=np.int32), start) == 45 * 45 + 1
    with pytest.raises(ArgumentValueError, match=r"2\^31"):
        kernel(np.ones(65_537, np.int32), start)


@pytest.mark.parametrize("write", _SERIES.values(), ids=_SERIES)
def test_programs_grow_in_proportion(write):
    few, many = (spirv_ext.compile(write(count)) for count in (20, 200))
    assert len(many.spirv) <= 12 * len(few.spirv)
    assert len(dispatch_buffers(many)) <= 12 * len(dispatch_buffers(few))
    assert max(map(len, dispatch_buffers(many))) <= 16


def test_a_long_chain_of_slices_is_right(build):
    x = want = whole("f32", 128, 128, low=-99, high=99)
    for _ in range(30):
        want = np.hstack([want[:, :1], np.maximum(want[:, :-2], want[:, 2:]), want[:, -1:]])
    assert_same(build(_SERIES["slices"](30))["main"](x, x), want)
