"""Small kernels that show what a Vulkan device does, where it does not say.

The runtime has no compiler, so they are assembled here, with the float controls that the compiler
would give them.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple, TypeAlias

from .._format.binary import GLSL_ROUND_EVEN

_Instruction: TypeAlias = tuple[str | int | bytes, ...]  # After the opcode, a str names an id.


class Probe(NamedTuple):
    """One thread fills in each row of f32 from its first two columns, which are "a" and "b"."""

    code: Sequence[_Instruction]  # It defines "value 2" and so on, one for each later column.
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

_OPCODES = {
    "String": 7,
    "Extension": 10,
    "ExtInstImport": 11,
    "ExtInst": 12,
    "MemoryModel": 14,
    "EntryPoint": 15,
    "ExecutionMode": 16,
    "Capability": 17,
    "TypeVoid": 19,
    "TypeInt": 21,
    "TypeFloat": 22,
    "TypeVector": 23,
    "TypeArray": 28,
    "TypeRuntimeArray": 29,
    "TypeStruct": 30,
    "TypePointer": 32,
    "TypeFunction": 33,
    "Constant": 43,
    "Function": 54,
    "FunctionEnd": 56,
    "Variable": 59,
    "Load": 61,
    "Store": 62,
    "AccessChain": 65,
    "ArrayLength": 68,
    "Decorate": 71,
    "MemberDecorate": 72,
    "CompositeExtract": 81,
    "UMod": 137,
    "FAdd": 129,
    "FSub": 131,
    "FMul": 133,
    "Label": 248,
    "Return": 253,
    "ExecutionModeId": 331,
}
_SHADER, _LOGICAL, _GLSL450, _GL_COMPUTE, _LOCAL_SIZE = 1, 0, 1, 5, 17
_INPUT, _STORAGE_BUFFER, _LOCAL_INVOCATION_INDEX = 1, 12, 29
_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _BINDING, _DESCRIPTOR_SET, _OFFSET = 2, 6, 11, 33, 34, 35
_NO_CONTRACTION, _FAST_MATH_DEFAULT, _FLOAT_CONTROLS_2 = 42, 6028, 6029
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
    arithmetic = [each[2] for each in probe.code if each[0] in ("FAdd", "FSub", "FMul")]
    code: list[_Instruction] = [
        ("Capability", _SHADER),
        *[("Capability", capability) for capability, _ in modes],
        *[("Capability", _FLOAT_CONTROLS_2)] * has_masks,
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
        *[("Decorate", result, _NO_CONTRACTION) for result in arithmetic if not has_masks],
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


def assemble(code: list[_Instruction]) -> bytes:
    """Write SPIR-V 1.3, which every Vulkan 1.1 device takes."""
    ids: defaultdict[str, int] = defaultdict(count(1).__next__)

    def encode(operand: str | int | bytes) -> bytes:
        if isinstance(operand, bytes):
            return operand + bytes(4 - len(operand) % 4)
        return struct.pack("<I", ids[operand] if isinstance(operand, str) else operand)

    body = b""
    for name, *operands in code:
        words = b"".join(map(encode, operands))
        body += struct.pack("<HH", _OPCODES[str(name)], 1 + len(words) // 4) + words
    return struct.pack("<5I", 0x07230203, 0x00010300, 0, len(ids) + 1, 0) + body
