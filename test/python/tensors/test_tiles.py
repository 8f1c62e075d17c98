"""Tiled products, matrix units, and the schedules of norms and transposes."""

import io
from dataclasses import replace
from string import Template

import numpy as np
import pytest
from support import norms
from support.checks import (
    assert_all_same,
    assert_same,
    disassemble,
    noise,
    normal,
    on_every_target,
    whole,
)
from support.drivers import IS_WIDE
from support.products import in_order, matmul

import mlir_spirv_ext as spirv_ext
from benchmarks import product_sources
from conformance.oracle import dtype_of
from mlir_spirv_runtime import UnfitDeviceError

on_vulkan14_and_opencl = pytest.mark.parametrize("target", ["vulkan1.4", "opencl"])


def dispatches(source, target="vulkan1.4", **options):
    (kernel,) = spirv_ext.compile(source, target, **options)._description.kernels.values()
    return kernel.entry_points


@on_every_target
def test_any_dynamic_size_sums_in_order(build, target):
    source = matmul(*["?x?xf32"] * 3)
    assert any(variant.workgroup_memory for variant in dispatches(source, target))
    kernel = build(source, target)["f"]
    for m, n, k in (1, 1, 1), (130, 67, 37), (5, 257, 16), (3, 4, 0), (0, 4, 4):
        a, b, c = normal("f32", m, k), normal("f32", k, n, seed=1), normal("f32", m, n, seed=2)
        assert_same(kernel(a, b, c), in_order(a, b, c))


@on_vulkan14_and_opencl
@pytest.mark.parametrize(
    ("type", "m", "n", "k"),
    [("f32", 3, 200, 300), ("f32", 72, 40, 20), ("bf16", 33, 18, 70), ("i8", 20, 50, 41)],
)
def test_static_sizes_keep_each_rounding(build, target, type, m, n, k):
    make = noise if type == "i8" else normal
    a, b, c = make(type, 2, m, k), make(type, 2, k, n, seed=1), make(type, 2, m, n, seed=2)
    source = matmul(*(f"2x{x}x{y}x{type}" for x, y in ((m, k), (k, n), (m, n))), "batch_matmul")
    assert dispatches(source, target)[0].workgroup_memory
    assert_same(build(source, target)["f"](a, b, c), in_order(a, b, c))


@on_vulkan14_and_opencl
@pytest.mark.parametrize(("first", "second"), [("f16", "f8E5M2"), ("bf16", "bf16")])
def test_narrow_factors_of_any_code(build, target, first, second):
    a, b = noise(first, 40, 24), noise(second, 36, 24, seed=1)
    if first == "bf16":  # Its products may be subnormal, which a device may flush.
        a, b = normal(first, 40, 24), normal(second, 36, 24, seed=1)
    with np.errstate(all="ignore"):
        want = in_order(a.astype(np.float32), b.astype(np.float32).T)
    assert_same(
        build(product_sources.product(40, 36, 24, first, second), target)["main"](a, b), want
    )


def test_only_an_exact_product_is_fused():
    def is_fused(type):
        return " Fma " in disassemble(product_sources.product(64, 64, 64, type, type), "vulkan1.4")

    assert (is_fused("f16"), is_fused("bf16"), is_fused("f32")) == (True, False, False)


@pytest.mark.parametrize("options", [{}, {"fastmath": "contract"}, {"denormals": "exact"}])
@pytest.mark.parametrize(
    ("type", "side", "instruction"),
    [
        ("f32", 500, "OpFAdd %v4float"),
        ("f32", 1021, "OpFAdd %v8float"),
        ("f16", 1021, "OpExtInst %v8float"),
    ],
)
def test_opencl_takes_its_steps_on_vectors(build, type, side, instruction, options):
    source = product_sources.product(side, side, 37, type, type)
    assert instruction in disassemble(source, "opencl")
    # Fusing changes no sum of whole numbers.
    make = whole if "fastmath" in options else normal
    a, b = make(type, side, 37), make(type, side, 37, seed=1)
    want = in_order(a.astype(np.float32), b.astype(np.float32).T)
    assert_same(build(source, "opencl", **options)["main"](a, b), want)


