"""The `vector` dialect in `gpu.func` kernels."""

import re

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_same,
    changed,
    each,
    held_by,
    noise,
    on_every_target,
    zeros,
)
from support.gpu_kernels import ONE, kernel, scoped

from conformance.inputs import nearest
from conformance.oracle import bits_of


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
