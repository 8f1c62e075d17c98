"""A loop may get its size only from operands that another dimension indexes with a constant 0."""

import numpy as np
from support.checks import assert_all_same, assert_same, normal, whole, zeros


def test_argmax_of_one_repeated_row(build):
    f = build("""func.func @f(%x: tensor<1x100xf32>, %best: tensor<3xf32>, %where: tensor<3xi32>)
        -> (tensor<3xf32>, tensor<3xi32>) {
      %r:2 = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(i, k) -> (0, k)>, affine_map<(i, k) -> (i)>, affine_map<(i, k) -> (i)>]}
          ins(%x : tensor<1x100xf32>) outs(%best, %where : tensor<3xf32>, tensor<3xi32>) {
        ^step(%term: f32, %value: f32, %index: i32):
          %k = linalg.index 1 : index
          %position = arith.index_cast %k : index to i32
          %wins = arith.cmpf ogt, %term, %value : f32
          %next_value = arith.select %wins, %term, %value : f32
          %next_index = arith.select %wins, %position, %index : i32
          linalg.yield %next_value, %next_index : f32, i32
      } -> (tensor<3xf32>, tensor<3xi32>)
      return %r#0, %r#1 : tensor<3xf32>, tensor<3xi32> }""")["f"]
    x, best = normal("f32", 1, 100), np.array([0, 100, -100], np.float32)
    where = np.array([x.argmax(), 0, x.argmax()], np.int32)
    assert_all_same(f(x, best, zeros("i32", 3)), [np.maximum(best, x.max()), where])


def test_a_fast_product_that_is_searched_for_attention(build):
    source = """func.func @f(%a: tensor<8x16xf32>, %b: tensor<1x16x4xf32>) -> tensor<1x8x4xf32> {
      %zero = arith.constant dense<0.0> : tensor<1x8x4xf32>
      %squares = arith.mulf %a, %a : tensor<8x16xf32>
      %r = linalg.generic {iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
          affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (0, k, j)>,
          affine_map<(i, j, k) -> (0, i, j)>]}
          ins(%squares, %b : tensor<8x16xf32>, tensor<1x16x4xf32>) outs(%zero : tensor<1x8x4xf32>) {
        ^step(%first: f32, %second: f32, %total: f32):
          %term = arith.mulf %first, %second : f32
          %next = arith.addf %total, %term : f32
          linalg.yield %next : f32
      } -> tensor<1x8x4xf32>
      return %r : tensor<1x8x4xf32> }"""
    a, b = whole("f32", 8, 16), whole("f32", 1, 16, 4, seed=1)
    assert_same(build(source, matmul="fast")["f"](a, b), (a * a) @ b + 0)