CONVOLUTION = """!y = tensor<2x12x5x9xf32>
func.func @f(%x: tensor<2x6x9x17xf32>, %w: tensor<12x6x3x3xf32>, %bias: tensor<12xf32>)
    -> tensor<2x12x5x9xf8E4M3FN> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^pad(%n: index, %c: index, %h: index, %v: index):
    tensor.yield %zero : f32
  } : tensor<2x6x9x17xf32> to tensor<2x6x11x19xf32>
  %room = tensor.empty() : !y
  %start = linalg.broadcast ins(%bias : tensor<12xf32>) outs(%room : !y) dimensions = [0, 2, 3]
  %y = linalg.conv_2d_nchw_fchw {strides = dense<2> : tensor<2xi64>}
      ins(%padded, %w : tensor<2x6x11x19xf32>, tensor<12x6x3x3xf32>) outs(%start : !y) -> !y
  %zeros = arith.constant dense<0.0> : !y
  %active = arith.maximumf %y, %zeros : !y
  %r = arith.truncf %active : !y to tensor<2x12x5x9xf8E4M3FN>
  return %r : tensor<2x12x5x9xf8E4M3FN> }"""


@on_every_target
def test_a_convolution_fuses_its_padding_and_its_consumers(build, target):
    assert len(dispatches(CONVOLUTION, target)) == 1
    x, w, bias = normal("f32", 2, 6, 9, 17), normal("f32", 12, 6, 3, 3), normal("f32", 12)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    y = in_order(windows.transpose(0, 2, 3, 1, 4, 5).reshape(2, 45, 54), w.reshape(12, 54).T, bias)
    want = np.maximum(y, 0).transpose(0, 2, 1).reshape(2, 12, 5, 9).astype(dtype_of("f8E4M3FN"))
    assert_same(build(CONVOLUTION, target)["f"](x, w, bias), want)


def uses_matrix_units(source, device, **options):
    return any(each.matrix_products for each in dispatches(source, device.target, **options))


def has_matrix_units(device):
    return bool(device._features.matrix_products)


@pytest.mark.parametrize(
    ("first", "second", "sizes"),
    [
        ("f16", "f16", (70, 130, 96)),
        ("f16", "f8E4M3FN", (16, 64, 512)),
        ("f4E2M1FN", "f8E5M2", (33, 47, 51)),
        ("f16", "f16", ("?", "?", "?")),
        ("i8", "i8", ("?", "?", "?")),
    ],
)
def test_matrix_units_stay_within_their_bound(build, vulkan, lanes, first, second, sizes):
    source = product_sources.product(*sizes, first, second)
    has_units = lanes > 4 and not IS_WIDE  # With 16 lanes, the runtime hides lavapipe's.
    assert uses_matrix_units(source, vulkan, matmul="fast") == has_units
    assert uses_matrix_units(source, vulkan) == (has_units and first == "i8")
    kernel = build(source, vulkan.target, matmul="fast")["main"]
    make = noise if first == "i8" else normal
    for m, n, k in [(64, 64, 64), (65, 3, 37), (2, 70, 0)] if "?" in sizes else [sizes]:
        a, b = make(first, m, k), make(second, n, k, seed=1)
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64).T
        bound = 0 if first == "i8" else (k + 1) * 2.0**-22 * (np.abs(wide_a) @ np.abs(wide_b))
        assert (np.abs(kernel(a, b) - wide_a @ wide_b) <= bound).all()


def test_matrix_units_take_either_layout_and_round_once(build, vulkan):
    a, b, c = whole("f16", 40, 72, high=40), whole("f16", 72, 48, seed=1), whole("f16", 40, 48)
    maps = "affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>"
    op = f"matmul indexing_maps = [{maps}, affine_map<(m, n, k) -> (m, n)>]"
    kernel = build(matmul("72x40xf16", "72x48xf16", "40x48xf16", op), vulkan.target, matmul="fast")
    assert_same(kernel["f"](a.T, b, c), (c + a.astype(np.float32) @ b).astype(np.float16))


@pytest.mark.parametrize(("first", "second"), [("f32", "f16"), ("bf16", "f16"), ("f16", "MXFP4")])
def test_no_factor_is_rounded_to_reach_the_matrix_units(vulkan, first, second):
    source = product_sources.product(64, 64, 64, first, second)
    assert not uses_matrix_units(source, vulkan, matmul="fast")


