"""Makes the polynomials of a Vulkan binary round once, on a device whose `Fma` rounds twice.

Each of their steps becomes a call of a function that needs only sums and products. Since the
runtime does this, no other device has to compile that function.
"""

import struct
from collections import defaultdict
from collections.abc import Collection
from itertools import count

from .assembler import OPCODES, Instruction, encode
from .binary import FLOAT_CONTROLS_2, GLSL_FMA, HEADER_WORDS, NO_CONTRACTION, instructions

_EXT_INST, _CONSTANT, _FUNCTION = OPCODES["ExtInst"], OPCODES["Constant"], OPCODES["Function"]
_TYPE_OPS = range(OPCODES["TypeVoid"], OPCODES["TypeFunction"] + 1)
_MAGNITUDE, _FRACTION = 0x7FFFFFFF, 0x007FFFFF
# From 2^-20 to below 1. Beside these, no part of a product that underflows can matter. The
# compiler's own test of `Fma` has a smaller addend, so it still sees the instruction.
_COEFFICIENTS = range((127 - 20) << 23, 127 << 23)
_FLOAT_OPS = ("FAdd", "FSub", "FMul")


def find_polynomial_steps(spirv: bytes) -> set[int]:
    """Return the id of each f32 `Fma` that adds a coefficient to a product that may be inexact."""
    f32, coefficients, powers_of_two, steps = None, set[int](), set[int](), set[int]()
    for opcode, words in instructions(spirv):
        if opcode == _EXT_INST and words[3] == GLSL_FMA:
            if words[-1] in coefficients and powers_of_two.isdisjoint(words[4:6]):
                steps.add(words[1])
        elif opcode == _CONSTANT and len(words) == 3 and words[0] == f32:
            if (words[2] & _MAGNITUDE) in _COEFFICIENTS:
                coefficients.add(words[1])
            if not words[2] & _FRACTION:
                powers_of_two.add(words[1])
        elif opcode == OPCODES["TypeFloat"] and words[1:].tolist() == [32]:
            f32 = words[0]
    return steps


def _split(x: str) -> list[Instruction]:
    """Into halves of 12 digits, so that their products are exact."""
    return [
        ("Bitcast", "u32", f"{x} bits", x),
        ("BitwiseAnd", "u32", f"{x} high bits", f"{x} bits", "high half"),
        ("Bitcast", "f32", f"{x} high", f"{x} high bits"),
        ("FSub", "f32", f"{x} low", x, f"{x} high"),
    ]


def _exact_product(product: str, x: str, y: str) -> list[Instruction]:
    return [
        *_split(x),
        *_split(y),
        ("FMul", "f32", product, x, y),
        ("FMul", "f32", "high high", f"{x} high", f"{y} high"),
        ("FMul", "f32", "high low", f"{x} high", f"{y} low"),
        ("FMul", "f32", "low high", f"{x} low", f"{y} high"),
        ("FMul", "f32", "low low", f"{x} low", f"{y} low"),
        ("FSub", "f32", "one term", "high high", product),
        ("FAdd", "f32", "two terms", "one term", "high low"),
        ("FAdd", "f32", "three terms", "two terms", "low high"),
        ("FAdd", "f32", f"{product} error", "three terms", "low low"),
    ]


def _exact_sum(total: str, x: str, y: str) -> list[Instruction]:
    return [
        ("FAdd", "f32", total, x, y),
        ("FSub", "f32", f"{y} kept", total, x),
        ("FSub", "f32", f"{x} kept", total, f"{y} kept"),
        ("FSub", "f32", f"{x} lost", x, f"{x} kept"),
        ("FSub", "f32", f"{y} lost", y, f"{y} kept"),
        ("FAdd", "f32", f"{total} error", f"{x} lost", f"{y} lost"),
    ]


# Boldo and Melquiond's method: a * b + c is a head and two errors, whose sum is rounded to odd.
_EXACT_FMA: list[Instruction] = [
    ("Function", "f32", "exact fma", 0, "signature"),
    *[("FunctionParameter", "f32", name) for name in "abc"],
    ("Label", "start"),
    *_exact_product("product", "a", "b"),
    *_exact_sum("head", "product", "c"),
    *_exact_sum("tail", "head error", "product error"),
    ("Bitcast", "u32", "tail bits", "tail"),
    ("Bitcast", "u32", "error bits", "tail error"),
    ("BitwiseXor", "u32", "signs", "tail bits", "error bits"),
    ("ShiftRightLogical", "u32", "was rounded away", "signs", "31"),
    ("ISub", "u32", "truncated", "tail bits", "was rounded away"),
    ("BitwiseOr", "u32", "odd bits", "truncated", "1"),
    ("Bitcast", "f32", "odd", "odd bits"),
    ("FOrdNotEqual", "bool", "is inexact", "tail error", "0.0"),
    ("Select", "f32", "sticky tail", "is inexact", "odd", "tail"),
    ("FAdd", "f32", "sum", "head", "sticky tail"),
    # An infinite product has no error term.
    ("IsNan", "bool", "is special", "sum"),
    ("Select", "f32", "result", "is special", "head", "sum"),
    ("ReturnValue", "result"),
    ("FunctionEnd",),
]
_TYPES: list[Instruction] = [
    ("TypeBool", "bool"),
    ("TypeInt", "u32", 32, 0),
    ("TypeFloat", "f32", 32),
    ("TypeFunction", "signature", "f32", "f32", "f32", "f32"),
]
_CONSTANTS: list[Instruction] = [
    ("Constant", "u32", "1", 1),
    ("Constant", "u32", "31", 31),
    ("Constant", "u32", "high half", 0xFFFFF000),
    ("Constant", "f32", "0.0", 0),
]


def with_exact_fma(spirv: bytes, steps: Collection[int]) -> bytes:
    """Replace the `steps` that `find_polynomial_steps` gave."""
    *header, bound, schema = struct.unpack_from(f"<{HEADER_WORDS}I", spirv)
    ids: defaultdict[str, int] = defaultdict(count(bound).__next__)
    # What comes before the first type, what comes before the first function, and the rest.
    annotations, declarations, functions = bytearray(), bytearray(), bytearray()
    types: dict[tuple[object, ...], int] = {}
    has_masks = False
    for opcode, words in instructions(spirv):
        instruction = struct.pack("<HH", opcode, 1 + len(words)) + words
        if opcode == _EXT_INST and words[1] in steps:
            functions += encode([("FunctionCall", *words[:2], "exact fma", *words[4:])], ids)
        elif functions or opcode == _FUNCTION:
            functions += instruction
        elif declarations or opcode in _TYPE_OPS:
            declarations += instruction
        else:
            annotations += instruction
            has_masks |= opcode == OPCODES["Capability"] and words[0] == FLOAT_CONTROLS_2
        if opcode in _TYPE_OPS:
            types[(opcode, *words[1:])] = words[0]

    # No type may be declared twice.
    for name, result, *operands in _TYPES:
        key = OPCODES[str(name)], *[ids[x] if isinstance(x, str) else x for x in operands]
        if key in types:
            ids[str(result)] = types[key]
        else:
            declarations += encode([(name, result, *operands)], ids)
    declarations += encode(_CONSTANTS, ids)
    functions += encode(_EXACT_FMA, ids)
    if not has_masks:  # With masks, the default is strict.
        strict = [each[2] for each in _EXACT_FMA if each[0] in _FLOAT_OPS]
        annotations += encode([("Decorate", result, NO_CONTRACTION) for result in strict], ids)
    start = struct.pack(f"<{HEADER_WORDS}I", *header, bound + len(ids), schema)
    return start + annotations + declarations + functions
