"""Loads, stores and views in `gpu.func` kernels, in each kind of memory."""

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_moves_whole_words,
    assert_same,
    each,
    held_by,
    noise,
    on_every_target,
    whole,
    zeros,
)
from support.gpu_kernels import ONE, WIDTHS, kernel, scoped

import mlir_spirv_ext as spirv_ext
from conformance.formats import SMALL_FLOATS
from conformance.inputs import all_codes
from conformance.oracle import bits_of


@on_every_target
def test_neighbouring_threads_store_parts_of_one_word(build, target):
    types = held_by(target, WIDTHS + " i4 i8 i16 f16 f64")
    body = """
      %rows = memref.dim %x_i1, %c0 : memref<?x?xi1>
      %columns = memref.dim %x_i1, %c1 : memref<?x?xi1>
      %row = arith.remui %i, %rows : index
      %column = arith.divui %i, %rows : index
      %inside = arith.cmpi ult, %column, %columns : index
      scf.if %inside {"""
    body += each(
        """%v_$T = memref.load %x_$T[%row, %column] : memref<?x?x$T>
        memref.store %v_$T, %y_$T[%column, %row] : memref<?x?x$T>""",
        types,
    )
    arguments = each("%x_$T: memref<?x?x$T>, %y_$T: memref<?x?x$T>", types, ",")
    arrays = [(noise(type, 301, 67), noise(type, 68, 301, seed=1)) for type in types]
    want = [np.concatenate([x.T, y[-1:]]) for x, y in arrays]
    run = build(kernel(arguments, body + "}", (3, 1, 1)), target)["k"]
    run(*(array for pair in arrays for array in pair), grid=(7000, 1, 1))
    assert_all_same([y for _, y in arrays], want)


ANY_2D = "strided<[?, ?], offset: ?>"
# Each makes %v of the 6x8 matrix %x; %two is a 2 that the compiler cannot see.
VIEWS = [
    (
        "%v = memref.subview %x[%two, 1] [%two, 3] [%two, %two] : $X to $V",
        f"?x3x$T, {ANY_2D}",
        lambda x: x[2:6:2, 1:7:2],
    ),
    (
        """%r = memref.subview %x[1, %two] [4, 1] [1, 1]
            : $X to memref<4x$T, strided<[?], offset: ?>>
        %v = memref.expand_shape %r [[0, 1]] output_shape [2, 2]
            : memref<4x$T, strided<[?], offset: ?>> into $V""",
        f"2x2x$T, {ANY_2D}",
        lambda x: x[1:5, 2].reshape(2, 2),
    ),
    (
        """%r = memref.collapse_shape %x [[0, 1]] : $X into memref<?x$T>
        %n = arith.muli %two, %c8 : index
        %v = memref.expand_shape %r [[0, 1]] output_shape [%n, 3] : memref<?x$T> into $V""",
        "?x3x$T",
        lambda x: x.reshape(16, 3),
    ),
    (
        "%v = memref.transpose %x (a, b) -> (b, a) : $X to $V",
        "?x?x$T, strided<[1, ?]>",
        lambda x: x.T,
    ),
    (
        """%b, %o, %n:2, %s:2 = memref.extract_strided_metadata %x
            : $X -> memref<$T>, index, index, index, index, index
        %rank = memref.rank %x : $X
        %v = memref.reinterpret_cast %b to offset: [%s#1], sizes: [%n#0, %rank],
            strides: [%c3, %s#0] : memref<$T> to $V""",
        f"?x?x$T, {ANY_2D}",
        lambda x: x.ravel()[1 + 3 * np.arange(6)[:, None] + 8 * np.arange(2)],
    ),
    (
        """%a = memref.assume_alignment %x, 16 : $X
        %v = memref.cast %a : $X to $V""",
        "6x8x$T",
        lambda x: x,
    ),
    (
        """%is = arith.cmpi eq, %two, %c2 : index
        %a = arith.select %is, %other, %x : $X
        %v = scf.if %is -> $X { scf.yield %a : $X } else { scf.yield %x : $X }""",
        "?x?x$T",
        lambda x: x[::-1],
    ),
    (
        """%w, %v = scf.for %n = %c0 to %two step %c1 iter_args(%a = %x, %b = %other) -> ($X, $X) {
          scf.yield %b, %a : $X, $X
        }""",
        "?x?x$T",
        lambda x: x[::-1],
    ),
]