UNITS = """#spirv.target_env<#spirv.vce<v1.6,
    [Shader, GroupNonUniform, CooperativeMatrixKHR, VulkanMemoryModel, BFloat16TypeKHR,
     BFloat16CooperativeMatrixKHR],
    [SPV_KHR_storage_buffer_storage_class, SPV_KHR_cooperative_matrix, SPV_KHR_bfloat16,
     SPV_KHR_vulkan_memory_model]>, api=Vulkan, #spirv.resource_limits<subgroup_size = 32,
    cooperative_matrix_properties_khr = [#spirv.coop_matrix_props_khr<m_size = 16, n_size = 16,
      k_size = 16, a_type = bf16, b_type = bf16, c_type = f32, result_type = f32, acc_sat = false,
      scope = <Subgroup>>]>>"""


def test_a_device_refuses_the_units_of_another(vulkan, monkeypatch):
    source = product_sources.product(64, 64, 64, "bf16", "MXFP4")
    program = spirv_ext.compile(source, UNITS, matmul="fast")
    monkeypatch.setattr(
        vulkan, "_features", replace(vulkan._features, subgroup_size=8, matrix_products=())
    )
    with pytest.raises(UnfitDeviceError, match="subgroups of 32.*matrix units for .16, 16, 16"):
        vulkan.load(program)


def test_fast_products_leave_other_sums_alone(build):
    x = normal("f32", 5, 4096)
    source = norms.layer_norm(5, 4096)
    assert spirv_ext.compile(source, matmul="fast").spirv == spirv_ext.compile(source).spirv
    want = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * x[0] + x[1]
    np.testing.assert_allclose(build(source)["main"](x, x[0], x[1]), want, 1e-5, 1e-5)


BY_HAND = """!a = !gpu.mma_matrix<${m}x${k}x$type, "AOp">
!b = !gpu.mma_matrix<${k}x${n}x$type, "BOp">
!c = !gpu.mma_matrix<${m}x${n}x$total, "COp">
!x = memref<${m}x128x$stored>
!y = memref<${n}x128x$stored>
!z = memref<${m}x${n}x$total>
gpu.module @m { gpu.func @f(%x: !x, %y: !y, %z: !z, %start: $total) kernel
    attributes {known_block_size = array<i32: $lanes, 1, 1>} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %first = gpu.subgroup_mma_constant_matrix %start : !c
  %sum = scf.for %k = %c0 to %c128 step %c64 iter_args(%total = %first) -> !c {
    %a = gpu.subgroup_mma_load_matrix %x[%c0, %k] {leadDimension = 128 : index} : !x -> !a
    %b = gpu.subgroup_mma_load_matrix %y[%c0, %k] {leadDimension = 128 : index, transpose}
        : !y -> !b
    %next = gpu.subgroup_mma_compute %a, %b, %total : !a, !b -> !c
    scf.yield %next : !c
  }
  %twice = gpu.subgroup_mma_elementwise $add %sum, %sum : (!c, !c) -> !c
  gpu.subgroup_mma_store_matrix %twice, %z[%c0, %c0] {leadDimension = $n : index} : !c, !z
  gpu.return } }"""


@pytest.mark.parametrize(("type", "total"), [("f16", "f32"), ("f16", "f16"), ("si8", "i32")])
def test_matrix_ops_in_a_kernel(build, vulkan, lanes, type, total):
    stored, add = type.removeprefix("s"), "addi" if total == "i32" else "addf"
    sizes = {units.types: units.sizes for units in vulkan._features.matrix_products}
    m, n, k = sizes.get((stored, stored, total, total), (8, 8, 8))
    source = Template(BY_HAND).substitute(
        m=m, n=n, k=k, type=type, stored=stored, total=total, lanes=lanes, add=add
    )
    with pytest.raises(spirv_ext.CompileError, match="needs the CooperativeMatrixKHR"):
        spirv_ext.compile(source)
    if has_matrix_units(vulkan):
        x, y = whole(stored, m, 128), whole(stored, n, 128, seed=1)
        z, used = whole(total, m, n), np.arange(128) % 64 < k
        arrays = [vulkan.to_device(each) for each in (x, y, z)]
        # The validation layer knows no barrier for a buffer that only matrix ops touch.
        vulkan.synchronize()
        build(source, vulkan.target)["f"](*arrays, 3, grid=1)
        z = arrays[2].numpy()
        assert_same(z, (2 * (3 + x[:, used].astype(np.float32) @ y[:, used].T)).astype(z.dtype))


