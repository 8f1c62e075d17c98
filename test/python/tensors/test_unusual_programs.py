"""Unusual but valid programs give the right value, and the rest a located error."""

import functools
import itertools

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, noise, on_every_target, zeros

import mlir_spirv_ext as spirv_ext
from conformance.inputs import nearest
from mlir_spirv_runtime import ArgumentValueError


def count(size, dtype=np.int32):
    return np.arange(size).astype(dtype)


def kernel(arguments, body):
    return f"""gpu.module @m {{
      gpu.func @f({arguments}) kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
        %c0 = arith.constant 0 : index
        {body}
        gpu.return
      }} }}"""


def mapped(index):
    return f"""func.func @f(%x: tensor<?xi32>, %like: tensor<?xi32>) -> tensor<?xi32> {{
      %r = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> ({index})>, affine_map<(i) -> (i)>]}}
          ins(%x : tensor<?xi32>) outs(%like : tensor<?xi32>) {{
        ^bb0(%value: i32, %_: i32):
          linalg.yield %value : i32
      }} -> tensor<?xi32>
      return %r : tensor<?xi32> }}"""


def sliced(division, type):
    return f"""func.func @f(%x: tensor<8xi32>, %n: {type}) -> tensor<1xi32> {{
      %c3 = arith.constant 3 : {type}
      %quotient = arith.{division} %n, %c3 : {type}
      %sum = arith.addi %quotient, %c3 : {type}
      %offset = arith.index_cast %sum : {type} to index
      %r = tensor.extract_slice %x[%offset][1][1] : tensor<8xi32> to tensor<1xi32>
      return %r : tensor<1xi32> }}"""


@pytest.mark.parametrize(
    ("type", "label", "others"), [("i8", -1, [0]), ("i32", -1, [0]), ("i64", 1, [2**32 + 1])]
)
def test_a_switch_compares_its_whole_flag(build, type, label, others):
    f = build(f"""func.func @f(%x: {type}) -> i1 {{
      %yes = arith.constant true
      %no = arith.constant false
      cf.switch %x : {type}, [default: ^exit(%no : i1), {label}: ^exit(%yes : i1)]
    ^exit(%r: i1):
      return %r : i1 }}""")["f"]
    assert f(label)
    assert not any(f(other) for other in others)


@pytest.mark.parametrize(
    ("index", "expected"),
    [("(i - 1) mod 5", [4, 0, 1, 2, 3]), ("(i - 1) floordiv 3 + 1", [0, 1, 1, 1, 2])],
)
def test_a_map_divides_negative_numbers(build, index, expected):
    assert build(mapped(index))["f"](count(5), count(5)).tolist() == expected


@pytest.mark.parametrize(
    ("index", "size", "message"), [("i - 1", 5, "before the start"), ("i mod 4", 2, "past the end")]
)
def test_a_map_that_leaves_its_operand_does_not_launch(build, index, size, message):
    with pytest.raises(ArgumentValueError, match=message):
        build(mapped(index))["f"](count(size), count(5))


@pytest.mark.parametrize(("division", "expected"), [("floordivsi", 1), ("ceildivsi", 2)])
def test_an_offset_divides_a_negative_number(build, division, expected):
    assert build(sliced(division, "i32"))["f"](count(8), -5).tolist() == [expected]


@pytest.mark.parametrize(
    ("division", "n", "expected"), [("divsi", -5, 2), ("remsi", -5, 1), ("remui", 2**32, 4)]
)
def test_an_offset_of_64_bits(build, division, n, expected):
    assert build(sliced(division, "i64"))["f"](count(8), n).tolist() == [expected]


def test_concat_checks_its_other_sizes(build):
    f = build("""func.func @f(%a: tensor<1x?xi32>, %b: tensor<1x?xi32>) -> tensor<2x?xi32> {
      %r = tensor.concat dim(0) %a, %b : (tensor<1x?xi32>, tensor<1x?xi32>) -> tensor<2x?xi32>
      return %r : tensor<2x?xi32> }""")["f"]
    with pytest.raises(ArgumentValueError, match="must agree"):
        f(count(4)[None], count(2)[None])


def test_a_loop_of_branches_on_tensors(build):
    f = build("""func.func @f(%x: tensor<?xi32>, %n: i32) -> tensor<?xi32> {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      cf.br ^head(%x, %n : tensor<?xi32>, i32)
    ^head(%t: tensor<?xi32>, %left: i32):
      %more = arith.cmpi sgt, %left, %zero : i32
      cf.cond_br %more, ^body, ^exit
    ^body:
      %twice = arith.addi %t, %t : tensor<?xi32>
      %fewer = arith.subi %left, %one : i32
      cf.br ^head(%twice, %fewer : tensor<?xi32>, i32)
    ^exit:
      return %t : tensor<?xi32> }""")["f"]
    assert f(count(5), 3).tolist() == [0, 8, 16, 24, 32]


