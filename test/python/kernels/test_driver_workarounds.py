"""Valid binaries on which a driver went wrong.

The values fail only on that driver, so where it is NVIDIA's, the binary's form is checked too.
"""

import re
from collections import defaultdict

import numpy as np
import pytest
from support.checks import assert_all_same, assert_same, disassemble, noise, zeros
from support.gpu_kernels import ONE, kernel

from benchmarks.product_sources import product
from conformance.oracle import dtype_of

UNSIGNED = [("i1", "i8"), ("i1", "i32"), ("i8", "i16"), ("i8", "i32"), ("i16", "i64")]


@pytest.mark.parametrize("result", ["f32", "f64"])
def test_uitofp_keeps_a_sign_extension(build, result):
    """PoCL's vectoriser drops it."""
    source = "\n".join(
        f"""func.func @{narrow}_{wide}(%x: tensor<?x{narrow}>) -> tensor<?x{result}> {{
          %wide = arith.extsi %x : tensor<?x{narrow}> to tensor<?x{wide}>
          %r = arith.uitofp %wide : tensor<?x{wide}> to tensor<?x{result}>
          return %r : tensor<?x{result}> }}"""
        for narrow, wide in UNSIGNED
    )
    kernels = build(source, "opencl")
    for narrow, wide in UNSIGNED:
        x = noise(narrow, 256)
        signed = -x.astype(np.int8) if narrow == "i1" else x
        want = signed.astype(dtype_of(wide)).view(f"uint{wide[1:]}").astype(dtype_of(result))
        assert_same(kernels[f"{narrow}_{wide}"](x), want, f"{narrow} to {wide}")


def test_two_private_bytes_at_an_odd_address(build):
    """NVIDIA's driver joins their shifts into one load, which is then misaligned."""
    source = kernel(
        "%x: memref<2xi8>, %y: memref<2xi8>",
        """%pair = vector.load %x[%c0] : memref<2xi8>, vector<2xi8>
        %memory = memref.alloca() : memref<36xi8>
        affine.for %k = 0 to 18 {
          affine.vector_store %pair, %memory[%k * 2] : memref<36xi8>, vector<2xi8>
        }
        %last = scf.for %k = %c0 to %c2 step %c1 iter_args(%old = %pair) -> vector<2xi8> {
          %new = vector.load %memory[%k] : memref<36xi8>, vector<2xi8>
          scf.yield %new : vector<2xi8>
        }
        vector.store %last, %y[%c0] : memref<2xi8>, vector<2xi8>""",
    )
    assert disassemble(source).count("OpBitFieldUExtract") == 2
    y = zeros("i8", 2)
    build(source)["k"](np.int8([5, -7]), y, grid=ONE)
    assert_same(y, np.int8([-7, 5]))


@pytest.mark.parametrize("carried", ["%x", "%true"])
def test_a_loop_that_carries_an_unchanged_boolean(build, carried):
    """NVIDIA's driver crashes on its phi."""
    source = kernel(
        "%x: i1, %n: index, %y: memref<i1>",
        f"""%true = arith.constant true
        %r = scf.for %k = %c0 to %n step %c1 iter_args(%old = {carried}) -> i1 {{
          scf.yield {carried} : i1
        }}
        memref.store %r, %y[] : memref<i1>""",
    )
    assert "OpPhi %bool" not in disassemble(source)
    y = zeros("i1")
    build(source)["k"](True, 3, y, grid=ONE)
    assert y


def test_a_branch_in_a_loop_is_outside_its_continue_block(build):
    """NVIDIA's driver crashes when it unrolls the loop and the branch folds."""
    source = kernel(
        "%x: memref<2xf32>, %y: memref<2xi32>",
        """scf.for %k = %c0 to %c2 step %c1 {
          %value = memref.load %x[%k] : memref<2xf32>
          %never = arith.cmpf one, %value, %value : f32
          %r = scf.if %never -> f32 {
            %other = arith.sitofp %never : i1 to f32
            scf.yield %other : f32
          } else {
            scf.yield %value : f32
          }
          %whole = arith.fptosi %r : f32 to i32
          memref.store %whole, %y[%k] : memref<2xi32>
        }""",
    )
    text = disassemble(source)
    [block] = re.findall(r"OpLoopMerge \S+ (\S+)", text)
    header = re.findall(r"(\S+) = OpLabel", text.split("OpLoopMerge")[0])[-1]
    assert re.search(rf"{block} = OpLabel\s+OpBranch {header}\n", text)
    y = zeros("i32", 2)
    build(source)["k"](np.float32([3, -4]), y, grid=ONE)
    assert_same(y, np.int32([3, -4]))


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.4"])
def test_a_negation_that_may_not_fuse_keeps_a_subnormal(build, target):
    """NVIDIA's instruction may flush it."""
    source = """func.func @f(%x: f32) -> f32 {
      %r = arith.negf %x fastmath<nnan,nsz> : f32
      return %r : f32 }"""
    assert "OpFNegate" not in disassemble(source, target)
    assert_same(build(source, target)["f"](2.0**-149), np.float32(-(2.0**-149)))