@on_vulkan14_and_opencl
@pytest.mark.parametrize("columns", [96, 384, 1001])
@pytest.mark.parametrize("fastmath", ["", "reassoc"])
def test_norms_are_one_dispatch(build, target, columns, fastmath):
    x, gain, shift = (
        normal("f32", 19, columns),
        normal("f32", columns),
        normal("f32", columns, seed=1),
    )
    wide = x.astype(np.float64)
    centred = wide - wide.mean(1, keepdims=True)
    normed = centred / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gain + shift
    for write, arguments, want in [
        (norms.softmax, [x], np.exp(wide) / np.exp(wide).sum(1, keepdims=True)),
        (norms.layer_norm, [x, gain, shift], normed),
    ]:
        source = write(19, columns)
        assert len(dispatches(source, target, fastmath=fastmath)) == 1
        got = build(source, target, fastmath=fastmath)["main"](*arguments)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5 * want.std())


@on_every_target
def test_a_staged_sum_keeps_its_order(build, target):
    kernel = build(matmul("?x?xf32", "?xf32", "?xf32", "matvec"), target)["f"]
    for rows, columns in (1, 1), (9, 64), (20, 203), (3, 0):
        a, x, y = normal("f32", rows, columns), normal("f32", columns, seed=1), normal("f32", rows)
        assert_same(kernel(a, x, y), in_order(a, x[:, None], y[:, None])[:, 0])


ROWS_OF_SUMS = """!T = tensor<?x?xf16>
func.func @f(%x: tensor<?x?x33xf16>, %start: !T, %rows: tensor<?xindex>, %like: !T) -> !T {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<?x?x33xf16>) outs(%start : !T)
      dimensions = [2]
  %picked = linalg.generic {iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}
      ins(%rows : tensor<?xindex>) outs(%like : !T) {
  ^point(%row: index, %old: f16):
    %column = linalg.index 1 : index
    %sum = tensor.extract %sums[%row, %column] : !T
    linalg.yield %sum : f16
  } -> !T
  return %picked : !T }"""


def test_a_gathered_reduction_is_not_repeated_for_a_square(build):
    """A driver takes minutes over that much code."""
    assert len(spirv_ext.compile(ROWS_OF_SUMS).spirv) < 200_000
    x, start, rows = whole("f16", 5, 7, 33), whole("f16", 5, 7), np.array([4, 0, 4], np.int32)
    want = (start + x.sum(2))[rows]
    assert_same(build(ROWS_OF_SUMS)["f"](x, start, rows, np.zeros_like(want)), want)


@on_vulkan14_and_opencl
@pytest.mark.parametrize("type", ["f32", "f4E2M1FN"])
def test_transposes_of_any_size(build, target, type):
    tensor = f"tensor<?x?x?x{type}>"
    kernel = build(
        f"""func.func @f(%x: {tensor}, %like: {tensor}) -> {tensor} {{
      %y = linalg.transpose ins(%x : {tensor}) outs(%like : {tensor}) permutation = [2, 1, 0]
      return %y : {tensor} }}""",
        target,
    )["f"]
    arrays = [noise(type, *shape) for shape in [(1, 1, 1), (24, 2, 136), (67, 3, 21), (0, 2, 8)]]
    assert_all_same([kernel(x, np.zeros_like(x.T)) for x in arrays], [x.T for x in arrays])


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_a_profile_names_each_dispatch_and_its_place(build, target):
    source = """!m = tensor<96x96xf32>
    func.func @f(%x: !m) -> !m {
      %p = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
      %y = linalg.softmax dimension(1) ins(%p : !m) outs(%x : !m) -> !m
      return %y : !m }"""
    product, softmax = build(source, target)["f"].profile(normal("f32", 96, 96))
    assert "f_matmul" in product.name
    assert (product.place[:11], softmax.place[:11]) == ("<source>:3:", "<source>:4:")
    assert product.seconds > 0 < softmax.seconds


@pytest.mark.parametrize(
    ("type", "sizes", "is_copied"),
    [
        ("f16", (513, 515, 1021), True),
        ("f8E4M3FN", (1024, 1024, 256), True),
        ("f16", (64, 512, 256), False),
    ],
)
def test_factors_that_would_starve_the_units_are_copied(build, vulkan, type, sizes, is_copied):
    source, reasons = product_sources.product(*sizes, type, type), io.StringIO()
    kernel = build(source, vulkan.target, matmul="fast", explain_to=reasons)["main"]
    assert ("form of a factor" in reasons.getvalue()) == (is_copied and has_matrix_units(vulkan))
    a, b = whole(type, sizes[0], sizes[2]), whole(type, sizes[1], sizes[2], seed=1)
    assert_same(kernel(a, b), a.astype(np.float32) @ b.astype(np.float32).T + 0)
