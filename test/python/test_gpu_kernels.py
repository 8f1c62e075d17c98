"""Values of hand-written `gpu.func` kernels. One kernel serves many types, to spare the drivers."""

import re
from functools import reduce

import numpy as np
import pytest
from conftest import validate
from kernel_checks import (
    INDICES,
    assert_all_same,
    assert_moves_whole_words,
    assert_same,
    changed,
    each,
    held_by,
    noise,
    on_every_target,
    whole,
    zeros,
)

import mlir_spirv_ext as spirv_ext
from conformance.formats import SMALL_FLOATS
from conformance.inputs import all_codes, nearest
from conformance.oracle import Op, Value, bits_of, evaluate
from mlir_spirv_runtime._binary import _instructions, read_preamble
from mlir_spirv_runtime._slices import Slicer

ONE = (1, 1, 1)
WIDTHS = "i1 f4E2M1FN f6E3M2FN f8E4M3FN bf16 f32 i64"


def kernel(arguments, body, block=ONE, memory="", beside="", name="k"):
    """`%i` is the global and `%t` the local number of the thread along x."""
    return f"""
    module attributes {{gpu.container_module}} {{ gpu.module @kernels {{
      {beside}
      gpu.func @{name}({arguments}) {memory} kernel
          attributes {{known_block_size = array<i32: {", ".join(map(str, block))}>}} {{
        {INDICES}
        %i = gpu.global_id x
        %t = gpu.thread_id x
        {body}
        gpu.return
      }}
    }} }}"""


def scoped(body):
    """Keeps the names in `body` to itself."""
    return f"scf.execute_region {{\n{body}\nscf.yield\n}}"


def stores(names, type="index", into="%out"):
    """Writes scalars to the row `%i` of a matrix."""
    return "\n".join(
        scoped(
            f"%column = arith.constant {n} : index\n"
            f"memref.store {name}, {into}[%i, %column] : memref<?x?x{type}>"
        )
        for n, name in enumerate(names.split())
    )


