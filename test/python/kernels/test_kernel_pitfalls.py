"""Kernels on which a careless lowering gives a wrong value without a word."""

import itertools
import warnings

import numpy as np
import pytest
from support.checks import (
    assert_all_same,
    assert_same,
    disassemble,
    each,
    held_by,
    on_both_apis,
    whole,
    zeros,
)
from support.gpu_kernels import ONE, kernel, scoped, stores
from support.modules import run_passes

import mlir_spirv_ext
from conformance.formats import FORMATS
from conformance.inputs import nearest
from mlir_spirv_runtime import DeviceError

CARRY_AN_INDEX = """
  %r = scf.for %k = %c0 to %c8 step %c4 iter_args(%p = {}) -> index {{
    %v = vector.load %x[%p] : memref<?xf32>, vector<4xf32>
    vector.store %v, %y[%k] : memref<8xf32>, vector<4xf32>
    %q = arith.{} : index
    scf.yield %q : index
  }}"""


@pytest.mark.parametrize(
    ("first", "step", "second"),
    [
        (1, "addi %p, %c4", 5),
        (4, "addi %c1, %p", 5),
        (4, "shrui %p, %c1", 2),
        (4, "addi %p, %p", 8),
    ],
)
def test_a_carried_index_has_its_own_alignment(build, first, step, second):
    source = kernel(
        "%x: memref<?xf32>, %y: memref<8xf32>", CARRY_AN_INDEX.format(f"%c{first}", step)
    )
    x, y = np.arange(12, dtype="f4"), zeros("f32", 8)
    build(source)["k"](x, y, grid=ONE)
    assert_same(y, np.r_[x[first : first + 4], x[second : second + 4]])


def test_a_carried_index_that_stays_aligned_loads_whole_vectors():
    body = CARRY_AN_INDEX.format("%c4", "addi %p, %c8")
    assert "OpLoad %v4uint" in disassemble(kernel("%x: memref<?xf32>, %y: memref<8xf32>", body))


@on_both_apis
def test_an_address_from_a_product_that_wraps_around(build, target):
    body = """
      %four = arith.constant 4 : i32
      %product = arith.muli %n, %four : i32
      %at = arith.index_cast %product : i32 to index
      %v = vector.load %x[%at] : memref<8xi8>, vector<4xi8>
      vector.store %v, %x[%c0] : memref<8xi8>, vector<4xi8>"""
    x = np.arange(8, dtype="i1")
    build(kernel("%n: i32, %x: memref<8xi8>", body), target)["k"](2**30 + 1, x, grid=ONE)
    assert x.tolist() == [4, 5, 6, 7] * 2


@on_both_apis
@pytest.mark.parametrize("allocation", ["alloc", "alloca"])
def test_an_allocation_outlives_its_trip(build, target, allocation):
    """Each trip makes the next row of a Fibonacci sequence from the last two, reversed."""
    body = f"""
      %r:2 = scf.for %trip = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> (!row, !row) {{
        %inner = scf.for %once = %c0 to %c1 step %c1 iter_args(%unused = %x) -> !row {{
          %new = memref.{allocation}() : !row
          scf.for %k = %c0 to %c4 step %c1 {{
            %j = arith.subi %c3, %k : index
            %u = memref.load %a[%j] : !row
            %v = memref.load %b[%j] : !row
            %sum = arith.addi %u, %v : i32
            memref.store %sum, %new[%k] : !row
          }}
          scf.yield %new : !row
        }}
        scf.yield %b, %inner : !row, !row
      }}
      memref.copy %r#0, %y : !row to !row"""
    source = "!row = memref<4xi32>" + kernel("%n: index, %x: !row, %y: !row", body)
    run, x, y = build(source, target)["k"], np.int32([1, 10, 100, 1000]), zeros("i32", 4)
    a, b = x, x
    for trips in range(8):
        run(trips, x, y, grid=ONE)
        assert_same(y, a)
        a, b = b, (a + b)[::-1]