@on_every_target
@pytest.mark.parametrize("type", ["f4E2M1FN", "bf16"])
def test_views(build, target, type):
    body = ""
    for number, (text, view, _) in enumerate(VIEWS):
        text += f"""
          %rows = memref.dim %v, %c0 : $V
          %last = arith.subi %two, %c1 : index
          %columns = memref.dim %v, %last : $V
          %to = memref.subview %y[{number}, 0, 0] [1, %rows, %columns] [1, 1, 1]
              : memref<?x16x8x$T> to memref<?x?x$T, strided<[8, 1], offset: {number * 128}>>
          memref.copy %v, %to : $V to memref<?x?x$T, strided<[8, 1], offset: {number * 128}>>"""
        body += scoped(text.replace("$V", f"memref<{view}>").replace("$X", "memref<?x?x$T>"))
    arguments = "%x: memref<?x?x$T>, %other: memref<?x?x$T>, %y: memref<?x16x8x$T>, %two: index"
    x, y = noise(type, 6, 8), zeros(type, len(VIEWS), 16, 8)
    want = y.copy()
    for matrix, (_, _, view) in zip(want, VIEWS, strict=True):
        matrix[: len(view(x)), : view(x).shape[1]] = view(x)
    run = build(each(kernel(arguments, body), [type]), target)["k"]
    run(x, x[::-1].copy(), y, 2, grid=ONE)
    assert_all_same(y, want)


@pytest.mark.parametrize("target", ["vulkan1.1", "opencl"])
def test_copies_between_memrefs_of_vectors(build, target):
    elements = ["4xf32", "3xi8", "2x2xbf16", "1xf32"]
    copies = """%v = memref.load %from_$T[%c0, %c0] : $M
      memref.store %v, %to_$T[%c0, %c1] : $M
      %w = vector.load %from_$T[%c0, %c1] : $M, vector<$T>
      vector.store %w, %to_$T[%c0, %c0] : $M, vector<$T>
      memref.copy %from_$T, %last_$T : $M to $M"""
    arrays, want = [], []
    for element in elements:
        *shape, type = element.split("x")
        x = noise(type, 1, 2, *map(int, shape))
        arrays += [x, np.zeros_like(x), np.zeros_like(x)]
        want += [x, x[:, ::-1], x]
    memref = "memref<1x2xvector<$T>>"
    arguments = each("%from_$T: $M, %to_$T: $M, %last_$T: $M".replace("$M", memref), elements, ",")
    body = each(scoped(copies.replace("$M", memref)), elements)
    build(kernel(arguments, body), target)["k"](*arrays, grid=ONE)
    assert_all_same(arrays, want)


@on_every_target
def test_typed_views_of_bytes_and_memrefs_of_vectors(build, target):
    arguments = """%bytes: memref<64xi8>, %shift: index, %x: memref<?xvector<3xi8>>,
        %y: memref<?xvector<4xbf16>>, %one: memref<i8>"""
    body = """
      %floats = memref.view %bytes[%shift][] : memref<64xi8> to memref<2x2xf32>
      %halves = memref.view %bytes[%c32][%c8] : memref<64xi8> to memref<?xbf16>
      %f = memref.load %floats[%c1, %i] : memref<2x2xf32>
      %h = arith.truncf %f : f32 to bf16
      memref.store %h, %halves[%i] : memref<?xbf16>
      %v = memref.load %x[%i] : memref<?xvector<3xi8>>
      %b = memref.load %one[] : memref<i8>
      %bs = vector.broadcast %b : i8 to vector<1xi8>
      %w = vector.shuffle %v, %bs [2, 1, 0, 3] : vector<3xi8>, vector<1xi8>
      %z = arith.sitofp %w : vector<4xi8> to vector<4xbf16>
      memref.store %z, %y[%i] : memref<?xvector<4xbf16>>"""
    floats, x, y = whole("f32", 16), noise("i8", 2, 3), zeros("bf16", 2, 4)
    data, want = floats.view(np.int8).copy(), floats.view(np.int8).copy()
    want[32:36] = floats[5:7].astype(y.dtype).view(np.int8)
    run = build(kernel(arguments, body), target)["k"]
    run(data, 12, x, y, np.array(7, np.int8), grid=(2, 1, 1))
    assert_all_same([data, y], [want, np.c_[x[:, ::-1], [7, 7]].astype(y.dtype)])


