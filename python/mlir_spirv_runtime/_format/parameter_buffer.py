"""Rewrites a Vulkan kernel to read its parameters from a buffer.

Push constants are part of a command buffer. Parameters in a buffer can change without a new one.
"""

from array import array

from .assembler import OPCODES
from .binary import HEADER_WORDS, instructions

_PUSH_CONSTANT, _STORAGE_BUFFER = 9, 12
_NON_WRITABLE, _BINDING, _DESCRIPTOR_SET = 24, 33, 34
_STRUCT, _POINTER, _VARIABLE = (OPCODES[name] for name in ("TypeStruct", "TypePointer", "Variable"))
_DECORATE, _MEMBER_DECORATE = OPCODES["Decorate"], OPCODES["MemberDecorate"]


def with_parameters_in_buffer(spirv: bytes, binding: int) -> bytes:
    """For a binary with one entry point, and so at most one block of push constants."""
    code = [(opcode, operands.tolist()) for opcode, operands in instructions(spirv)]
    blocks = [each for op, each in code if op == _VARIABLE and each[2] == _PUSH_CONSTANT]
    if not blocks:
        return spirv
    ((pointer, variable, _),) = blocks
    types = {each[0]: each[1:] for opcode, each in code if opcode in (_STRUCT, _POINTER)}
    old_struct = types[pointer][1]
    words = array("I", spirv[: 4 * HEADER_WORDS])
    # The block gets a type of its own: NVIDIA mixes up the decorations of buffers that share one.
    struct, words[3] = words[3], words[3] + 1

    def add(opcode: int, *operands: int) -> None:
        words.extend((1 + len(operands) << 16 | opcode, *operands))

    for opcode, operands in code:
        if opcode in (_DECORATE, _MEMBER_DECORATE, _STRUCT) and operands[0] == old_struct:
            add(opcode, struct, *operands[1:])
            if opcode == _DECORATE:  # As a `Block`.
                add(_DECORATE, variable, _DESCRIPTOR_SET, 0)
                add(_DECORATE, variable, _BINDING, binding)
                add(_DECORATE, variable, _NON_WRITABLE)
        elif opcode == _POINTER and operands[1] == _PUSH_CONSTANT:
            operands[1:] = _STORAGE_BUFFER, struct if operands[0] == pointer else operands[2]
        elif opcode == _VARIABLE and operands[1] == variable:
            operands[2] = _STORAGE_BUFFER
        add(opcode, *operands)
    return words.tobytes()
