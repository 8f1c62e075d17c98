"""Rewrites a Vulkan kernel to reach some of its buffers by their addresses.

A device may allocate far more than it can bind: lavapipe 2 GiB and 128 MiB. In place of such an
array, the rewritten kernel binds two words that hold its address. Each access adds its offset to
that in 64 bits, which a driver's own indexing need not do.
"""

import struct
from collections import defaultdict
from collections.abc import Collection
from itertools import count

from .._errors import ProgramError
from .assembler import OPCODES, Instruction, encode
from .binary import HEADER_WORDS, instructions

_CAPABILITIES = 61, 5347  # GroupNonUniform and PhysicalStorageBufferAddresses.
_ADDRESSING_MODEL, _ALIGNED, _BUILT_IN, _LANE = 5348, 2, 11, 41
_INPUT, _STORAGE_BUFFER, _PHYSICAL = 1, 12, 5349
_BLOCK, _ARRAY_STRIDE, _COHERENT, _NON_WRITABLE, _BINDING, _OFFSET = 2, 6, 23, 24, 33, 35
# For each load and store, of matrices too: where its pointer is, and its mask of memory operands.
_ACCESSES = {OPCODES["Load"]: (2, 3), OPCODES["Store"]: (0, 2), 4457: (2, 5), 4458: (0, 4)}
_SPIRV_1_3 = 0x10300  # The first with subgroups.
_TYPES = range(19, 40)


def with_addresses(spirv: bytes, bindings: Collection[int]) -> bytes:
    code = [(opcode, operands.tolist()) for opcode, operands in instructions(spirv)]
    header = list(struct.unpack_from(f"<{HEADER_WORDS}I", spirv))
    fresh = count(header[3])
    ids: defaultdict[str, int] = defaultdict(fresh.__next__)
    types = {each[0]: (opcode, *each[1:]) for opcode, each in code if opcode in _TYPES}
    decorations: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for opcode, operands in code:
        if opcode == OPCODES["Decorate"]:
            decorations[operands[0]][operands[1]] = operands[-1]

    annotations: list[Instruction] = []
    declarations = _shared_declarations(types, ids)
    if lanes := [each for each, found in decorations.items() if found.get(_BUILT_IN) == _LANE]:
        ids["lane"] = lanes[0]
    else:
        annotations.append(("Decorate", "lane", _BUILT_IN, _LANE))
        declarations.append(("TypePointer", "lane*", _INPUT, "word"))
        declarations.append(("Variable", "lane*", "lane", _INPUT))
    strides: dict[int, int] = {}  # Of each variable that is replaced, and each pointer into one.
    for opcode, operands in code:
        if opcode == OPCODES["Variable"] and decorations[operands[1]].get(_BINDING) in bindings:
            pointer, variable, _ = operands
            array = types[types[pointer][2]][1]
            strides[variable] = decorations[array][_ARRAY_STRIDE]
            annotations += _annotations(variable, decorations[variable])
            declarations += _declarations(variable, types[array][1], strides[variable])

    pieces = []
    for opcode, operands in code:
        if opcode == OPCODES["Variable"] and operands[1] in strides:
            continue
        if opcode == OPCODES["AccessChain"] and operands[2] in strides:
            if len(operands) != 5:
                raise ProgramError("this program cannot take so large an array: compile it again")
            _, result, variable, _, index = operands
            strides[result] = strides[variable]
            pieces.append(encode(_access(result, variable, index), ids))
            continue
        if opcode in _ACCESSES and operands[_ACCESSES[opcode][0]] in strides:
            at, mask_at = _ACCESSES[opcode]
            mask = sum(operands[mask_at : mask_at + 1])
            if not mask & _ALIGNED:
                operands[mask_at : mask_at + 1] = mask | _ALIGNED, strides[operands[at]]
        elif opcode == OPCODES["EntryPoint"]:
            name_end = next(at for at, word in enumerate(operands) if at > 1 and word < 1 << 24)
            operands += {ids["lane"]}.difference(operands[name_end + 1 :])
        elif opcode == OPCODES["MemoryModel"]:
            operands[0] = _ADDRESSING_MODEL
        elif opcode == OPCODES["Decorate"]:
            pieces.append(encode(annotations, ids))
            annotations.clear()
        elif opcode == OPCODES["Function"]:
            pieces.append(encode(declarations, ids))
            declarations.clear()
        pieces.append(struct.pack(f"<HH{len(operands)}I", opcode, 1 + len(operands), *operands))
    needs: list[Instruction] = [("Capability", each) for each in _CAPABILITIES]
    needs.append(("Extension", b"SPV_KHR_physical_storage_buffer"))
    pieces.insert(sum(opcode == OPCODES["Capability"] for opcode, _ in code), encode(needs, ids))
    header[1], header[3] = max(header[1], _SPIRV_1_3), next(fresh)
    return struct.pack(f"<{HEADER_WORDS}I", *header) + b"".join(pieces)