def test_a_step_past_the_end_does_not_wrap(build):
    f = build("""func.func @f(%from: i8, %to: i8, %step: i8) -> i8 {
      %zero = arith.constant 0 : i8
      %one = arith.constant 1 : i8
      %r = scf.for %i = %from to %to step %step iter_args(%trips = %zero) -> i8 : i8 {
        %next = arith.addi %trips, %one : i8
        scf.yield %next : i8
      }
      return %r : i8 }""")["f"]
    assert [f(0, 127, 100), f(-128, 127, 100), f(0, 100, 100)] == [2, 3, 1]


def test_softmax(build):
    x = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    y = build("""func.func @f(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %r = linalg.softmax dimension(1) ins(%x : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>)
          -> tensor<?x?xf32>
      return %r : tensor<?x?xf32> }""")["f"](x)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_an_unsigned_narrow_index(build):
    body = """%byte = arith.constant 200 : i8
      %i = arith.index_castui %byte : i8 to index
      %value = memref.load %x[%i] : memref<256xi8>
      memref.store %value, %x[%c0] : memref<256xi8>"""
    x = count(256, np.uint8)
    build(kernel("%x: memref<256xi8>", body))["f"](x, grid=(1,))
    assert x[0] == 200


def test_an_atomic_body_uses_an_outer_memref(build):
    body = """memref.generic_atomic_rmw %x[%c0] : memref<?xi32> { ^bb0(%old: i32):
        %size = memref.dim %x, %c0 : memref<?xi32>
        %new = arith.index_cast %size : index to i32
        memref.atomic_yield %new : i32 }"""
    x = count(3)
    build(kernel("%x: memref<?xi32>", body))["f"](x, grid=(1,))
    assert x.tolist() == [3, 1, 2]


def test_a_chosen_memref_leaves_the_others_read_only(build):
    body = """%chosen = arith.select %first, %y, %z : memref<1xi32>
      %value = memref.load %x[%c0] : memref<1xi32>
      memref.store %value, %chosen[%c0] : memref<1xi32>"""
    arguments = "%first: i1, %x: memref<1xi32>, %y: memref<1xi32>, %z: memref<1xi32>"
    x, y, z = np.frombuffer(b"\7\0\0\0", np.int32), count(1), count(1)
    build(kernel(arguments, body))["f"](False, x, y, z, grid=(1,))
    assert (y[0], z[0]) == (0, 7)


@pytest.mark.parametrize(("overflow", "expected"), [("ieee", np.nan), ("saturate", 448)])
@pytest.mark.parametrize(
    "op",
    [
        "vector.reduction <add>, %v : vector<2xf8E4M3FN> into f8E4M3FN",
        "vector.multi_reduction <mul>, %v, %s [0] : vector<2xf8E4M3FN> to f8E4M3FN",
    ],
)
def test_constants_are_reduced_as_other_values_are(build, op, overflow, expected):
    source = f"""func.func @f() -> f8E4M3FN {{
      %v = arith.constant dense<448.0> : vector<2xf8E4M3FN>
      %s = arith.constant 448.0 : f8E4M3FN
      %r = {op}
      return %r : f8E4M3FN }}"""
    np.testing.assert_equal(float(build(source, overflow=overflow)["f"]()), expected)


@on_every_target
@pytest.mark.parametrize(
    ("type", "kind", "reference", "empty"),
    [
        ("f8E4M3FN", "add", np.add, 0),
        ("f4E2M1FN", "mul", np.multiply, 1),
        ("f4E2M1FN", "minnumf", np.fmin, 6),
        ("f8E5M2", "minimumf", np.minimum, np.inf),
        ("f8E4M3FN", "maximumf", np.maximum, -448),
        ("bf16", "maxnumf", np.fmax, np.nan),
        ("i8", "minsi", np.minimum, 127),
        ("i8", "maxsi", np.maximum, -128),
        ("i8", "and", np.bitwise_and, -1),
    ],
)
def test_a_masked_reduction(build, target, type, kind, reference, empty):
    body = f"""%v = vector.load %x[%c0] : memref<4xT>, vector<4xT>
      %mask = vector.load %kept[%c0] : memref<4xi1>, vector<4xi1>
      %r = vector.mask %mask {{ vector.reduction <{kind}>, %v : vector<4xT> into T }}
          : vector<4xi1> -> T
      memref.store %r, %y[%c0] : memref<1xT>"""
    source = kernel("%x: memref<4xT>, %kept: memref<4xi1>, %y: memref<1xT>", body)
    f = build(source.replace("T", type), target)["f"]
    x, y = nearest(type, np.array([3, -2, 1, -4])), zeros(type, 1)
    for kept in map(np.array, itertools.product([False, True], repeat=4)):
        f(x, kept, y, grid=(1,))
        expected = functools.reduce(reference, x[kept]) if kept.any() else empty
        np.testing.assert_equal(float(y[0]), float(expected))


