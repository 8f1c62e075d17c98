"""Unusual but valid programs give the right value, and the rest a located error."""

import numpy as np
import pytest

import mlir_spirv_ext as spirv_ext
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


def sliced(division, type="index"):
    offset = f"arith.index_cast %sum : {type} to index"
    return f"""func.func @f(%x: tensor<8xi32>, %n: {type}) -> tensor<1xi32> {{
      %c3 = arith.constant 3 : {type}
      %quotient = arith.{division} %n, %c3 : {type}
      %sum = arith.addi %quotient, %c3 : {type}
      %offset = {offset}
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


@pytest.mark.parametrize(("division", "n"), [("divsi", -5), ("remsi", -5), ("remui", 2**32)])
def test_an_offset_that_the_host_cannot_follow_does_not_launch(build, division, n):
    with pytest.raises(ArgumentValueError, match="has a size or an offset"):
        build(sliced(division, "i64"))["f"](count(8), n)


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


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kernel("%x: memref<4x4xi32, strided<[1, 4]>>", ""), "contiguous and row-major"),
        (
            kernel(
                "%x: memref<64xi8>",
                "%v = memref.view %x[%c0][] : memref<64xi8> to memref<2xvector<3xi32>>",
            ),
            "a power of two",
        ),
        (
            kernel("", "%m = builtin.unrealized_conversion_cast %c0 : index to memref<?xi32>"),
            "not supported in a kernel",
        ),
        (kernel("", "").replace("@f", "@__builtin__WorkgroupId__"), "kept for SPIR-V"),
        ("func.func @f() { %c = arith.constant dense<[0, 1]> : tensor<2xi2> return }", "hold 'i2'"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(spirv_ext.CompileError, match=rf"<source>:\d+:\d+: error: .*{message}"):
        spirv_ext.compile(source)
