"""A kernel that shows whether a Vulkan device keeps f32 subnormals when no mode asks it to.

NVIDIA's driver does so in sums, products and comparisons, but does not report it. The runtime has
no compiler, so the kernel is assembled here, with the float controls that the compiler would give it.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Collection
from itertools import count

# The bits of a and b; of a + b, a - b and a * b; and of a < b and a == b, as 1.0 or 0.0.
_TRUE = 0x3F800000
CASES = (
    (0x00000001, 0x00000002, 0x00000003, 0x80000001, 0x00000000, _TRUE, 0),
    (0x00000000, 0x00000001, 0x00000001, 0x80000001, 0x00000000, _TRUE, 0),
    (0x00000005, 0x00000005, 0x0000000A, 0x00000000, 0x00000000, 0, _TRUE),
    # Normal operands with a subnormal result, and the reverse.
    (0x00800001, 0x00800000, 0x01000000, 0x00000001, 0x00000000, 0, 0),
    (0x00800001, 0x80800000, 0x00000001, 0x01000000, 0x80000000, 0, 0),
    (0x00800003, 0x3F000000, 0x3F000000, 0xBF000000, 0x00400002, _TRUE, 0),
    (0x00000003, 0x4B000000, 0x4B000000, 0xCB000000, 0x01400000, _TRUE, 0),
    (0x007FFFFF, 0x00000001, 0x00800000, 0x007FFFFE, 0x00000000, 0, 0),
)
_COLUMNS = len(CASES[0])
_DESCRIPTION = {
    "mlir_spirv_ext": 1,
    "api": "vulkan",
    "kernels": [
        {
            "name": "probe",
            "kind": "gpu",
            "arguments": [{"type": "ui32", "shape": [len(CASES), _COLUMNS], "written": True}],
            "dispatches": [
                {
                    "entry_point": "probe",
                    "workgroup_size": [len(CASES), 1, 1],
                    "workgroup_memory": 0,
                    "grid": [1, 1, 1],
                }
            ],
        }
    ],
}
_OPCODES = {
    "String": 7,
    "Extension": 10,
    "MemoryModel": 14,
    "EntryPoint": 15,
    "ExecutionMode": 16,
    "Capability": 17,
    "TypeVoid": 19,
    "TypeBool": 20,
    "TypeInt": 21,
    "TypeFloat": 22,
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
    "Decorate": 71,
    "MemberDecorate": 72,
    "FAdd": 129,
    "FSub": 131,
    "FMul": 133,
    "Select": 169,
    "FOrdEqual": 180,
    "FOrdLessThan": 184,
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

_Instruction = tuple[str | int | bytes, ...]  # After the opcode, a str names an id.


def probe_binary(capabilities: Collection[str]) -> bytes:
    """Return the program for a target. A thread fills in each row from its first two columns."""
    has_masks = "FloatControls2" in capabilities and "SignedZeroInfNanPreserve" in capabilities
    modes = [
        numbers
        for name, numbers in _FLOAT_MODES.items()
        if name in capabilities and not (has_masks and name == "SignedZeroInfNanPreserve")
    ]
    columns = range(_COLUMNS)
    code: list[_Instruction] = [
        ("Capability", _SHADER),
        *[("Capability", capability) for capability, _ in modes],
        *[("Capability", _FLOAT_CONTROLS_2)] * has_masks,
        *[("Extension", b"SPV_KHR_float_controls2")] * has_masks,
        *[("Extension", b"SPV_KHR_float_controls")] * bool(modes),
        ("MemoryModel", _LOGICAL, _GLSL450),
        ("EntryPoint", _GL_COMPUTE, "main", b"probe", "thread"),
        ("ExecutionMode", "main", _LOCAL_SIZE, len(CASES), 1, 1),
        *[("ExecutionMode", "main", mode, 32) for _, mode in modes],
        *[("ExecutionModeId", "main", _FAST_MATH_DEFAULT, "f32", "0")] * has_masks,
        ("String", "description", json.dumps(_DESCRIPTION).encode()),
        ("Decorate", "thread", _BUILT_IN, _LOCAL_INVOCATION_INDEX),
        ("Decorate", "row type", _ARRAY_STRIDE, 4),
        ("Decorate", "rows", _ARRAY_STRIDE, 4 * _COLUMNS),
        ("Decorate", "block", _BLOCK),
        ("MemberDecorate", "block", 0, _OFFSET, 0),
        ("Decorate", "buffer", _DESCRIPTOR_SET, 0),
        ("Decorate", "buffer", _BINDING, 0),
        *[("Decorate", f"value {at}", _NO_CONTRACTION) for at in (2, 3, 4) if not has_masks],
        ("TypeVoid", "void"),
        ("TypeFunction", "main type", "void"),
        ("TypeBool", "bool"),
        ("TypeInt", "u32", 32, 0),
        ("TypeFloat", "f32", 32),
        *[("Constant", "u32", str(number), number) for number in range(_COLUMNS + 1)],
        ("Constant", "f32", "0.0", 0),
        ("Constant", "f32", "1.0", _TRUE),
        ("TypeArray", "row type", "f32", str(_COLUMNS)),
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
        ("FAdd", "f32", "value 2", "a", "b"),
        ("FSub", "f32", "value 3", "a", "b"),
        ("FMul", "f32", "value 4", "a", "b"),
        ("FOrdLessThan", "bool", "less", "a", "b"),
        ("Select", "f32", "value 5", "less", "1.0", "0.0"),
        ("FOrdEqual", "bool", "equal", "a", "b"),
        ("Select", "f32", "value 6", "equal", "1.0", "0.0"),
        *[("Store", f"cell {at}", f"value {at}") for at in columns[2:]],
        ("Return",),
        ("FunctionEnd",),
    ]
    return _assemble(code)


def _assemble(code: list[_Instruction]) -> bytes:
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
