"""Reads from the binary what each set of `fastmath` flags becomes on each target."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from support.drivers import validate

import mlir_spirv_ext
from conformance.function import Function
from conformance.sweeps import TARGETS
from mlir_spirv_runtime._format.binary import instructions

FLAGS = ("nnan", "ninf", "nsz", "arcp", "contract", "reassoc", "afn")
FLAG_SETS = [",".join(c) or "none" for n in range(8) for c in itertools.combinations(FLAGS, n)]
BITS = {"nnan": 1, "ninf": 2, "nsz": 4, "arcp": 8, "contract": 0x10000, "reassoc": 0x20000}
ALLOW_TRANSFORM = 0x40000

OP_EXECUTION_MODE, OP_EXECUTION_MODE_ID, OP_TYPE_FLOAT, OP_DECORATE = 16, 331, 22, 71
OP_EXT_INST, OP_CONSTANT, OP_CONSTANT_NULL = 12, 43, 46
OP_FADD, OP_FSUB, OP_FMUL, OP_FDIV = ARITHMETIC = 129, 131, 133, 136
FP_FAST_MATH_MODE, NO_CONTRACTION = 40, 42
CONTRACTION_OFF, SIGNED_ZERO_INF_NAN_PRESERVE, ROUNDING_MODE_RTE = 31, 4461, 4462
FP_FAST_MATH_DEFAULT = 6028


class Binary:
    """A function's binary, validated, as the operands of its instructions by opcode."""

    def __init__(self, function, target):
        spirv = mlir_spirv_ext.compile(function.mlir(), target=target).spirv
        validate(spirv, target)
        self.operands = defaultdict(list)
        for opcode, words in instructions(spirv):
            self.operands[opcode].append(words.tolist())

    def controls(self, opcode):
        """The distinct sets of decorations on the float instructions with an opcode."""
        floats = {id for id, *_ in self.operands[OP_TYPE_FLOAT]}
        found = defaultdict(set)
        for id, *decoration in self.operands[OP_DECORATE]:
            if decoration[0] in (FP_FAST_MATH_MODE, NO_CONTRACTION):
                found[id].add(tuple(decoration))
        return {frozenset(found[id]) for type, id, *_ in self.operands[opcode] if type in floats}

    def masks(self):
        decorations = self.operands[OP_DECORATE]
        return [rest[0] for _, kind, *rest in decorations if kind == FP_FAST_MATH_MODE]

    def float_modes(self):
        """The execution modes on floats, with each id replaced by its width or its value."""
        meaning = {id: width for id, width, *_ in self.operands[OP_TYPE_FLOAT]}
        meaning |= {id: value for _, id, value, *_ in self.operands[OP_CONSTANT]}
        meaning |= {id: 0 for _, id in self.operands[OP_CONSTANT_NULL]}
        kinds = (CONTRACTION_OFF, SIGNED_ZERO_INF_NAN_PRESERVE, ROUNDING_MODE_RTE)
        return {
            tuple(mode) for _, *mode in self.operands[OP_EXECUTION_MODE] if mode[0] in kinds
        } | {
            (kind, *(meaning[id] for id in ids))
            for _, kind, *ids in self.operands[OP_EXECUTION_MODE_ID]
            if kind == FP_FAST_MATH_DEFAULT
        }


def sound_mask(flags):
    mask = sum(BITS.get(flag, 0) for flag in flags.split(","))
    return mask | ALLOW_TRANSFORM if "contract" in flags and "reassoc" in flags else mask


def expected_controls(flags, target):
    if target in ("vulkan1.1", "vulkan1.2"):
        free = {"reassoc", "contract", "arcp"} <= set(flags.split(","))
        return {frozenset([] if free else [(NO_CONTRACTION,)])}
    mask = sound_mask(flags) & (0xF if target == "opencl" else -1)
    return {frozenset([(FP_FAST_MATH_MODE, mask)] if mask else [])}


def expected_modes(all_contract, target):
    return {
        "vulkan1.1": set(),
        "vulkan1.2": {(SIGNED_ZERO_INF_NAN_PRESERVE, 32), (ROUNDING_MODE_RTE, 32)},
        "vulkan1.4": {(FP_FAST_MATH_DEFAULT, 32, 0), (ROUNDING_MODE_RTE, 32)},
        "opencl": set() if all_contract else {(CONTRACTION_OFF,)},
    }[target]


def multiply_add(product_flags, sum_flags, type="f32"):
    function = Function()
    a, b, c = (function.argument(type) for _ in range(3))
    product = function.apply("arith.mulf", a, b, fastmath=product_flags)
    function.outputs = [function.apply("arith.addf", product, c, fastmath=sum_flags)]
    return function


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flags", FLAG_SETS)
def test_flags_become_the_sound_mask(flags, target):
    function = multiply_add(flags, flags)
    a, b, c = function.arguments
    # On Vulkan the compiler itself fuses the first product; this one has two uses, so it stays.
    shared = function.apply("arith.mulf", b, c, fastmath=flags)
    function.outputs += [
        function.apply(name, shared, a, fastmath=flags) for name in ("arith.addf", "arith.subf")
    ]
    binary = Binary(function, target)
    for opcode in OP_FADD, OP_FSUB, OP_FMUL:
        assert binary.controls(opcode) == expected_controls(flags, target)
    is_fused = "contract" in flags and target != "opencl"
    if target == "vulkan1.2":  # There `Fma` need not keep special values.
        is_fused &= {"nnan", "ninf", "nsz"} <= set(flags.split(","))
    assert binary.controls(OP_EXT_INST) == (expected_controls(flags, target) if is_fused else set())
    assert binary.float_modes() == expected_modes("contract" in flags, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_flagged_sum_may_not_rewrite_a_strict_product(target):
    binary = Binary(multiply_add("none", "fast"), target)
    assert binary.controls(OP_FMUL) == expected_controls("none", target)
    assert binary.controls(OP_FADD) == expected_controls("nnan,ninf,nsz,arcp", target)
    assert binary.float_modes() == expected_modes(False, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flags", [("none", "fast"), ("fast", "none")], ids="-".join)
def test_a_strict_op_is_not_fused_with_a_flagged_neighbour(build, flags, target):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(np.float32)
    # A fused op would give the product's rounding error.
    assert not build(multiply_add(*flags).mlir(), target)["f"](a, b, -(a * b)).any()


@pytest.mark.parametrize("target", TARGETS)
def test_division_under_arcp_is_the_instruction_with_its_mask(target):
    function = Function()
    function.apply("arith.divf", *map(function.argument, ["f32"] * 2), fastmath="arcp,nnan")
    binary = Binary(function, target)
    assert binary.controls(OP_FDIV) == expected_controls("arcp,nnan", target)
    assert not binary.operands[OP_FMUL]


@pytest.mark.parametrize("target", ["vulkan1.4", "opencl"])
@pytest.mark.parametrize("type", ["f8E4M3FN", "bf16"])
@pytest.mark.parametrize("flags", FLAGS)
def test_emulation_never_widens_a_mask(flags, type, target):
    masks = Binary(multiply_add(flags, flags, type), target).masks()
    assert not [mask for mask in masks if mask & ~sound_mask(flags)]


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "vulkan1.4"])
@pytest.mark.parametrize("name", ["math.exp", "math.sin", "math.log1p"])
def test_the_steps_of_an_accurate_function_stay_strict(name, target):
    function = Function()
    function.apply(name, function.argument("f32"), fastmath="reassoc,contract,arcp")
    binary = Binary(function, target)
    controls = set().union(*map(binary.controls, ARITHMETIC))
    assert controls == expected_controls("none", target)