def _shared_declarations(
    types: dict[int, tuple[int, ...]], ids: defaultdict[str, int]
) -> list[Instruction]:
    """A scalar or vector type must not be declared twice."""
    known = {definition: number for number, definition in types.items()}
    declarations: list[Instruction] = []
    if word := known.get((OPCODES["TypeInt"], 32, 0)):
        ids["word"] = word
    else:
        declarations.append(("TypeInt", "word", 32, 0))
    if address := known.get((OPCODES["TypeVector"], ids["word"], 2)):
        ids["address"] = address
    else:
        declarations.append(("TypeVector", "address", "word", 2))
    return [
        *declarations,
        ("TypePointer", "address*", _STORAGE_BUFFER, "address"),
        ("TypeStruct", "low and high", "word", "word"),
        ("Constant", "word", "0", 0),
        ("Constant", "word", "1", 1),
    ]


def _annotations(variable: int, decorations: Collection[int]) -> list[Instruction]:
    holder, cell = f"holder {variable}", f"cell {variable}"
    kept = [each for each in (_COHERENT, _NON_WRITABLE) if each in decorations]
    return [
        *(("Decorate", block, _BLOCK) for block in (holder, cell)),
        *(("MemberDecorate", block, 0, _OFFSET, 0) for block in (holder, cell)),
        *(("MemberDecorate", cell, 0, each) for each in kept),
    ]


def _declarations(variable: int, element: int, stride: int) -> list[Instruction]:
    """The variable keeps its id. It now holds an address, at which each element is a cell."""
    holder, cell = f"holder {variable}", f"cell {variable}"
    return [
        ("TypeStruct", holder, "address"),
        ("TypePointer", f"{holder}*", _STORAGE_BUFFER, holder),
        ("Variable", f"{holder}*", variable, _STORAGE_BUFFER),
        ("TypeStruct", cell, element),
        ("TypePointer", f"{cell}*", _PHYSICAL, cell),
        ("TypePointer", f"element {variable}*", _PHYSICAL, element),
        ("Constant", "word", f"stride {variable}", stride),
    ]


def _access(result: int, variable: int, index: int) -> list[Instruction]:
    held, base, offset, low, upper, high, address, cell = (f"{result} {n}" for n in range(8))
    lane, bit, zero, position = (f"{result} {n}" for n in range(8, 12))

    def split(pair: str) -> list[Instruction]:
        return [("CompositeExtract", "word", f"{pair}.{half}", pair, half) for half in (0, 1)]

    return [
        ("AccessChain", "address*", held, variable, "0"),
        ("Load", "address", base, held),
        *split(base),
        # Where all lanes have one address, lavapipe loads from it even if none is active, and
        # crashes. So each adds a zero of its own, which the driver cannot know: `base` is even.
        ("Load", "word", lane, "lane"),
        ("BitwiseAnd", "word", bit, f"{base}.0", "1"),
        ("BitwiseAnd", "word", zero, bit, lane),
        ("IAdd", "word", position, index, zero),
        ("UMulExtended", "low and high", offset, position, f"stride {variable}"),
        *split(offset),
        ("IAddCarry", "low and high", low, f"{base}.0", f"{offset}.0"),
        *split(low),
        ("IAdd", "word", upper, f"{base}.1", f"{offset}.1"),
        ("IAdd", "word", high, upper, f"{low}.1"),
        ("CompositeConstruct", "address", address, f"{low}.0", high),
        ("Bitcast", f"cell {variable}*", cell, address),
        ("AccessChain", f"element {variable}*", result, cell, "0"),
    ]