@on_both_apis
@pytest.mark.parametrize("passes", ["", "expand-strided-metadata"])
def test_views_of_bytes_start_at_any_byte(build, target, passes):
    types = held_by(target, "i16 f32 i64")
    copy = """
      %whole = memref.view %x_$T[%shift][] : memref<64xi8> to memref<6x$T>
      %chosen = scf.for %k = %c0 to %c1 step %c1 iter_args(%m = %whole) -> memref<6x$T> {
        %other = memref.view %x_$T[%c3][] : memref<64xi8> to memref<6x$T>
        scf.yield %other : memref<6x$T>
      }
      %part = memref.subview %whole[1] [2] [1] : memref<6x$T> to memref<2x$T, strided<[1], offset: 1>>
      %v = vector.load %part[%c0] : memref<2x$T, strided<[1], offset: 1>>, vector<2x$T>
      vector.store %v, %chosen[%c4] : memref<6x$T>, vector<2x$T>"""
    arguments = "%shift: index, " + each("%x_$T: memref<64xi8>", types, ",")
    source = kernel(arguments, each(scoped(copy), types))
    run = build(run_passes(source, passes) if passes else source, target)["k"]
    for shift in (0, 1, 2, 4, 7, 8):
        arrays = [np.arange(64, dtype="i1") for _ in types]
        run(shift, *arrays, grid=ONE)
        for got, size in zip(arrays, (2, 4, 8), strict=False):
            want = np.arange(64, dtype="i1")
            want[3 + 4 * size : 3 + 6 * size] = np.arange(2 * size) + shift + size
            assert_same(got, want, f"{size} bytes at {shift}")


@on_both_apis
@pytest.mark.parametrize("bits", [2, 4])
def test_a_view_of_packed_elements_starts_at_its_byte(build, target, bits):
    body = f"""
      %packed = memref.view %x[%shift][] : memref<16xi8> to memref<8xi{bits}>
      %element = memref.load %packed[%c1] : memref<8xi{bits}>
      %wide = arith.extui %element : i{bits} to i32
      memref.store %wide, %y[%c0] : memref<1xi32>"""
    run = build(kernel("%shift: index, %x: memref<16xi8>, %y: memref<1xi32>", body), target)["k"]
    x, y = np.arange(16, dtype="u1") << bits, zeros("i32", 1)
    for shift in range(8):
        run(shift, x, y, grid=ONE)
        assert y[0] == shift % (1 << bits)


def test_a_view_of_vectors_and_an_alignment_that_only_the_sum_has(build):
    body = """
      %vectors = memref.view %x[%c4][] : memref<64xi8> to memref<2xvector<4xi32>>
      %v = memref.load %vectors[%c1] : memref<2xvector<4xi32>>
      vector.store %v, %y[%c0] : memref<8xi32>, vector<4xi32>
      %words = memref.view %x[%c4][] : memref<64xi8> to memref<8xi32>
      %part = memref.subview %words[%n] [4] [1] : memref<8xi32> to !part
      %aligned = memref.assume_alignment %part, 16 : !part
      %w = vector.load %aligned[%c0] : !part, vector<4xi32>
      vector.store %w, %y[%c4] : memref<8xi32>, vector<4xi32>"""
    source = kernel("%n: index, %x: memref<64xi8>, %y: memref<8xi32>", body)
    y = zeros("i32", 8)
    run = build("!part = memref<4xi32, strided<[1], offset: ?>>" + source)["k"]
    run(3, np.arange(16, dtype="i4").view("i1"), y, grid=ONE)
    assert y.tolist() == [5, 6, 7, 8, 4, 5, 6, 7]


def test_an_atomic_on_a_misaligned_view_is_refused():
    body = """%words = memref.view %x[%c2][] : memref<64xi8> to memref<8xi32>
      %old = memref.atomic_rmw addi %n, %words[%c0] : (i32, memref<8xi32>) -> i32"""
    with pytest.raises(mlir_spirv_ext.CompileError, match="aligned to its elements"):
        mlir_spirv_ext.compile(kernel("%n: i32, %x: memref<64xi8>", body))


def test_affine_reductions_need_no_infinity_and_no_zero(build):
    types = ["f4E2M1FN", "f6E3M2FN", "f8E4M3FN", "f8E5M2FNUZ", "f8E8M0FNU", "bf16"]
    body = """
      %r:4 = affine.parallel (%k) = (0) to (2)
          reduce ("maximumf", "minimumf", "addf", "mulf") -> ($T, $T, $T, $T) {
        %v = memref.load %x_$T[%i, %k] : memref<?x?x$T>
        affine.yield %v, %v, %v, %v : $T, $T, $T, $T
      }
    """ + stores("%r#0 %r#1 %r#2 %r#3", "$T", "%x_$T")
    arrays, want = [], []
    for type in types:
        pairs = np.array([[-1, -2], [1, 2]] if FORMATS[type].signed else [[2.0**-127] * 2, [4, 4]])
        arrays.append(nearest(type, np.tile(pairs, 2).ravel()).reshape(2, 4))
        results = [f(pairs, axis=1) for f in (np.max, np.min, np.sum, np.prod)]
        want.append(FORMATS[type].round(np.stack(results, 1) * 1.0).astype(arrays[-1].dtype))
    source = kernel(each("%x_$T: memref<?x?x$T>", types, ","), each(scoped(body), types))
    build(source)["k"](*arrays, grid=(2, 1, 1))
    assert_all_same(arrays, want)