@pytest.mark.parametrize(
    ("target", "type"), [("vulkan1.1", "f32"), ("vulkan1.4", "f32"), ("vulkan1.4", "f64")]
)
def test_the_low_word_of_a_wide_conversion_in_a_loop(build, target, type):
    """An H100 gives all ones for it."""
    source = f"""!F = tensor<?x{type}>
    func.func @f(%x: tensor<?xi64>, %n: index) -> tensor<?xi32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %wide = scf.for %k = %c0 to %n step %c1 iter_args(%old = %x) -> tensor<?xi64> {{
        %float = arith.uitofp %old : tensor<?xi64> to !F
        %new = arith.fptoui %float : !F to tensor<?xi64>
        scf.yield %new : tensor<?xi64>
      }}
      %low = arith.trunci %wide : tensor<?xi64> to tensor<?xi32>
      return %low : tensor<?xi32> }}"""
    assert "OpConvertFToU %ulong" not in disassemble(source, target)
    x = noise("i64", 64).view(np.uint64) >> np.arange(64, dtype=np.uint64)
    want = x.astype(dtype_of(type)).astype(np.uint64).astype(np.int32)
    assert_same(build(source, target)["f"](x, 1), want)


# Floats %x that a driver can prove to be negative, or the negation of one. %n is an integer in [-8, -1].
PROVEN_SIGNS = {
    "converted": ("%x = arith.sitofp %n : !I to !F", lambda n: n),
    "doubled": ("%f = arith.sitofp %n : !I to !F\n%x = arith.addf %f, %f : !F", lambda n: 2 * n),
    "negated": ("%f = arith.sitofp %n : !I to !F\n%x = arith.negf %f : !F", lambda n: -n),
    "chosen": (
        """%f = arith.sitofp %n : !I to !F
        %other = arith.constant dense<-1.5> : !F
        %first = arith.cmpi eq, %n, %high : !I
        %x = arith.select %first, %other, %f : tensor<16xi1>, !F""",
        lambda n: np.where(n == -8, -1.5, n),
    ),
}


@pytest.mark.parametrize("kind", PROVEN_SIGNS)
def test_the_bits_of_a_float_whose_sign_is_known(build, kind):
    """With LLVM 23, lavapipe encoded it as infinity, and took its exponent for 0."""
    lines, oracle = PROVEN_SIGNS[kind]
    small = ["f16", "bf16", "f8E4M3FN", "f8E5M2"]
    readers = {type: f"%y = arith.truncf %x : !F to tensor<16x{type}>" for type in small}
    readers["i32"] = """%size = math.absf %x : !F
        %bits = arith.bitcast %size : !F to tensor<16xi32>
        %places = arith.constant dense<23> : tensor<16xi32>
        %y = arith.shrui %bits, %places : tensor<16xi32>"""
    source = "!I = tensor<16xi8>\n!F = tensor<16xf32>\n" + "\n".join(
        f"""func.func @{type}(%low: !I) -> tensor<16x{type}> {{
          %high = arith.constant dense<-8> : !I
          %n = arith.ori %low, %high : !I
          {lines}
          {reader}
          return %y : tensor<16x{type}> }}"""
        for type, reader in readers.items()
    )
    kernels, low = build(source), np.arange(16, dtype=np.int8)
    x = oracle(low | -8).astype(np.float32)
    for type in small:
        assert_same(kernels[type](low), x.astype(dtype_of(type)), type)
    assert_same(kernels["i32"](low), np.abs(x).view(np.int32) >> 23)


@pytest.mark.parametrize("type", ["f16", "bf16", "f8E4M3FN"])
def test_a_negative_integer_straight_to_a_small_float(build, type):
    source = f"""func.func @f(%low: tensor<8xi8>) -> tensor<8x{type}> {{
      %high = arith.constant dense<-8> : tensor<8xi8>
      %n = arith.ori %low, %high : tensor<8xi8>
      %y = arith.sitofp %n : tensor<8xi8> to tensor<8x{type}>
      return %y : tensor<8x{type}> }}"""
    low = np.arange(8, dtype=np.int8)
    assert_same(build(source)["f"](low), (low | -8).astype(np.float32).astype(dtype_of(type)))


def test_a_sign_that_comes_from_data_costs_no_mask():
    def masks(type, conversion):
        source = kernel(
            f"%x: memref<{type}>, %y: memref<bf16>",
            f"""%value = memref.load %x[] : memref<{type}>
            %small = arith.{conversion} %value : {type} to bf16
            memref.store %small, %y[] : memref<bf16>""",
        )
        return "NumWorkgroups" in disassemble(source)

    assert masks("i8", "sitofp")
    assert not masks("f32", "truncf")