def test_masked_sums_of_products(build):
    body = """%c2 = arith.constant 2 : index
      %a = vector.load %x[%c0, %c0] : memref<3x3xf16>, vector<3x3xf16>
      %b = vector.extract %a[0] : vector<3xf16> from vector<3x3xf16>
      %mask = vector.create_mask %c2, %n : vector<3x3xi1>
      %sum = vector.mask %mask {
        vector.multi_reduction <add>, %a, %b [1] : vector<3x3xf16> to vector<3xf16>
      } : vector<3x3xi1> -> vector<3xf16>
      %dot = vector.mask %mask {
        vector.contract {iterator_types = ["parallel", "reduction"], indexing_maps = [
            affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
            %a, %b, %sum : vector<3x3xf16>, vector<3xf16> into vector<3xf16>
      } : vector<3x3xi1> -> vector<3xf16>
      %r = vector.mask %mask { vector.outerproduct %dot, %b, %a : vector<3xf16>, vector<3xf16> }
          : vector<3x3xi1> -> vector<3x3xf16>
      vector.store %r, %x[%c0, %c0] : memref<3x3xf16>, vector<3x3xf16>"""
    f = build(kernel("%x: memref<3x3xf16>, %n: index", body))["f"]
    for n in range(4):
        x = count(9, np.float16).reshape(3, 3) + 1
        mask = np.outer(np.arange(3) < 2, np.arange(3) < n)
        dot = x[0] + (x * mask).sum(1) + (x * mask) @ x[0]
        expected = x + np.outer(dot, x[0]) * mask
        f(x, n, grid=(1,))
        assert_same(x, expected)


@on_every_target
def test_a_parallel_loop_with_reductions(build, target):
    body = """%c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %start = memref.load %x[%c0, %c0] : memref<2x4xbf16>
      %r:2 = scf.parallel (%i, %j) = (%c0, %c1) to (%c2, %n) step (%c1, %c2)
          init (%start, %start) -> (bf16, bf16) {
        %v = memref.load %x[%i, %j] : memref<2x4xbf16>
        scf.reduce(%v, %v : bf16, bf16) { ^bb0(%a: bf16, %b: bf16):
          %sum = arith.addf %a, %b : bf16
          scf.reduce.return %sum : bf16
        }, { ^bb0(%a: bf16, %b: bf16):
          %product = arith.mulf %a, %b : bf16
          scf.reduce.return %product : bf16
        }
      }
      memref.store %r#0, %x[%c0, %c0] : memref<2x4xbf16>
      memref.store %r#1, %x[%c0, %c1] : memref<2x4xbf16>"""
    f = build(kernel("%x: memref<2x4xbf16>, %n: index", body), target)["f"]
    for n, expected in (0, [1, 1]), (2, [9, 12]), (4, [21, 384]):
        x = nearest("bf16", np.arange(1, 9)).reshape(2, 4)
        f(x, n, grid=(1,))
        assert x[0, :2].tolist() == expected


def test_padding_that_depends_on_its_place(build):
    f = build("""func.func @f(%x: tensor<?xi32>) -> tensor<?xi32> {
      %r = tensor.pad %x low[2] high[1] { ^bb0(%i: index):
        %place = arith.index_cast %i : index to i32
        tensor.yield %place : i32
      } : tensor<?xi32> to tensor<?xi32>
      return %r : tensor<?xi32> }""")["f"]
    assert f(count(2) + 10).tolist() == [0, 1, 10, 11, 4]