def test_a_scan_in_a_format_without_zero(build):
    body = """
      %v = vector.load %x[%c0] : memref<4x$T>, vector<4x$T>
      %one = arith.constant dense<1.0> : vector<$T>
      %r:2 = vector.scan <mul>, %v, %one {inclusive = false, reduction_dim = 0} : vector<4x$T>, vector<$T>
      vector.store %r#0, %x[%c0] : memref<4x$T>, vector<4x$T>"""
    x = nearest("f8E8M0FNU", np.array([2, 4, 0.5, 8]))
    build(each(kernel("%x: memref<4x$T>", body), ["f8E8M0FNU"]))["k"](x, grid=ONE)
    assert x.astype(float).tolist() == [1, 2, 8, 4]


@on_both_apis
def test_affine_division_of_the_extreme_integers(build, target):
    body = "%n = memref.load %out[%i, %c0] : memref<?x?xindex>\n"
    for name, divisor in itertools.product(["ceildiv", "floordiv", "mod"], [9, "s"]):
        body += (
            f"%{name}{divisor} = affine.apply affine_map<(d)[s] -> (d {name} {divisor})>(%n)[%s]\n"
        )
    body += "%split:2 = affine.delinearize_index %n into (9) : index, index\n"
    body += stores("%ceildiv9 %ceildivs %floordiv9 %floordivs %mod9 %mods %split#0 %split#1")
    n = np.array([-(2**31), 1 - 2**31, -10, -9, 0, 9, 10, 2**31 - 1])
    out = np.tile(n[:, None], 8).astype("i4")
    build(kernel("%s: index, %out: memref<?x?xindex>", body), target)["k"](2, out, grid=(8, 1, 1))
    want = [-(-n // 9), -(-n // 2), n // 9, n // 2, n % 9, n % 2, n // 9, n % 9]
    assert_same(out, np.stack(want, 1).astype("i4"))


def test_clusters_take_only_the_lanes_that_are_there_and_active(build, vulkan):
    """The last subgroup is not full, and the first is the only one with no idle lane."""
    lanes = vulkan._features.subgroup_size
    threads = 2 * lanes + 3
    clusters = {"add": (4, 1), "mul": (2, 2), "maxsi": (2, 1)}
    body = """%v = memref.load %x[%i, %c0] : memref<?x?xi32>
      %is_active = arith.trunci %v : i32 to i1
      scf.if %is_active {"""
    for kind, (size, stride) in clusters.items():
        body += f"%{kind} = gpu.subgroup_reduce {kind} %v cluster(size = {size}, stride = {stride}) : (i32) -> i32\n"
    body += stores("%add %mul %maxsi", "i32", "%x") + "}"
    i, x = np.arange(threads), whole("i32", threads, 3, low=1, high=99) | 1
    x[[lanes, lanes + 3], 0] = 0
    want, active = x.copy(), x[:, 0] != 0
    for column, (f, (size, stride)) in enumerate(
        zip((np.sum, np.prod, np.max), clusters.values(), strict=True)
    ):
        cluster = i & ~((size - 1) * stride)
        want[active, column] = [f(x[active & (cluster == n), 0]) for n in cluster[active]]
    build(kernel("%x: memref<?x?xi32>", body, (threads, 1, 1)))["k"](x, grid=ONE)
    assert_same(x, want)


def test_a_cluster_wider_than_the_subgroup_does_not_load(build, vulkan):
    lanes = vulkan._features.subgroup_size
    body = f"%r = gpu.subgroup_reduce add %n cluster(size = {lanes}, stride = 2) : (i32) -> i32"
    with pytest.raises(DeviceError, match=f"subgroups of {2 * lanes} lanes for 'k'"):
        build(kernel("%n: i32", body))


def test_shuffles_and_rotations_are_valid_only_within_their_width(build, vulkan):
    lanes = vulkan._features.subgroup_size
    body = f"""
      %n = arith.index_cast %i : index to i32
      %one = arith.constant 1 : i32
      %two = arith.constant 2 : i32
      %all = arith.constant {lanes} : i32
      %more = arith.constant {2 * lanes} : i32
      %a:2 = gpu.shuffle idx %n, %one, %two : i32
      %b:2 = gpu.shuffle xor %n, %all, %more : i32
      %c:2 = gpu.rotate %n, 1, 4 : i32
      %none = arith.constant -1 : i32
    """
    body += each("%$T_read = arith.select %$T#1, %$T#0, %none : i32\n", "abc")
    body += stores("%a_read %b_read %c_read", "i32")
    out, i = zeros("i32", lanes, 3), np.arange(lanes, dtype="i4")
    build(kernel("%out: memref<?x?xi32>", body, (lanes, 1, 1)))["k"](out, grid=ONE)
    want = [np.where(i < 2, 1, -1), i * 0 - 1, np.where(i < 4, (i + 1) % 4, -1)]
    assert_same(out, np.stack(want, 1).astype("i4"))


def test_a_subgroup_sum_keeps_special_values(build):
    body = """%v = memref.load %x[%i] : memref<?xf32>
      %sum = gpu.subgroup_reduce add %v : (f32) -> f32
      memref.store %sum, %x[%i] : memref<?xf32>"""
    pairs = np.float32([*itertools.product([-0.0, 0, 1, np.inf, -np.inf, np.nan], repeat=2)])
    x = pairs.ravel().copy()
    build(kernel("%x: memref<?xf32>", body, (2, 1, 1)))["k"](x, grid=(len(pairs), 1, 1))
    with np.errstate(invalid="ignore"):
        assert_same(x, np.repeat(pairs[:, 0] + pairs[:, 1], 2))


def test_an_array_that_is_passed_twice(build):
    body = """
      %before = memref.load %x[%c0] : memref<2xi32>
      %doubled = arith.addi %before, %before : i32
      memref.store %doubled, %y[%c0] : memref<2xi32>
      gpu.barrier
      %after = memref.load %x[%c0] : memref<2xi32>
      memref.store %after, %y[%c1] : memref<2xi32>"""
    source, x = kernel("%x: memref<2xi32>, %y: memref<2xi32>", body), np.int32([3, 0])
    build(source)["k"](x, x, grid=ONE)
    assert x.tolist() == [6, 6]
    # Only some drivers act on these.
    text = disassemble(source)
    assert (text.count("NonWritable"), text.count("Aliased"), text.count("Coherent")) == (0, 2, 2)


def test_a_scale_with_a_mantissa_gets_one_warning(build):
    source = """func.func @f(%x: tensor<8xf8E5M2>, %given: tensor<8x{0}>) -> tensor<8xf32> {{
      %scale = arith.extf %given : tensor<8x{0}> to tensor<8xf32>
      %y = arith.scaling_extf %x, %scale : tensor<8xf8E5M2>, tensor<8xf32> to tensor<8xf32>
      return %y : tensor<8xf32> }}"""
    with pytest.warns(UserWarning, match=":3:.*drops the mantissa of its 'f32' scale") as caught:
        run = build(source.format("f16"))["f"]
    assert str(caught[0].message).count("warning:") == 1
    x = whole("f8E5M2", 8)
    assert_same(run(x, np.full(8, 3, "f2")), x.astype("f4") * 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mlir_spirv_ext.compile(source.format("f8E8M0FNU"))


def test_opencl_has_no_barrier_around_the_loop_of_a_term(build):
    source = """func.func @f(%x: tensor<?x200xf32>, %start: tensor<?xf32>, %n: i8) -> tensor<?xf32> {
      %zero = arith.constant 0 : i8
      %one = arith.constant 1 : i8
      %terms = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> tensor<?x200xf32> : i8 {
        %next = arith.addf %y, %x : tensor<?x200xf32>
        scf.yield %next : tensor<?x200xf32>
      }
      %sums = linalg.reduce {arith.addf} ins(%terms : tensor<?x200xf32>)
                                         outs(%start : tensor<?xf32>) dimensions = [1]
      return %sums : tensor<?xf32> }"""
    assert "OpControlBarrier" in disassemble(source)
    assert "OpControlBarrier" not in disassemble(source, "opencl")
    x = np.arange(1000, dtype=np.float32).reshape(5, 200)
    assert_same(build(source, "opencl")["f"](x, np.zeros(5, np.float32), 2), 3 * x.sum(1))
