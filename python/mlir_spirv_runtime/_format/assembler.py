"""Assembles the little SPIR-V that the runtime makes by itself."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import TypeAlias

Instruction: TypeAlias = tuple[str | int | bytes, ...]  # After the opcode, a str names an id.

OPCODES = {
    "String": 7,
    "Extension": 10,
    "ExtInstImport": 11,
    "ExtInst": 12,
    "MemoryModel": 14,
    "EntryPoint": 15,
    "ExecutionMode": 16,
    "Capability": 17,
    "TypeVoid": 19,
    "TypeBool": 20,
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
    "FunctionParameter": 55,
    "FunctionEnd": 56,
    "FunctionCall": 57,
    "Variable": 59,
    "Load": 61,
    "Store": 62,
    "AccessChain": 65,
    "Decorate": 71,
    "MemberDecorate": 72,
    "CompositeConstruct": 80,
    "CompositeExtract": 81,
    "Bitcast": 124,
    "IAdd": 128,
    "FAdd": 129,
    "ISub": 130,
    "FSub": 131,
    "IMul": 132,
    "FMul": 133,
    "UMod": 137,
    "IAddCarry": 149,
    "UMulExtended": 151,
    "IsNan": 156,
    "Select": 169,
    "FOrdNotEqual": 182,
    "ShiftRightLogical": 194,
    "BitwiseOr": 197,
    "BitwiseXor": 198,
    "BitwiseAnd": 199,
    "Label": 248,
    "Return": 253,
    "ReturnValue": 254,
    "ExecutionModeId": 331,
}


def encode(code: Iterable[Instruction], ids: defaultdict[str, int]) -> bytes:
    def encode_operand(operand: str | int | bytes) -> bytes:
        if isinstance(operand, bytes):
            return operand + bytes(4 - len(operand) % 4)
        return struct.pack("<I", ids[operand] if isinstance(operand, str) else operand)

    pieces = []
    for name, *operands in code:
        words = b"".join(map(encode_operand, operands))
        pieces += [struct.pack("<HH", OPCODES[str(name)], 1 + len(words) // 4), words]
    return b"".join(pieces)


def assemble(code: Iterable[Instruction]) -> bytes:
    """Write SPIR-V 1.3, which every Vulkan 1.1 device takes."""
    ids: defaultdict[str, int] = defaultdict(count(1).__next__)
    body = encode(code, ids)
    return struct.pack("<5I", 0x07230203, 0x00010300, 0, len(ids) + 1, 0) + body