def test_reshape(build):
    f = build("""func.func @f(%x: tensor<?x3xi32>, %s: tensor<i32>, %n: i32)
        -> (tensor<?x?xi32>, tensor<?x4xi32>, tensor<1x1xi32>, tensor<i32>) {
      %two = arith.constant 2 : i32
      %listed = tensor.from_elements %two, %n : tensor<2xi32>
      %known = arith.constant dense<[3, 4]> : tensor<2xindex>
      %ones = arith.constant dense<1> : tensor<2xindex>
      %none = tensor.empty() : tensor<0xindex>
      %a = tensor.reshape %x(%listed) : (tensor<?x3xi32>, tensor<2xi32>) -> tensor<?x?xi32>
      %b = tensor.reshape %a(%known) : (tensor<?x?xi32>, tensor<2xindex>) -> tensor<?x4xi32>
      %c = tensor.reshape %s(%ones) : (tensor<i32>, tensor<2xindex>) -> tensor<1x1xi32>
      %d = tensor.reshape %c(%none) : (tensor<1x1xi32>, tensor<0xindex>) -> tensor<i32>
      return %a, %b, %c, %d : tensor<?x?xi32>, tensor<?x4xi32>, tensor<1x1xi32>, tensor<i32> }""")
    x, s = count(12).reshape(4, 3), np.array(7, np.int32)
    assert_all_same(f["f"](x, s, 6), [x.reshape(2, 6), x.reshape(3, 4), s.reshape(1, 1), s])
    with pytest.raises(ArgumentValueError, match="needs a size"):
        f["f"](x, s, 5)


@pytest.mark.parametrize(("plain", "outer"), [("5x7", "4x3"), ("?x?", "?x?")])
def test_pack_and_unpack(build, plain, outer):
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 2]"
    plain, packed = f"tensor<{plain}xf8E5M2>", f"tensor<{outer}x2x2xf8E5M2>"
    f = build(f"""func.func @f(%x: {plain}, %like: {packed}) -> ({packed}, {plain}) {{
      %one = arith.constant 1.0 : f8E5M2
      %p = linalg.pack %x padding_value(%one : f8E5M2) {layout} into %like : {plain} -> {packed}
      %u = linalg.unpack %p {layout} into %x : {packed} -> {plain}
      return %p, %u : {packed}, {plain} }}""")["f"]
    x = noise("f8E5M2", 5, 7)
    tiles = np.pad(x, (0, 1), constant_values=1).reshape(3, 2, 4, 2).transpose(2, 0, 1, 3)
    assert_all_same(f(x, np.zeros_like(tiles)), [tiles, x])


def test_constants_in_resources(build):
    kernels = build(
        """func.func @t() -> tensor<3xbf16> {
          %r = arith.constant dense_resource<w> : tensor<3xbf16>
          return %r : tensor<3xbf16> }"""
        + kernel(
            "%x: memref<3xbf16>",
            """%w = memref.get_global @w : memref<3xbf16>
            memref.copy %w, %x : memref<3xbf16> to memref<3xbf16>""",
        ).replace("{", "{ memref.global constant @w : memref<3xbf16> = dense_resource<w>", 1)
        + '{-# dialect_resources: {builtin: {w: "0x02000000803F00C0003F"}} #-}'
    )
    x = zeros("bf16", 3)
    kernels["f"](x, grid=(1,))
    assert x.tolist() == kernels["t"]().tolist() == [1, -2, 0.5]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kernel("%x: memref<4x4xi32, strided<[0, 1]>>", ""), "contiguous and row-major"),
        (
            kernel(
                "%x: memref<64xi8>",
                "%v = memref.view %x[%c0][] : memref<64xi8> to memref<2xvector<3xi32>>",
            ),
            "a power of two",
        ),
        (
            kernel("", "%m = builtin.unrealized_conversion_cast %c0 : index to memref<?xi32>"),
            "unrealized_conversion_cast' op is not supported",
        ),
        (kernel("", "").replace("@f", "@__builtin__WorkgroupId__"), "kept for SPIR-V"),
        (
            """func.func @f(%x: tensor<?xi8>, %y: tensor<?x?xi8>, %n: index) {
              linalg.pack %x inner_dims_pos = [0] inner_tiles = [%n] into %y
                  : tensor<?xi8> -> tensor<?x?xi8> return }""",
            "tiles of a constant size",
        ),
    ],
)
def test_refusals(source, message):
    with pytest.raises(spirv_ext.CompileError, match=rf"<source>:\d+:\d+: error: .*{message}"):
        spirv_ext.compile(source)


def test_vector_code_beside_integer_arithmetic_of_unknown_size(build):
    source = """func.func @f(%x: tensor<?xi32>, %start: tensor<i32>) -> tensor<i32> {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0 : i32
      %twice = arith.addi %x, %x : tensor<?xi32>
      %sum = linalg.reduce { arith.addi } ins(%twice : tensor<?xi32>) outs(%start : tensor<i32>)
          dimensions = [0]
      %pair = vector.transfer_read %x[%c0], %zero : tensor<?xi32>, vector<2xi32>
      %total = tensor.extract %sum[] : tensor<i32>
      %more = vector.reduction <add>, %pair, %total : vector<2xi32> into i32
      %r = tensor.from_elements %more : tensor<i32>
      return %r : tensor<i32> }"""
    assert build(source)["f"](np.int32([1, 2, 3]), np.array(10, np.int32)) == 25
