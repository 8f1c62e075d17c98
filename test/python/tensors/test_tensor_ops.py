"""The tensor ops, TOSA and the types that are restated before anything is scheduled."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, on_both_apis

from mlir_spirv_runtime import Error

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_pad_crops_where_it_is_negative(build):
    source = """func.func @f(%x: tensor<?xf32>, %low: index, %high: index) -> tensor<?xf32> {
      %fill = arith.constant -1.0 : f32
      %r = tensor.pad %x low[%low] high[%high] { ^bb0(%i: index): tensor.yield %fill : f32 }
          : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32> }"""
    kernel, wide = build(source)["f"], np.pad(X[0], 9, constant_values=-1)
    for low, high in [(2, 3), (-2, 1), (1, -4), (-1, -2), (-8, 5), (5, -8), (-3, -3)]:
        assert_same(kernel(X[0], low, high), wide[9 - low : 15 + high])


def test_concat_checks_the_other_sizes(build):
    source = """func.func @f(%x: tensor<?x?xf32>, %y: tensor<4x?xf32>) -> tensor<?x?xf32> {
      %r = tensor.concat dim(1) %x, %y, %x
          : (tensor<?x?xf32>, tensor<4x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32> }"""
    kernel = build(source)["f"]
    assert_same(kernel(X, -X[:, :1]), np.hstack([X, -X[:, :1], X]))
    with pytest.raises(Error, match="must agree in their other sizes"):
        kernel(X[:3], X)


def test_reshape_to_a_shape_from_data(build):
    source = """func.func @f(%x: tensor<?x6xf32>, %shape: tensor<2xi64>) -> tensor<?x?xf32> {
      %r = tensor.reshape %x(%shape) : (tensor<?x6xf32>, tensor<2xi64>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32> }"""
    kernel = build(source)["f"]
    for shape in [(3, 8), (-1, 2), (12, -1)]:
        assert_same(kernel(X, np.int64(shape)), X.reshape(shape))
    for shape in [(5, 5), (-1, 5), (-1, -1), (-3, -8)]:
        with pytest.raises(Error):
            kernel(X, np.int64(shape))


def test_gather_scatter_rank_and_dim(build):
    source = """func.func @f(%x: tensor<4x6xf32>, %i: tensor<2x1xi32>, %y: tensor<?x?xf32>,
                           %d: index) -> (tensor<2x4xf32>, tensor<4x6xf32>, index) {
      %g = tensor.gather %x[%i] gather_dims([1])
          : (tensor<4x6xf32>, tensor<2x1xi32>) -> tensor<2x4xf32>
      %n = arith.negf %g : tensor<2x4xf32>
      %s = tensor.scatter %n into %x[%i] scatter_dims([1]) unique
          : (tensor<2x4xf32>, tensor<4x6xf32>, tensor<2x1xi32>) -> tensor<4x6xf32>
      %rank = tensor.rank %y : tensor<?x?xf32>
      %size = tensor.dim %y, %d : tensor<?x?xf32>
      %p = arith.muli %rank, %size : index
      return %g, %s, %p : tensor<2x4xf32>, tensor<4x6xf32>, index }"""
    gathered, scattered, product = build(source)["f"](X, np.int32([[5], [1]]), X, 1)
    assert_all_same([gathered, scattered], [X.T[[5, 1]], X * np.float32([1, -1, 1, 1, 1, -1])])
    assert product == 12


def test_forall_with_shared_outputs(build):
    source = """func.func @f(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
      %r = scf.forall (%i, %j) = (0, 1) to (4, 6) step (2, 3) shared_outs(%o = %x)
          -> tensor<4x6xf32> {
        %s = tensor.extract_slice %o[%i, %j][1, 2][1, 1] : tensor<4x6xf32> to tensor<2xf32>
        %n = arith.negf %s : tensor<2xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %n into %o[%i, %j][1, 2][1, 1]
              : tensor<2xf32> into tensor<4x6xf32> } }
      return %r : tensor<4x6xf32> }"""
    want = X.copy()
    want[::2, [1, 2, 4, 5]] *= -1
    assert_same(build(source)["f"](X), want)


def test_softmax_of_a_format_without_nan(build):
    source = """func.func @f(%x: $T) -> $T {
      %r = linalg.softmax dimension(1) ins(%x : $T) outs(%x : $T) -> $T
      return %r : $T }""".replace("$T", "tensor<2x2xf4E2M1FN>")
    x, want = np.array([[[-6, -6], [-2, 4]], [[0.5, 0.5], [0, 1]]], ml_dtypes.float4_e2m1fn)
    assert_same(build(source)["f"](x), want)


def test_a_loop_that_the_output_lacks_is_a_reduction(build):
    source = """func.func @f(%x: tensor<4x6xf32>) -> tensor<4x1xf32> {
      %zero = arith.constant dense<0.0> : tensor<4x1xf32>
      %r = linalg.generic {iterator_types = ["parallel", "parallel"],
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>]}
          ins(%x : tensor<4x6xf32>) outs(%zero : tensor<4x1xf32>) {
      ^bb0(%term: f32, %total: f32):
        %next = arith.addf %total, %term : f32
        linalg.yield %next : f32 } -> tensor<4x1xf32>
      return %r : tensor<4x1xf32> }"""
    assert_same(build(source)["f"](X), X.sum(1, keepdims=True))


@on_both_apis
def test_an_assertion_sees_all_64_bits_of_an_index(build, target):
    source = """func.func @f(%x: tensor<6xf32>, %ids: tensor<2xi64>) -> tensor<2xf32> {
      %c6 = arith.constant 6 : index
      %r = tensor.generate { ^bb0(%n: index):
        %id = tensor.extract %ids[%n] : tensor<2xi64>
        %i = arith.index_cast %id : i64 to index
        %inside = arith.cmpi slt, %i, %c6 : index
        cf.assert %inside, "past the table"
        %v = tensor.extract %x[%i] : tensor<6xf32>
        tensor.yield %v : f32 } : tensor<2xf32>
      return %r : tensor<2xf32> }"""
    kernel = build(source, target)["f"]
    with pytest.raises(Error, match="past the table"):
        kernel(X[0], np.int64([0, 2**32 + 1]))
    assert kernel(X[0], np.int64([5, 1])).tolist() == [5, 1]


def test_signs_are_kept_at_the_boundary(build):
    source = """func.func @f(%x: tensor<2xui8>, %y: tensor<2xi8> {iree.abi.encoding = tensor<2xui8>})
        -> (tensor<2xui8>, tensor<2xi8> {iree.abi.encoding = tensor<2xui8>}) {
      %s = builtin.unrealized_conversion_cast %x : tensor<2xui8> to tensor<2xi8>
      %m = arith.maxui %s, %y : tensor<2xi8>
      %u = tensor.bitcast %m : tensor<2xi8> to tensor<2xui8>
      return %u, %m : tensor<2xui8>, tensor<2xi8> }"""
    got = build(source)["f"](np.uint8([200, 3]), np.uint8([1, 255]))
    assert_all_same(got, [np.uint8([200, 255])] * 2)


@on_both_apis
def test_complex_arithmetic(build, target):
    source = """func.func @f(%x: tensor<?x$C>, %y: tensor<?x$C>) -> tensor<?x$C> {
      %k = complex.constant [0.5 : f32, -2.0 : f32] : $C
      %r = linalg.map ins(%x, %y : tensor<?x$C>, tensor<?x$C>) outs(%x : tensor<?x$C>)
          (%a: $C, %b: $C, %out: $C) {
        %q = complex.div %a, %b : $C
        %e = complex.exp %a : $C
        %p = complex.mul %e, %k : $C
        %s = complex.add %p, %q : $C
        linalg.yield %s : $C }
      return %r : tensor<?x$C> }""".replace("$C", "complex<f32>")
    x, y = np.random.default_rng(0).standard_normal((2, 18), np.float32).view(np.complex64)
    got = build(source, target)["f"](x, y)
    np.testing.assert_allclose(got, np.exp(x) * (0.5 - 2j) + x / y, rtol=1e-5)


@on_both_apis
@pytest.mark.parametrize(
    ("name", "part", "pair"), [("f16", "float16", "complex32"), ("bf16", "bfloat16", "bcomplex32")]
)
def test_complex_numbers_of_16_bit_parts(build, target, name, part, pair):
    source = """func.func @f(%x: tensor<?x$C>, %k: $C) -> (tensor<?x$C>, $C) {
      %r = linalg.map ins(%x : tensor<?x$C>) outs(%x : tensor<?x$C>) (%a: $C, %out: $C) {
        %s = complex.add %a, %k : $C
        linalg.yield %s : $C }
      %n = complex.neg %k : $C
      return %r, %n : tensor<?x$C>, $C }""".replace("$C", f"complex<{name}>")
    x = np.random.default_rng(0).standard_normal((9, 2)).astype(part)
    k = np.array([0.1, -3]).astype(part)
    kernel = build(source, target)["f"]
    for scalar in (0.1 - 3j, k.view(pair)[0]):
        sums, negated = kernel(x.view(pair).ravel(), scalar)
        assert (sums.dtype, sums.tobytes()) == (pair, (x + k).tobytes())
        assert (negated.dtype, np.asarray(negated).tobytes()) == (pair, (-k).tobytes())


def test_tosa_broadcasts_dynamic_sizes(build):
    source = """func.func @f(%x: $T, %y: $T) -> $T {
      %r = tosa.sub %x, %y : ($T, $T) -> $T
      return %r : $T }""".replace("$T", "tensor<?x?xf32>")
    kernel = build(source)["f"]
    for x, y in [(X, X[::-1]), (X[:1], X), (X[:, :1], X[1:2]), (X[:1, :1], X[:1, :1])]:
        assert_same(kernel(x, y), x - y)
    with pytest.raises(Error, match="must be equal, or 1"):
        kernel(X, X[:2])


def test_tosa_averages_over_dynamic_sizes(build):
    source = """func.func @f(%x: $T) -> $T {
      %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %r = tosa.avg_pool2d %x, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 3>,
          pad = array<i64: 0, 0, 1, 0>, stride = array<i64: 2, 2>}
          : ($T, tensor<1xf32>, tensor<1xf32>) -> $T
      return %r : $T }""".replace("$T", "tensor<1x?x?x1xf32>")
    want = [[X[i : i + 2, max(j, 0) : j + 3].mean() for j in (-1, 1, 3)] for i in (0, 2)]
    assert_same(build(source)["f"](X.reshape(1, 4, 6, 1))[0, ..., 0], want)


def test_tosa_scatter_under_a_condition(build):
    source = """func.func @f(%x: $X, %i: $I, %u: $U, %c: tensor<i1>) -> $X {
      %r = "tosa.cond_if"(%c, %x, %i, %u) ({ ^bb0(%a: $X, %b: $I, %d: $U):
        %s = tosa.scatter %a, %b, %d : ($X, $I, $U) -> $X
        tosa.yield %s : $X
      }, { ^bb0(%a: $X, %b: $I, %d: $U):
        tosa.yield %a : $X
      }) : (tensor<i1>, $X, $I, $U) -> $X
      return %r : $X }"""
    for name, type in [("$X", "2x4x3xf32"), ("$I", "2x1xi32"), ("$U", "2x1x3xf32")]:
        source = source.replace(name, f"tensor<{type}>")
    kernel, x, indices = build(source)["f"], X.reshape(2, 4, 3), np.int32([[3], [1]])
    want = x.copy()
    want[[0, 1], [3, 1]] = -x[:, 0]
    assert_same(kernel(x, indices, -x[:, :1], np.array(True)), want)
    assert_same(kernel(x, indices, -x[:, :1], np.array(False)), x)


def test_tosa_does_not_fold_casts_of_small_floats(build):
    source = """func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
      %narrow = tosa.cast %x : (tensor<3xf32>) -> tensor<3xf8E4M3FN>
      %r = tosa.cast %narrow : (tensor<3xf8E4M3FN>) -> tensor<3xf32>
      return %r : tensor<3xf32> }"""
    assert_same(build(source)["f"](np.float32([0.3, 17, 1e4])), np.float32([0.3125, 16, np.nan]))