@on_every_target
def test_thread_numbers(build, target):
    ops = ["thread_id", "block_id", "block_dim", "grid_dim", "global_id"]
    names = [f"%{op}_{axis}" for op in ops for axis in "xyz"]
    shape = "memref<?x?x?x15xindex>"
    body = "\n".join(f"{name} = gpu.{name[1:-2]} {name[-1]}" for name in names)
    body += f"""
      %all = vector.from_elements {", ".join(names)} : vector<15xindex>
      vector.store %all, %out[%global_id_x, %global_id_y, %global_id_z, %c0]
          : {shape}, vector<15xindex>"""
    block, grid = np.array([4, 3, 2]), np.array([2, 3, 5])
    out = zeros("index", *block * grid, 15)
    build(kernel(f"%out: {shape}", body, block), target)["k"](out, grid=(2, 3, 5))
    at = np.moveaxis(np.indices(block * grid), 0, -1)
    want = np.concatenate(np.broadcast_arrays(at % block, at // block, block, grid, at), -1)
    assert_same(out, want.astype(np.int32))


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


@on_every_target
@pytest.mark.parametrize("copies", [1, 4], ids=["few", "more than 32 words"])
def test_scalar_arguments(build, target, copies):
    types = held_by(target, WIDTHS + " i8 index f16 f64")
    arguments = each("%y_$T: memref<4x$T>", types, ",")
    body = ""
    for n in range(copies):
        arguments += "," + each(f"%s{n}_$T: $T", types, ",")
        body += each(f"\nmemref.store %s{n}_$T, %y_$T[%c{n}] : memref<4x$T>", types)
    want = [noise(type, 4, seed=3) for type in types]
    got = [zeros(type, 4) for type in types]
    scalars = [x[n] for n in range(copies) for x in want]
    build(kernel(arguments, body), target)["k"](*got, *scalars, grid=ONE)
    assert_all_same([x[:copies] for x in got], [x[:copies] for x in want])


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


def padded(x, rows, columns):
    return np.pad(x, 8, constant_values=x[0, 0])[8:, 8:][rows, columns]


KEPT = np.array([1, 0, 1, 1], bool)
# Ops on %a: 3x4, %b: 4, %s, the 3x4 memref %x, and a hidden 2. `<3x4>` is a vector of that shape.
REARRANGEMENTS = [
    ("vector.broadcast %s : $T to <2x3>", lambda a, b, s: np.full((2, 3), s)),
    ("vector.broadcast %b : <4> to <2x4>", lambda a, b, s: np.stack([b, b])),
    ("vector.transpose %a, [1, 0] : <3x4> to <4x3>", lambda a, b, s: a.T),
    (
        """vector.shape_cast %a : <3x4> to <2x3x2>
        %r1 = vector.transpose %r0, [1, 2, 0] : <2x3x2> to <3x2x2>""",
        lambda a, b, s: a.reshape(2, 3, 2).transpose(1, 2, 0),
    ),
    (
        """vector.shape_cast %b : <4> to <4x1>
        %r1 = vector.broadcast %r0 : <4x1> to <2x4x3>""",
        lambda a, b, s: np.broadcast_to(b[:, None], (2, 4, 3)),
    ),
    ("vector.shuffle %a, %a [4, 0] : <3x4>, <3x4>", lambda a, b, s: a[[1, 0]]),
    ("vector.extract %a[%two] : <4> from <3x4>", lambda a, b, s: a[2]),
    (
        """vector.extract %a[1, %two] : $T from <3x4>
        %r1 = vector.insert %r0, %a[%two, 1] : $T into <3x4>""",
        lambda a, b, s: changed(a, (2, 1), a[1, 2]),
    ),
    ("vector.insert %b, %a[1] : <4> into <3x4>", lambda a, b, s: changed(a, 1, b)),
    (
        """vector.extract_strided_slice %a {offsets = [1, 1], sizes = [2, 3], strides = [1, 1]}
            : <3x4> to <2x3>
        %r1 = vector.insert_strided_slice %r0, %a {offsets = [0, 1], strides = [1, 1]}
            : <2x3> into <3x4>""",
        lambda a, b, s: changed(a, np.s_[:2, 1:], a[1:, 1:]),
    ),
    (
        """vector.broadcast %s : $T to <4>
        %r1 = vector.interleave %b, %r0 : <4> -> <8>""",
        lambda a, b, s: changed(np.full(8, s), np.s_[::2], b),
    ),
    (
        """vector.shape_cast %a : <3x4> to <2x6>
        %even, %r1 = vector.deinterleave %r0 : <2x6> -> <2x3>""",
        lambda a, b, s: a.reshape(2, 6)[:, 1::2],
    ),
    (
        """vector.shuffle %b, %b [0, 5, 2, 7] : <4>, <4>
        %e:4 = vector.to_elements %r0 : <4>
        %r1 = vector.from_elements %e#3, %s, %e#0 : <3>""",
        lambda a, b, s: np.array([b[3], s, b[0]]),
    ),
    (
        """vector.broadcast %s : $T to <3x4>
        %m = vector.create_mask %two, %c3 : vector<3x4xi1>
        %r1 = arith.select %m, %r0, %a : vector<3x4xi1>, <3x4>""",
        lambda a, b, s: changed(a, np.s_[:2, :3], s),
    ),
    (
        """vector.broadcast %s : $T to <4>
        %n = vector.step : vector<4xindex>
        %m = vector.constant_mask [3] : vector<4xi1>
        %r1 = vector.gather %x[%c1, %c0][%n], %m, %r0
            : $X, vector<4xindex>, vector<4xi1>, <4> into <4>""",
        lambda a, b, s: changed(a[1], 3, s),
    ),
    ("vector.load %x[%c1, %c1] : $X, <2x3>", lambda a, b, s: a[1:, 1:]),
    (
        "vector.maskedload %x[%two, %c0], %kept, %b : $X, vector<4xi1>, <4> into <4>",
        lambda a, b, s: np.where(KEPT, a[2], b),
    ),
    (
        "vector.expandload %x[%two, %c0], %kept, %b : $X, vector<4xi1>, <4> into <4>",
        lambda a, b, s: changed(b, KEPT, a[2, :3]),
    ),
    (
        "vector.transfer_read %x[%c1, %two], %s : $X, <3x4>",
        lambda a, b, s: padded(a, np.s_[1:4], np.s_[2:6]),
    ),
    (
        """vector.transfer_read %x[%c1, %c0], %s {permutation_map = affine_map<(i, j) -> (j, i)>}
            : $X, <4x3>""",
        lambda a, b, s: padded(a, np.s_[1:4], np.s_[:4]).T,
    ),
    (
        """vector.transfer_read %x[%two, %c0], %s, %kept
            {permutation_map = affine_map<(i, j) -> (j, 0)>, in_bounds = [true, true]}
            : $X, <4x2>""",
        lambda a, b, s: np.where(KEPT, a[2], s).repeat(2).reshape(4, 2),
    ),
    (
        """vector.mask %kept { vector.transfer_read %x[%two, %c0], %s : $X, <4> }
            : vector<4xi1> -> <4>""",
        lambda a, b, s: np.where(KEPT, a[2], s),
    ),
    (
        """vector.transfer_read %x[%two, %c1], %s : $X, vector<$T>
        %r1 = vector.broadcast %r0 : vector<$T> to <2>""",
        lambda a, b, s: a[2, [1, 1]],
    ),
    (
        """scf.for %n = %c0 to %two step %c1 iter_args(%v = %b) -> <4> {
          %w = vector.shuffle %v, %v [1, 2, 3, 0] : <4>, <4>
          scf.yield %w : <4>
        }""",
        lambda a, b, s: np.roll(b, -2),
    ),
]
ARITHMETIC = [
    ("vector.fma %b, %b, %b : <4>", lambda a, b, s: b * b + b),
    ("vector.outerproduct %b, %b : <4>, <4>", lambda a, b, s: np.outer(b, b)),
    ("vector.outerproduct %b, %s, %b : <4>, $T", lambda a, b, s: b * s + b),
    (
        "vector.multi_reduction <add>, %a, %b [0] : <3x4> to <4>",
        lambda a, b, s: b + a[0] + a[1] + a[2],
    ),
    (
        """vector.reduction <maximumf>, %b : <4> into $T
        %sum = vector.reduction <add>, %b, %s : <4> into $T
        %least = vector.multi_reduction <minnumf>, %a, %s [0, 1] : <3x4> to $T
        %r1 = vector.from_elements %r0, %sum, %least : <3>""",
        lambda a, b, s: np.array([b.max(), s + b.sum(), a.min()]),
    ),
    (
        """arith.constant dense<[1.0, 2.0, 3.0]> : <3>
        %r1 = vector.contract {iterator_types = ["parallel", "reduction"], indexing_maps = [
            affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
            %a, %b, %r0 : <3x4>, <4> into <3>""",
        lambda a, b, s: (a @ b + [1, 2, 3]).astype(a.dtype),
    ),
    (
        """vector.broadcast %s : $T to <3>
        %r1, %total = vector.scan <add>, %a, %r0 {inclusive = true, reduction_dim = 1}
            : <3x4>, <3>""",
        lambda a, b, s: a.cumsum(1),
    ),
]


def spell(text, type):
    text = re.sub(r"(?<![\w])<([\dx]+)>", r"vector<\1x$T>", text)
    return each(text.replace("$X", "memref<?x?x$T>"), [type])


@on_every_target
@pytest.mark.parametrize(
    ("type", "table"),
    [("f8E4M3FN", REARRANGEMENTS), ("f32", REARRANGEMENTS + ARITHMETIC), ("bf16", ARITHMETIC)],
    ids=["f8E4M3FN", "f32", "bf16"],
)
def test_vector_ops(build, target, type, table):
    a = nearest(type, np.array([3, 1, -4, 2, -5, 9, 7, 6, -2, 8, -1, 5])).reshape(3, 4)
    b = nearest(type, np.array([-3, 4, 10, -6]))
    want = [function(a, b, a[0, 0]) for _, function in table]
    body = """
      %a = vector.load %x[%c0, %c0] : $X, <3x4>
      %b = vector.load %row[%c0] : memref<4x$T>, <4>
      %s = memref.load %x[%c0, %c0] : $X
      %kept = vector.load %mask[%c0] : memref<4xi1>, vector<4xi1>
    """
    for number, ((text, _), result) in enumerate(zip(table, want, strict=True)):
        body += scoped(f"""
          %r0 = {text}
          %flat = vector.shape_cast {"%r1" if "%r1" in text else "%r0"}
              : <{"x".join(map(str, result.shape))}> to <{result.size}>
          %number = arith.constant {number} : index
          vector.store %flat, %y[%number, %c0] : memref<?x32x$T>, <{result.size}>""")
    arguments = "%x: $X, %row: memref<4x$T>, %mask: memref<4xi1>, %two: index, %y: memref<?x32x$T>"
    y = zeros(type, len(table), 32)
    build(spell(kernel(arguments, body), type), target)["k"](a, b, KEPT, 2, y, grid=ONE)
    for (text, _), row, result in zip(table, y, want, strict=True):
        assert_same(row[: result.size], result.ravel(), text)


@on_every_target
def test_vector_stores(build, target):
    body = """
      %a = vector.load %x[%c0, %c0] : $X, <3x4>
      %b = vector.extract %a[0] : <4> from <3x4>
      %kept = vector.load %mask[%c0] : memref<4xi1>, vector<4xi1>
      %places = arith.constant dense<[2, 0, -1, 3]> : vector<4xi8>
      vector.maskedstore %y[%c0, %c1], %kept, %b : $X, vector<4xi1>, <4>
      vector.scatter %y[%c1, %c1][%places], %kept, %b : $X, vector<4xi8>, vector<4xi1>, <4>
      vector.compressstore %y[%c2, %c1], %kept, %b : $X, vector<4xi1>, <4>
      vector.transfer_write %b, %y[%c3, %c2], %kept : <4>, $X
      vector.store %a, %y[%c4, %c1] : $X, <3x4>
      vector.transfer_write %a, %y[%c7, %c3] {permutation_map = affine_map<(i, j) -> (j, i)>}
          : <3x4>, $X"""
    a, y = noise("i4", 3, 4), noise("i4", 10, 5, seed=1)
    want = y.copy()
    want[0, [1, 3, 4]] = want[1, [3, 0, 4]] = want[2, 1:4] = a[0, KEPT]
    want[3, [2, 4]] = a[0, [0, 2]]
    want[4:7, 1:] = a
    want[7:, 3:] = a.T[:3, :2]
    source = spell(kernel("%x: $X, %mask: memref<4xi1>, %y: $X", body), "i4")
    build(source, target)["k"](a, KEPT, y, grid=ONE)
    assert_same(y, want)


@on_every_target
def test_vector_bitcast(build, target):
    types = held_by(target, "i1 i4 i8 i16 i64")
    arguments = "%x: memref<2xi32>," + each("%y_$T: memref<?x$T>, %z_$T: memref<2xi32>", types, ",")
    body = "%v = vector.load %x[%c0] : memref<2xi32>, vector<2xi32>\n"
    x, got, want = noise("i32", 2), [], []
    for type in types:
        bits = bits_of(type)
        vector = f"vector<{64 // bits}x{type}>"
        body += scoped(f"""
          %w = vector.bitcast %v : vector<2xi32> to {vector}
          vector.store %w, %y_{type}[%c0] : memref<?x{type}>, {vector}
          %u = vector.bitcast %w : {vector} to vector<2xi32>
          vector.store %u, %z_{type}[%c0] : memref<2xi32>, vector<2xi32>""")
        got += [zeros(type, 64 // bits), zeros("i32", 2)]
        want += [nearest(type, x.view(np.int64) >> np.arange(0, 64, bits)), x]
    build(kernel(arguments, body), target)["k"](x, *got, grid=ONE)
    assert_all_same(got, want)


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


def fold(op, type, rows):
    """Combines the rows in order with an op of arith."""
    values = [Value.from_array(type, row) for row in rows]
    return reduce(lambda a, b: evaluate(Op(f"arith.{op}", type), [a, b])[0], values).to_array()


INTEGER_ATOMICS = {kind: kind for kind in ("addi", "muli", "andi", "ori", "xori")}
INTEGER_ATOMICS |= {kind: kind + "i" for kind in ("maxs", "maxu", "mins", "minu")}
FLOAT_ATOMICS = {kind: kind for kind in ("addf", "maximumf", "minimumf", "maxnumf", "minnumf")}


@on_every_target
@pytest.mark.parametrize("type", ["i4", "i8", "i32", "bf16", "f32"])
def test_atomics(build, target, type):
    kinds = INTEGER_ATOMICS if type[0] == "i" else FLOAT_ATOMICS
    first = next(iter(kinds))
    body = """
      %v = memref.load %x[%i] : memref<?x$T>
      %bin = arith.remui %i, %c5 : index
      %old = memref.atomic_rmw assign %v, %swapped[%i] : ($T, memref<?x$T>) -> $T
      memref.store %old, %x[%i] : memref<?x$T>
    """
    for number, kind in enumerate(kinds):
        body += f"""%r{number} = memref.atomic_rmw {kind} %v, %y[%c{number}, %bin]
            : ($T, memref<?x5x$T>) -> $T\n"""
    body += f"""
      %generic = memref.generic_atomic_rmw %z[%bin] : memref<5x$T> {{
      ^bb0(%current: $T):
        %sum = arith.{first} %current, %v : $T
        memref.atomic_yield %sum : $T
      }}"""
    arguments = "%x: memref<?x$T>, %swapped: memref<?x$T>, %y: memref<?x5x$T>, %z: memref<5x$T>"
    x, swapped = whole(type, 120, low=-7, high=8), whole(type, 120, seed=1)
    y, z = whole(type, len(kinds), 5, low=1, seed=2), whole(type, 5, low=1, seed=3)
    folded = [
        fold(op, type, [row, *x.reshape(-1, 5)]) for op, row in zip(kinds.values(), y, strict=True)
    ]
    want = [swapped.copy(), x.copy(), np.stack(folded), fold(first, type, [z, *x.reshape(-1, 5)])]
    run = build(each(kernel(arguments, body, (12, 1, 1)), [type]), target)["k"]
    run(x, swapped, y, z, grid=(10, 1, 1))
    assert_all_same([x, swapped, y, z], want)


@on_every_target
def test_atomics_in_workgroup_memory_give_each_thread_its_own_ticket(build, target):
    types = ["i8", "i32"]
    shared = "memref<1x$T, #gpu.address_space<workgroup>>"
    body = scoped(f"""
      %zero = arith.constant 0 : $T
      %one = arith.constant 1 : $T
      %count = memref.alloc() : {shared}
      %leads = arith.cmpi eq, %t, %c0 : index
      scf.if %leads {{ memref.store %zero, %count[%c0] : {shared} }}
      gpu.barrier
      %ticket = memref.atomic_rmw addi %one, %count[%c0] : ($T, {shared}) -> $T
      memref.store %ticket, %y_$T[%i] : memref<?x$T>""")
    source = kernel(each("%y_$T: memref<?x$T>", types, ","), each(body, types), (50, 1, 1))
    tickets = [zeros(type, 50) for type in types]
    build(source, target)["k"](*tickets, grid=ONE)
    assert [sorted(x) for x in tickets] == [list(range(50))] * 2


INTEGER_REDUCTIONS = {kind: kind + "i" for kind in ("add", "mul", "and", "or", "xor")}
INTEGER_REDUCTIONS |= {kind: kind for kind in ("minsi", "minui", "maxsi", "maxui")}
FLOAT_REDUCTIONS = {"add": "addf"} | {k: k for k in ("maximumf", "minimumf", "maxnumf", "minnumf")}


def reduction_input(type, groups, size):
    """Rows of numbers; for floats also rows of zeros, with a NaN, and of NaN alone."""
    x = whole(type, groups, size, low=-3, high=4)
    if type[0] == "i":
        x[0] = noise(type, size) | 1
        return x
    x[x == 0] = 1
    x[0], x[1], x[2, 3], x[3] = 0.0, -0.0, np.nan, np.nan
    x[0, -3], x[1, 2] = -0.0, 0.0
    return x


def check_reductions(build, target, type, op, block, group):
    kinds = INTEGER_REDUCTIONS if type[0] == "i" else FLOAT_REDUCTIONS
    body = "%v = memref.load %x[%i] : memref<?x$T>\n"
    body += "".join(f"%{kind} = {op.format(kind)} : ($T) -> $T\n" for kind in kinds)
    body += stores(" ".join(f"%{kind}" for kind in kinds), "$T")
    source = kernel("%x: memref<?x$T>, %out: memref<?x?x$T>", body, (block, 1, 1))
    x, out = reduction_input(type, 8, group), zeros(type, 8 * group, len(kinds))
    build(each(source, [type]), target)["k"](x.ravel(), out, grid=(x.size // block, 1, 1))
    for got, name in zip(out.T, kinds.values(), strict=True):
        want = fold(name, type, x.T).repeat(group)
        # Either zero is right for maxnumf and minnumf, and vulkan1.1 promises only finite sums.
        is_loose = "num" in name or (name, type, target) == ("addf", "f32", "vulkan1.1")
        start = {"num": 2 * group, "add": 4 * group}[name[-4:-1]] if is_loose else 0
        assert_same(got[start:], want[start:], name)


@on_every_target
@pytest.mark.parametrize("type", ["i8", "i32", "bf16", "f32"])
def test_all_reduce(build, target, type):
    check_reductions(build, target, type, "gpu.all_reduce {} %v uniform {{}}", 21, 21)


@on_every_target
def test_all_reduce_with_a_body_in_a_3d_workgroup(build, target):
    type = held_by(target, "i16 i64")[-1]
    body = """
      %ty = gpu.thread_id y
      %tz = gpu.thread_id z
      %v = memref.load %x[%t, %ty, %tz] : memref<3x2x5x$T>
      %sum = gpu.all_reduce %v uniform {
      ^bb0(%a: $T, %b: $T):
        %c = arith.addi %a, %b : $T
        gpu.yield %c : $T
      } : ($T) -> $T
      %top = gpu.all_reduce maxsi %v uniform {} : ($T) -> $T
      %r = arith.xori %sum, %top : $T
      memref.store %r, %x[%t, %ty, %tz] : memref<3x2x5x$T>"""
    x = noise(type, 3, 2, 5)
    want = np.full_like(x, x.sum(dtype=x.dtype) ^ x.max())
    build(each(kernel("%x: memref<3x2x5x$T>", body, (3, 2, 5)), [type]), target)["k"](x, grid=ONE)
    assert_same(x, want)


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
@pytest.mark.parametrize("type", ["i8", "i32", "i64", "f16", "f32", "f64"])
def test_subgroup_reduce(build, lanes, target, type):
    check_reductions(build, target, type, "gpu.subgroup_reduce {} %v", 2 * lanes, lanes)


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
def test_shuffles_and_clusters(build, lanes, target):
    types = ["i8", "f16", "f32", "i64" if lanes < 16 else "i32"]  # See docs/drivers.md.
    modes = ["xor", "up", "down", "idx"]
    body = f"""
      %offset = arith.constant 3 : i32
      %width = arith.constant {lanes} : i32
      %lane = gpu.lane_id
      %group = gpu.subgroup_id : index
      %size = gpu.subgroup_size : index
      %groups = gpu.num_subgroups : index
      %n = arith.index_cast %i : index to i32
      %sum = gpu.subgroup_reduce add %n cluster(size = 2, stride = 2) : (i32) -> i32
      %pair = arith.index_cast %sum : i32 to index
    """ + stores("%lane %group %size %groups %pair")
    shuffles = "%v = memref.load %x_$T[%i, %c0] : memref<?x?x$T>\n"
    for mode in modes:
        shuffles += f"""%moved_{mode}, %valid_{mode} = gpu.shuffle {mode} %v, %offset, %width : $T
          %{mode} = arith.select %valid_{mode}, %moved_{mode}, %v : $T\n"""
    body += each(scoped(shuffles + stores("%xor %up %down %idx", "$T", "%x_$T")), types)
    arguments = "%out: memref<?x?xindex>," + each("%x_$T: memref<?x?x$T>", types, ",")
    threads = 2 * lanes
    out, arrays = zeros("index", threads, 5), [noise(type, threads, 4) for type in types]
    i = np.arange(threads, dtype=np.int32)
    lane = i % lanes
    down = np.where(lane + 3 < lanes, i + 3, i)
    sources = [i ^ 3, np.where(lane < 3, i, i - 3), down, i - lane + 3]
    want = [x[np.stack(sources, 1), 0] for x in arrays]
    build(kernel(arguments, body, (threads, 1, 1)), target)["k"](out, *arrays, grid=ONE)
    assert_all_same(arrays, want)
    assert_same(out, np.stack([lane, i // lanes, i * 0 + lanes, i * 0 + 2, i + (i ^ 2)], 1))


@pytest.mark.parametrize("target", ["vulkan1.2", "vulkan1.4"])
def test_subgroup_reduce_of_vectors_in_a_branch_takes_the_active_lanes(build, target):
    body = """
      %odd = arith.index_cast %i : index to i1
      scf.if %odd {
        %v = vector.load %x[%i, %c0] : memref<4x2xbf16>, vector<2xbf16>
        %sum = gpu.subgroup_reduce add %v : (vector<2xbf16>) -> vector<2xbf16>
        vector.store %sum, %x[%i, %c0] : memref<4x2xbf16>, vector<2xbf16>
      }"""
    x = whole("bf16", 4, 2, low=1)
    want = changed(x, np.s_[1::2], x[1::2].sum(0))
    build(kernel("%x: memref<4x2xbf16>", body, (4, 1, 1)), target)["k"](x, grid=ONE)
    assert_same(x, want)


@pytest.mark.parametrize("target", ["vulkan1.1", "opencl"])
def test_subgroup_ops_are_refused_where_the_preset_lacks_them(target):
    body = "%n = arith.index_cast %i : index to i32\n%r = gpu.subgroup_reduce add %n : (i32) -> i32"
    with pytest.raises(spirv_ext.CompileError, match="GroupNonUniformArithmetic"):
        spirv_ext.compile(kernel("", body), target=target)


def collatz_steps(n):
    return 0 if n <= 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


HELPERS = """
  memref.global "private" constant @table : memref<2x3xi8> = dense<[[3, -1, 4], [1, -5, 9]]>
  func.func private @square(%n: index) -> index {
    %r = arith.muli %n, %n : index
    return %r : index
  }
  func.func @first_multiple(%n: index, %of: index) -> index {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %none = arith.cmpi eq, %n, %zero : index
    cf.cond_br %none, ^early, ^test(%n : index)
  ^early:
    %s = func.call @square(%of) : (index) -> index
    return %s : index
  ^test(%k: index):
    %rest = arith.remui %k, %of : index
    %found = arith.cmpi eq, %rest, %zero : index
    %next = arith.addi %k, %one : index
    cf.cond_br %found, ^done, ^test(%next : index)
  ^done:
    return %k : index
  }"""


def counting_loop(type, first, last, step, unsigned=""):
    """Sums the low bytes of the counter, from `first + i` on."""
    return f"""
      %n = arith.index_cast %i : index to {type}
      %base = arith.constant {first} : {type}
      %first = arith.addi %base, %n : {type}
      %last = arith.constant {last} : {type}
      %step = arith.constant {step} : {type}
      %r = scf.for {unsigned} %k = %first to %last step %step
          iter_args(%sum = %c0) -> index : {type} {{
        %wide = arith.index_castui %k : {type} to index
        %byte = affine.apply affine_map<(k) -> (k mod 256)>(%wide)
        %next = arith.addi %sum, %byte : index
        scf.yield %next : index
      }}"""


def counted(first, last, step):
    return lambda i: sum(k % 256 for k in range(first + i, last, step))


CONTROL_FLOW = [
    (counting_loop("i32", -3, 9, 2), counted(-3, 9, 2)),
    (counting_loop("i8", -10, 7, 3), counted(-10, 7, 3)),
    (counting_loop("i8", 100, 200, 7, "unsigned"), counted(100, 200, 7)),
    (counting_loop("i16", 32700, 32760, 7), counted(32700, 32760, 7)),
    (counting_loop("i32", 2**31 - 9, 2**31 + 9, 4, "unsigned"), counted(2**31 - 9, 2**31 + 9, 4)),
    (
        """%end, %r = scf.while (%n = %i, %steps = %c0) : (index, index) -> (index, index) {
          %more = arith.cmpi ugt, %n, %c1 : index
          scf.condition(%more) %n, %steps : index, index
        } do {
        ^bb0(%n: index, %steps: index):
          %odd = arith.index_cast %n : index to i1
          %next = scf.if %odd -> index {
            %up = affine.apply affine_map<(n) -> (3 * n + 1)>(%n)
            scf.yield %up : index
          } else {
            %down = index.shru %n, %c1
            scf.yield %down : index
          }
          %counted = index.add %steps, %c1
          scf.yield %next, %counted : index, index
        }""",
        collatz_steps,
    ),
    (
        """%r = scf.index_switch %i -> index
        case 2 { scf.yield %c7 : index }
        case 9 { scf.yield %c3 : index }
        case -1 { scf.yield %c4 : index }
        default { scf.yield %i : index }""",
        lambda i: {2: 7, 9: 3}.get(i, i),
    ),
    (
        """%r = scf.execute_region -> index {
          %n = arith.index_cast %i : index to i8
          %minus = arith.constant -4 : i8
          %m = arith.addi %n, %minus : i8
          cf.switch %m : i8, [default: ^join(%i : index), -2: ^join(%c64 : index), 5: ^other]
        ^other:
          cf.br ^join(%c32 : index)
        ^join(%chosen: index):
          scf.yield %chosen : index
        }""",
        lambda i: {2: 64, 9: 32}.get(i, i),
    ),
    (
        "%r = func.call @first_multiple(%i, %c5) : (index, index) -> index",
        lambda i: -(-i // 5) * 5 or 25,
    ),
    (
        """%table = memref.get_global @table : memref<2x3xi8>
        %at:2 = affine.delinearize_index %i into (2, 12) : index, index
        %column = index.remu %at#1, %c3
        %entry = memref.load %table[%at#0, %column] : memref<2x3xi8>
        %r = index.casts %entry : i8 to index""",
        lambda i: [[3, -1, 4], [1, -5, 9]][i // 12][i % 3],
    ),
    ("%r = affine.linearize_index [%i, %c2] by (24, 5) : index", lambda i: 5 * i + 2),
    (
        "%r = affine.apply affine_map<(i) -> ((i - 9) floordiv 4 * 100 + (i - 9) ceildiv 4)>(%i)",
        lambda i: (i - 9) // 4 * 100 - (9 - i) // 4,
    ),
    (
        """%low = affine.min affine_map<(i) -> (i, 20 - i)>(%i)
        %r = affine.max affine_map<(i) -> (i, -1)>(%low)""",
        lambda i: max(min(i, 20 - i), -1),
    ),
    (
        """%r = affine.for %k = 1 to 9 step 2 iter_args(%sum = %i) -> index {
          %term = affine.if affine_set<(k) : (k - 4 >= 0)>(%k) -> index {
            affine.yield %k : index
          } else {
            affine.yield %c0 : index
          }
          %next = arith.addi %sum, %term : index
          affine.yield %next : index
        }""",
        lambda i: i + 12,
    ),
    (
        """%own = memref.alloca() : memref<4xindex>
        linalg.fill ins(%i : index) outs(%own : memref<4xindex>)
        affine.store %c1, %own[1] : memref<4xindex>
        %v = affine.vector_load %own[1] : memref<4xindex>, vector<3xindex>
        %r = vector.reduction <add>, %v : vector<3xindex> into index""",
        lambda i: 2 * i + 1,
    ),
    (
        """%own = memref.alloca() : memref<4xindex>
        scf.forall (%k) in (4) { memref.store %k, %own[%k] : memref<4xindex> }
        scf.parallel (%k) = (%c1) to (%c4) step (%c2) {
          memref.store %i, %own[%k] : memref<4xindex>
        }
        %v = vector.load %own[%c0] : memref<4xindex>, vector<4xindex>
        %r = vector.reduction <add>, %v : vector<4xindex> into index""",
        lambda i: 2 * i + 2,
    ),
]


@on_every_target
def test_control_flow(build, target):
    body = "".join(
        scoped(f"""{text}
          %place = arith.constant {number} : index
          memref.store %r, %out[%place, %i] : memref<?x24xindex>""")
        for number, (text, _) in enumerate(CONTROL_FLOW)
    )
    out = zeros("index", len(CONTROL_FLOW), 24)
    source = kernel("%out: memref<?x24xindex>", body, (12, 1, 1), beside=HELPERS)
    build(source, target)["k"](out, grid=(2, 1, 1))
    for row, (text, function) in zip(out, CONTROL_FLOW, strict=True):
        assert row.tolist() == [function(i) for i in range(24)], text


@on_every_target
def test_early_return_with_a_small_float_across_blocks(build, target):
    body = """
      %n = memref.dim %x, %c0 : memref<?xf8E5M2>
      %outside = arith.cmpi uge, %i, %n : index
      cf.cond_br %outside, ^leave, ^load
    ^leave:
      gpu.return
    ^load:
      %v = memref.load %x[%i] : memref<?xf8E5M2>
      cf.br ^store(%v, %x : f8E5M2, memref<?xf8E5M2>)
    ^store(%w: f8E5M2, %to: memref<?xf8E5M2>):
      %square = arith.mulf %w, %w : f8E5M2
      memref.store %square, %to[%i] : memref<?xf8E5M2>"""
    x = noise("f8E5M2", 101)
    want = fold("mulf", "f8E5M2", [x, x])
    build(kernel("%x: memref<?xf8E5M2>", body, (64, 1, 1)), target)["k"](x, grid=(2, 1, 1))
    assert_same(x, want)


@on_every_target
def test_integers_of_unusual_widths(build, target):
    wide = held_by(target, "i32 i64")[-1]
    widths = [n for n in (2, 3, 24, 31, 33, 48) if n < bits_of(wide)]
    body = "%v = memref.load %x[%i] : memref<?x$T>\n"
    for n in widths:
        body += f"""%a{n} = arith.trunci %v : $T to i{n}
          %b{n} = arith.muli %a{n}, %a{n} : i{n}
          %c_{n} = arith.minsi %a{n}, %b{n} : i{n}
          %r{n} = arith.extsi %c_{n} : i{n} to $T
          %d{n} = math.ctlz %b{n} : i{n}
          %z{n} = arith.extui %d{n} : i{n} to $T\n"""
    body += stores(" ".join(f"%r{n} %z{n}" for n in widths), "$T")
    x, out = noise(wide, 50), zeros(wide, 50, 2 * len(widths))
    source = kernel("%x: memref<?x$T>, %out: memref<?x?x$T>", body, (50, 1, 1))
    build(each(source, [wide]), target)["k"](x, out, grid=ONE)

    def expected(v, n):
        a, b = ((y + 2 ** (n - 1)) % 2**n - 2 ** (n - 1) for y in (v, v * v))
        return min(a, b), n - (b % 2**n).bit_length()

    assert out.tolist() == [[y for n in widths for y in expected(v, n)] for v in x.tolist()]


@on_every_target
def test_mix(build, target):
    fast = "fastmath<fast> : $V"
    forms = [
        "%r = spirv_ext.mix %x, %y, %a : $V",
        f"""%d = arith.subf %y, %x {fast}
        %p = arith.mulf %a, %d {fast}
        %r = arith.addf %p, %x {fast}""",
        f"""%one = arith.constant dense<1.0> : $V
        %rest = arith.subf %one, %a {fast}
        %p = arith.mulf %x, %rest {fast}
        %q = arith.mulf %y, %a {fast}
        %r = arith.addf %q, %p {fast}""",
    ]
    if target == "opencl":
        forms.append("%r = spirv.CL.mix %x, %y, %a : $V")
    body = "".join(
        f"%{name} = vector.load %in[%c{row}, %c0] : memref<3x4xf32>, $V\n"
        for row, name in enumerate("xya")
    )
    for row, form in enumerate(forms):
        body += scoped(f"{form}\nvector.store %r, %out[%c{row}, %c0] : memref<?x4xf32>, $V")
    source = kernel("%in: memref<3x4xf32>, %out: memref<?x4xf32>", body)
    x, y, a = data = np.float32([[1, -8, 16, 3], [5, 4, 2, 7], [0, 0.25, 0.5, 1]])
    out = zeros("f32", len(forms), 4)
    kernels = build(source.replace("$V", "vector<4xf32>"), target, assume_unit_interval=True)
    kernels["k"](data, out, grid=ONE)
    assert_all_same(out, [x + (y - x) * a] * len(forms))


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "vulkan1.4"])
def test_hand_written_find_msb(build, target):
    body = """
      %v = vector.load %x[%c0] : memref<4xi32>, vector<3xi32>
      %s = memref.load %x[%c3] : memref<4xi32>
      %w = spirv.GL.FindUMsb %v : vector<3xi32>
      %r = spirv.GL.FindUMsb %s : i32
      vector.store %w, %x[%c0] : memref<4xi32>, vector<3xi32>
      memref.store %r, %x[%c3] : memref<4xi32>"""
    x = np.int32([0, 1, -1, 1000])
    build(kernel("%x: memref<4xi32>", body), target)["k"](x, grid=ONE)
    assert x.tolist() == [-1, 0, 31, 9]


@on_every_target
def test_any_name(build, target):
    names = ["main", "exp", "größe/量", "kernels", "spirv_ext_buffer"]
    functions = "".join(
        f"""gpu.func @"{name}"(%x: memref<i32>) kernel attributes {{
            spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 1, 1]>}} {{
          %n = arith.constant {number + 1} : i32
          memref.store %n, %x[] : memref<i32>
          gpu.return
        }}"""
        for number, name in enumerate(names)
    )
    kernels = build(f"gpu.module @m {{ {functions} }}", target)
    for number, name in enumerate(names):
        x = zeros("i32")
        kernels[name](x, grid=ONE)
        assert x == number + 1


def test_a_driver_sees_only_the_buffers_of_one_kernel():
    source = """gpu.module @kernels {
      gpu.func @copy(%a: memref<4xi32>, %b: memref<4xi32>) kernel
          attributes {known_block_size = array<i32: 4, 1, 1>} {
        %i = gpu.global_id x
        %x = memref.load %a[%i] : memref<4xi32>
        memref.store %x, %b[%i] : memref<4xi32>
        gpu.return
      }
    }
    func.func @twice(%x: tensor<64xi32>) -> tensor<64xi32> {
      %y = arith.addi %x, %x : tensor<64xi32>
      return %y : tensor<64xi32>
    }"""
    spirv = spirv_ext.compile(source, "vulkan1.4").spirv
    entry_points, slicer = read_preamble(spirv)[0].entry_points, Slicer(spirv)
    assert slicer.is_needed
    for name, entry_point in entry_points.items():
        piece = slicer.slice(entry_point.function)
        validate(piece, "vulkan1.4")
        decorations = [words[1] for opcode, words in _instructions(piece) if opcode == 71]
        aliased, non_writable = 20, 24
        assert (aliased in decorations) == (name == "copy")
        assert (non_writable in decorations) == (name != "copy")


def test_an_entry_point_is_given_no_workgroup_memory_of_another():
    # So many variables that the id of one equals a literal of the code, such as the number of Floor.
    body = """
    %x = memref.load %data[%t] : memref<?xf32>
    memref.store %x, %shared[%t] : memref<8xf32, 3>
    gpu.barrier
    %first = memref.load %shared[%c0] : memref<8xf32, 3>
    %y = math.floor %first fastmath<fast> : f32
    memref.store %y, %data[%t] : memref<?xf32>"""
    memory = "workgroup(%shared: memref<8xf32, 3>)"
    kernels = (
        kernel("%data: memref<?xf32>", body, (8, 1, 1), memory, name=f"k{n}") for n in range(20)
    )
    spirv = spirv_ext.compile("\n".join(kernels)).spirv
    slicer, variable, workgroup = Slicer(spirv), 59, 4
    for entry_point in read_preamble(spirv)[0].entry_points.values():
        piece = _instructions(slicer.slice(entry_point.function))
        assert [words[2] for opcode, words in piece if opcode == variable].count(workgroup) == 1