BESIDE_A_SCATTER = """
func.func @sum(%a: tensor<1xi32>, %b: tensor<1xi32>, %c: tensor<1xi32>) -> tensor<1xi32> {
  %ab = arith.addi %a, %b : tensor<1xi32>
  %abc = arith.addi %ab, %c : tensor<1xi32>
  return %abc : tensor<1xi32>
}
func.func @scatter(%start: tensor<4x$T>, %rows: tensor<12x1xi32>, %x: tensor<12x1x$T>)
    -> tensor<4x$T> {
  %r = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%x, %rows : tensor<12x1x$T>, tensor<12x1xi32>) outs(%start : tensor<4x$T>) {
  ^step(%new: $T, %old: $T):
    %sum = arith.addi %old, %new : $T
    tm_tensor.yield %sum : $T
  } -> tensor<4x$T>
  return %r : tensor<4x$T>
}"""


@pytest.mark.parametrize("type", ["i16", "i32"])
def test_a_buffer_that_is_read_back_shares_no_type_with_a_constant_one(build, type):
    """NVIDIA's driver then takes both for `NonWritable`, and reads stale values."""
    source = BESIDE_A_SCATTER.replace("$T", type)
    text, by_type = disassemble(source), defaultdict(set)
    for variable, pointer in re.findall(r"(\S+) = OpVariable (\S+) StorageBuffer", text):
        by_type[pointer].add(tuple(re.findall(rf"OpDecorate {variable} (\w+)\n", text)))
    assert all(len(decorations) == 1 for decorations in by_type.values())
    # An i16 is stored through one variable, and loaded through another.
    assert text.count(" Aliased\n") == (2 if type == "i16" else 0)

    start, x = noise(type, 4), noise(type, 12, 1, seed=1)
    rows = np.int32([0, 0, 2, 2, 2, 1, 0, 3, 3, 1, 1, 0]).reshape(12, 1)
    want = start.copy()
    np.add.at(want, rows[:, 0], x[:, 0])
    assert_all_same([build(source)["scatter"](start, rows, x)], [want])


def test_a_loaded_value_outlives_its_place_in_workgroup_memory(build):
    """PoCL would load it again where it is used."""
    tile = "memref<64xindex, #gpu.address_space<workgroup>>"
    body = f"""memref.store %t, %tile[%t] : {tile}
      gpu.barrier
      %other = arith.xori %t, %c1 : index
      %kept = memref.load %tile[%other] : {tile}
      gpu.barrier
      memref.store %c64, %tile[%t] : {tile}
      gpu.barrier
      %later = memref.load %tile[%c3] : {tile}
      %sum = arith.addi %kept, %later : index
      memref.store %sum, %out[%t] : memref<64xindex>"""
    source = kernel("%out: memref<64xindex>", body, (64, 1, 1), f"workgroup(%tile: {tile})")
    out = zeros("index", 64)
    build(source, "opencl")["k"](out, grid=ONE)
    assert_same(out, (np.arange(64, dtype=out.dtype) ^ 1) + 64)


def test_emulated_steps_are_not_repeated_for_each_lane():
    """NVIDIA's compiler takes minutes for a block that has thousands of them."""
    source = """!x = tensor<32x3xf16>
    func.func @f(%x: !x, %start: tensor<3xf16>) -> !x {
      %top = linalg.reduce {arith.maximumf} ins(%x : !x) outs(%start : tensor<3xf16>)
          dimensions = [0]
      %tops = linalg.broadcast ins(%top : tensor<3xf16>) outs(%x : !x) dimensions = [0]
      %y = arith.subf %x, %tops : !x
      return %y : !x
    }"""
    # A thread that took a whole column would have 32 steps for each of its 32 lanes.
    assert disassemble(source).count("OpFunctionCall") < 32 * 32 / 2


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_a_tile_does_not_repeat_an_emulated_fma_for_each_result(type):
    """The same fault: a GPU's tile has 64 results and 16 steps in one block."""
    text = disassemble(product(4096, 4096, 4096, type, type, fuses=True))
    assert "OpControlBarrier" in text
    assert text.count("OpFunctionCall") < 64


def test_a_constant_f16_is_hidden_from_its_conversion(build, vulkan):
    """NVIDIA's driver crashes as it folds that, in a branch in a loop."""
    source = kernel(
        "%n: index, %y: memref<f8E8M0FNU>",
        """%constant = arith.constant 724.5 : f16
        %last = scf.for %k = %c0 to %n step %c1 iter_args(%old = %constant) -> f16 {
          %power = arith.truncf %old : f16 to f8E8M0FNU
          memref.store %power, %y[] : memref<f8E8M0FNU>
          scf.yield %constant : f16
        }""",
    )
    text = disassemble(source, vulkan.target.replace("Float16,", "Float16, DenormPreserve,"))
    assert "OpFConvert" in text
    assert "NumWorkgroups" in text  # What no driver can know.
    y = zeros("f8E8M0FNU")
    build(source, vulkan.target)["k"](2, y, grid=ONE)
    assert y == 512
