"""Small kernels that show what a Vulkan device does, where it does not say.

The runtime has no compiler, so they are assembled here, with the float controls that the compiler
would give them.
"""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._format.assembler import Instruction, assemble
from .._format.binary import FLOAT_CONTROLS_2, GLSL_FMA, GLSL_ROUND_EVEN, NO_CONTRACTION


class Probe(NamedTuple):
    """One thread fills in each row of f32 from its first two columns, which are "a" and "b"."""

    code: Sequence[Instruction]  # It defines "value 2" and so on, one for each later column.
    cases: Sequence[tuple[int, ...]]  # The bits of the rows, on a device that passes.


# NVIDIA's driver keeps f32 subnormals in these instructions, but does not report it.
KEEPS_SUBNORMALS = Probe(
    code=(
        ("FAdd", "f32", "value 2", "a", "b"),
        ("FSub", "f32", "value 3", "a", "b"),
        ("FMul", "f32", "value 4", "a", "b"),
    ),
    cases=(
        (0x00000001, 0x00000002, 0x00000003, 0x80000001, 0x00000000),
        (0x00000000, 0x00000001, 0x00000001, 0x80000001, 0x00000000),
        (0x00000005, 0x00000005, 0x0000000A, 0x00000000, 0x00000000),
        # Normal operands with a subnormal result, and the reverse.
        (0x00800001, 0x00800000, 0x01000000, 0x00000001, 0x00000000),
        (0x00800001, 0x80800000, 0x00000001, 0x01000000, 0x80000000),
        (0x00800003, 0x3F000000, 0x3F000000, 0xBF000000, 0x00400002),
        (0x00000003, 0x4B000000, 0x4B000000, 0xCB000000, 0x01400000),
        (0x007FFFFF, 0x00000001, 0x00800000, 0x007FFFFE, 0x00000000),
    ),
)
ROUNDS_TIES_TO_EVEN = Probe(
    code=(("ExtInst", "f32", "value 2", "glsl", GLSL_ROUND_EVEN, "a"),),
    cases=((0x40200000, 0, 0x40000000), (0x40600000, 0, 0x40800000)),  # 2.5 and 3.5.
)
# The square of 1 + 2^-12 is a tie, which only the addend breaks.
FMA_ROUNDS_ONCE = Probe(
    code=(("ExtInst", "f32", "value 2", "glsl", GLSL_FMA, "a", "a", "b"),),
    cases=((0x3F800800, 0x30800000, 0x3F801001),),
)

_SHADER, _LOGICAL, _GLSL450, _GL_COMPUTE, _LOCAL_SIZE = 1, 0, 1, 5, 17
_INPUT, _STORAGE_BUFFER, _LOCAL_INVOCATION_INDEX = 1, 12, 29
_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _BINDING, _DESCRIPTOR_SET, _OFFSET = 2, 6, 11, 33, 34, 35
_FAST_MATH_DEFAULT = 6028
# The capability and the execution mode.
_FLOAT_MODES = {"SignedZeroInfNanPreserve": (4466, 4461), "RoundingModeRTE": (4467, 4462)}


def probe_binary(probe: Probe, capabilities: Collection[str]) -> bytes:
    """Return the program for a target. Its kernel "probe" takes the rows."""
    has_masks = "FloatControls2" in capabilities and "SignedZeroInfNanPreserve" in capabilities
    modes = [
        numbers
        for name, numbers in _FLOAT_MODES.items()
        if name in capabilities and not (has_masks and name == "SignedZeroInfNanPreserve")
    ]
    height, width = len(probe.cases), len(probe.cases[0])
    columns = range(width)
    code: list[Instruction] = [
        ("Capability", _SHADER),
        *[("Capability", capability) for capability, _ in modes],
        *[("Capability", FLOAT_CONTROLS_2)] * has_masks,
        *[("Extension", b"SPV_KHR_float_controls2")] * has_masks,
        *[("Extension", b"SPV_KHR_float_controls")] * bool(modes),
        ("ExtInstImport", "glsl", b"GLSL.std.450"),
        ("MemoryModel", _LOGICAL, _GLSL450),
        ("EntryPoint", _GL_COMPUTE, "main", b"probe", "thread"),
        ("ExecutionMode", "main", _LOCAL_SIZE, height, 1, 1),
        *[("ExecutionMode", "main", mode, 32) for _, mode in modes],
        *[("ExecutionModeId", "main", _FAST_MATH_DEFAULT, "f32", "0")] * has_masks,
        ("String", "description", _description(height, width)),
        ("Decorate", "thread", _BUILT_IN, _LOCAL_INVOCATION_INDEX),
        ("Decorate", "row type", _ARRAY_STRIDE, 4),
        ("Decorate", "rows", _ARRAY_STRIDE, 4 * width),
        ("Decorate", "block", _BLOCK),
        ("MemberDecorate", "block", 0, _OFFSET, 0),
        ("Decorate", "buffer", _DESCRIPTOR_SET, 0),
        ("Decorate", "buffer", _BINDING, 0),
        *[("Decorate", each[2], NO_CONTRACTION) for each in probe.code if not has_masks],
        ("TypeVoid", "void"),
        ("TypeFunction", "main type", "void"),
        ("TypeInt", "u32", 32, 0),
        ("TypeFloat", "f32", 32),
        *[("Constant", "u32", str(number), number) for number in range(width + 1)],
        ("TypeArray", "row type", "f32", str(width)),
        ("TypeRuntimeArray", "rows", "row type"),
        ("TypeStruct", "block", "rows"),
        ("TypePointer", "block*", _STORAGE_BUFFER, "block"),
        ("TypePointer", "f32*", _STORAGE_BUFFER, "f32"),
        ("TypePointer", "u32*", _INPUT, "u32"),
        ("Variable", "block*", "buffer", _STORAGE_BUFFER),
        ("Variable", "u32*", "thread", _INPUT),
        ("Function", "void", "main", 0, "main type"),
        ("Label", "start"),
        ("Load", "u32", "row", "thread"),
        *[("AccessChain", "f32*", f"cell {at}", "buffer", "0", "row", str(at)) for at in columns],
        ("Load", "f32", "a", "cell 0"),
        ("Load", "f32", "b", "cell 1"),
        *probe.code,
        *[("Store", f"cell {at}", f"value {at}") for at in columns[2:]],
        ("Return",),
        ("FunctionEnd",),
    ]
    return assemble(code)


def _description(height: int, width: int) -> bytes:
    dispatch = {"entry_point": "probe", "workgroup_size": [height, 1, 1], "workgroup_memory": 0}
    rows = {"type": "ui32", "shape": [height, width], "written": True}
    kernel = {"name": "probe", "kind": "gpu", "arguments": [rows], "dispatches": [dispatch]}
    return json.dumps({"mlir_spirv_ext": 1, "api": "vulkan", "kernels": [kernel]}).encode()