@on_every_target
@pytest.mark.parametrize("types", ["f4E2M1FN i1", "f8E5M2 bf16", "f32 i64"])
def test_vectors_of_any_length_at_any_alignment(build, target, types):
    types = held_by(target, types)
    # A length, and the steps between threads in the source and in the destination.
    moves = [(1, 1, 1), (3, 2, 3), (8, 1, 9), (8, 8, 12), (7, 4, 8), (32, 3, 32), (32, 32, 34)]
    body = "".join(
        scoped(f"""
          %from = affine.apply affine_map<(i) -> (i * {source} + {source})>(%i)
          %to = affine.apply affine_map<(i) -> (i * {destination} + {512 * number})>(%i)
          %v = vector.load %x_$T[%from] : memref<?x$T>, vector<{length}x$T>
          vector.store %v, %y_$T[%to] : memref<?x$T>, vector<{length}x$T>""")
        for number, (length, source, destination) in enumerate(moves)
    )
    arguments = each("%x_$T: memref<?x$T>, %y_$T: memref<?x$T>", types, ",")
    arrays = [(noise(type, 512), noise(type, 512 * len(moves), seed=1)) for type in types]
    want = [y.copy() for _, y in arrays]
    for (x, _), y in zip(arrays, want, strict=True):
        for number, (length, source, destination) in enumerate(moves):
            for i in range(9):
                y[512 * number + i * destination :][:length] = x[(i + 1) * source :][:length]
    run = build(kernel(arguments, each(body, types), (3, 1, 1)), target)["k"]
    run(*(array for pair in arrays for array in pair), grid=(3, 1, 1))
    assert_all_same([y for _, y in arrays], want)


@on_every_target
@pytest.mark.parametrize(
    ("offset", "promise"),
    [("arith.muli %i, %c8 : index", ""), ("arith.addi %i, %n : index", "{alignment = 8}")],
)
def test_aligned_fp8_vectors_move_whole_words(build, target, offset, promise):
    body = f"""
      %at = {offset}
      %v = vector.load %x[%at] {promise} : memref<?xf8E4M3FN>, vector<8xf8E4M3FN>
      %w = arith.negf %v : vector<8xf8E4M3FN>
      vector.store %w, %x[%at] {promise} : memref<?xf8E4M3FN>, vector<8xf8E4M3FN>"""
    source = kernel("%x: memref<?xf8E4M3FN>, %n: index", body)
    assert_moves_whole_words(spirv_ext.compile(source, target=target))
    x = noise("f8E4M3FN", 8)
    want = -x
    build(source, target)["k"](x, 0, grid=ONE)
    assert_same(x, want)


