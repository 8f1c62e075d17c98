"""A kernel that sums the rows of a value may run early to store it, but not before its inputs exist."""

import io

import numpy as np
from support.checks import assert_all_same, whole

X, ROWS, Y = "tensor<64x512xf32>", "tensor<64xf32>", "tensor<512x64xf32>"


def source(arguments, rest):
    """A product reads `%spread` too, so it is stored. `rest` makes the result of `%sums`."""
    return f"""func.func @f(%x: {X}, %y: {Y}{arguments}) -> (tensor<64x64xf32>, {ROWS}) {{
      %low = arith.constant dense<-100.0> : {ROWS}
      %peaks = linalg.reduce {{ arith.maximumf }} ins(%x : {X}) outs(%low : {ROWS}) dimensions = [1]
      %repeated = linalg.broadcast ins(%peaks : {ROWS}) outs(%x : {X}) dimensions = [1]
      %spread = arith.subf %x, %repeated : {X}
      %start = arith.constant dense<0.0> : tensor<64x64xf32>
      %product = linalg.matmul ins(%spread, %y : {X}, {Y}) outs(%start : tensor<64x64xf32>)
          -> tensor<64x64xf32>
      %ones = arith.constant dense<1.0> : {ROWS}
      %sums = linalg.reduce {{ arith.addf }} ins(%spread : {X}) outs(%ones : {ROWS}) dimensions = [1]
      %c0 = arith.constant 0 : index
      {rest}
      return %product, %result : tensor<64x64xf32>, {ROWS} }}"""


x, y = whole("f32", 64, 512), whole("f32", 512, 64, seed=1)
spread = x - x.max(axis=1, keepdims=True)
product, sums = spread @ y + 0, spread.sum(axis=1) + 1


def times_the_size_of(tensor):
    return f"""%size = tensor.dim {tensor}, %c0 : tensor<?xf32>
      %integer = arith.index_cast %size : index to i32
      %number = arith.sitofp %integer : i32 to f32
      %factors = tensor.splat %number : {ROWS}
      %result = arith.mulf %sums, %factors : {ROWS}"""


def test_it_runs_early_with_a_size_of_an_argument(build):
    reasons = io.StringIO()
    f = build(source(", %z: tensor<?xf32>", times_the_size_of("%z")), explain_to=reasons)["f"]
    assert "this one also reduces it" in reasons.getvalue()
    assert_all_same(f(x, y, x[0, :3]), [product, sums * 3])


def test_it_waits_for_a_size_from_data(build):
    rest = """%count = tensor.extract %n[%c0] : tensor<1xi32>
      %length = arith.index_cast %count : i32 to index
      %piece = tensor.extract_slice %x[0, 0] [1, %length] [1, 1] : tensor<64x512xf32> to tensor<?xf32>
      """ + times_the_size_of("%piece")
    f = build(source(", %n: tensor<1xi32>", rest))["f"]
    assert_all_same(f(x, y, np.array([3], np.int32)), [product, sums * 3])


def test_it_waits_for_a_constant_that_a_loop_needs_in_memory(build):
    rest = f"""%c1 = arith.constant 1 : index
      %result = scf.for %trip = %c0 to %n step %c1 iter_args(%before = %ones) -> {ROWS} {{
        %next = linalg.matvec ins(%product, %before : tensor<64x64xf32>, {ROWS}) outs(%sums : {ROWS})
            -> {ROWS}
        scf.yield %next : {ROWS}
      }}"""
    f = build(source(", %n: index", rest))["f"]
    assert_all_same(f(x, y, 1), [product, sums + product.sum(axis=1)])