@on_every_target
@pytest.mark.parametrize("flags", ["none", "nnan", "ninf"])
def test_every_code_of_a_word_widens_in_a_loop(build, target, flags):
    types = [type for type in SMALL_FLOATS if bits_of(type) <= 8]
    body = scoped(f"""
      %n = memref.dim %x_$T, %c0 : memref<?x$T>
      scf.for %at = %c0 to %n step %c8 {{
        %v = vector.load %x_$T[%at] : memref<?x$T>, vector<8x$T>
        %w = arith.extf %v fastmath<{flags}> : vector<8x$T> to vector<8xf32>
        vector.store %w, %y_$T[%at] : memref<?xf32>, vector<8xf32>
      }}""")
    arguments = each("%x_$T: memref<?x$T>, %y_$T: memref<?xf32>", types, ",")
    # A cycle of odd length brings each code to each lane.
    codes = [np.tile(np.resize(all_codes(type), 257), 8) for type in types]
    arrays = [(x, zeros("f32", len(x))) for x in codes]
    run = build(kernel(arguments, each(body, types)), target)["k"]
    run(*(array for pair in arrays for array in pair), grid=ONE)
    for type, (x, y) in zip(types, arrays, strict=True):
        want = x.astype(np.float32)
        poison = {"none": np.zeros(len(x), bool), "nnan": np.isnan(want), "ninf": np.isinf(want)}
        assert_same(y[~poison[flags]], want[~poison[flags]], type)


@on_every_target
def test_workgroup_and_private_memory(build, target):
    types = held_by(target, WIDTHS)
    shared = "memref<33x$T, #gpu.address_space<workgroup>>"
    own = "memref<3x$T, #gpu.address_space<private>>"
    memory = f"workgroup({each(f'%shared_$T: {shared}', types, ',')})"
    memory += f" private({each(f'%own_$T: {own}', types, ',')})"
    body = """
      %mirror = arith.subi %c32, %t : index
      %slot = arith.remui %t, %c3 : index
      %next = affine.apply affine_map<(t) -> ((t + 1) mod 3)>(%t)
    """
    body += each(
        f"""%v_$T = memref.load %x_$T[%i] : memref<?x$T>
        memref.store %v_$T, %shared_$T[%t] : {shared}""",
        types,
    )
    body += "\ngpu.barrier\n" + each(
        scoped(f"""
          %w = memref.load %shared_$T[%mirror] : {shared}
          memref.store %w, %own_$T[%slot] : {own}
          memref.store %v_$T, %own_$T[%next] : {own}
          %u = memref.load %own_$T[%slot] : {own}
          %stack = memref.alloca() : memref<$T>
          memref.store %u, %stack[] : memref<$T>
          %z = memref.load %stack[] : memref<$T>
          memref.store %z, %x_$T[%i] : memref<?x$T>"""),
        types,
    )
    arrays = [noise(type, 99) for type in types]
    want = [x.reshape(3, 33)[:, ::-1].ravel() for x in arrays]
    source = kernel(each("%x_$T: memref<?x$T>", types, ","), body, (33, 1, 1), memory)
    build(source, target)["k"](*arrays, grid=(3, 1, 1))
    assert_all_same(arrays, want)


@on_every_target
def test_barriers_in_a_loop(build, target):
    shared = "memref<64xbf16, #gpu.address_space<workgroup>>"
    body = f"""
      %shared = memref.alloc() : {shared}
      %v = memref.load %x[%i] : memref<?xbf16>
      memref.store %v, %shared[%t] : {shared}
      scf.for %round = %c1 to %c7 step %c1 {{
        gpu.barrier
        %half = arith.shrui %c64, %round : index
        %works = arith.cmpi ult, %t, %half : index
        scf.if %works {{
          %partner = arith.addi %t, %half : index
          %a = memref.load %shared[%t] : {shared}
          %b = memref.load %shared[%partner] : {shared}
          %sum = arith.addf %a, %b : bf16
          memref.store %sum, %shared[%t] : {shared}
        }}
      }}
      gpu.barrier
      %total = memref.load %shared[%c0] : {shared}
      memref.store %total, %x[%i] : memref<?xbf16>
      memref.dealloc %shared : {shared}"""
    x = whole("bf16", 128, low=1, high=200)
    want = x.reshape(2, 64)
    while want.shape[1] > 1:
        want = np.add(*np.split(want, 2, axis=1))
    build(kernel("%x: memref<?xbf16>", body, (64, 1, 1)), target)["k"](x, grid=(2, 1, 1))
    assert_same(x, want.ravel().repeat(64))
