"""Reads the few parts of a SPIR-V binary that a host needs."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import ProgramError

_MAGIC = b"\x03\x02\x23\x07"
HEADER_WORDS = 5
_DESCRIPTION_START = b'{"mlir_spirv_ext":'
_DIGEST_START = b"mlir_spirv_ext.weights="

_OP_SOURCE_EXTENSION = 4
_OP_STRING = 7
_OP_EXTENSION = 10
_OP_EXT_INST = 12
_OP_ENTRY_POINT = 15
_OP_EXECUTION_MODE = 16
_OP_CAPABILITY = 17
_OP_FUNCTION = 54
_OP_FUNCTION_END = 56
_OP_FUNCTION_CALL = 57
_OP_DECORATE = 71
_ATOMIC_OPS = {*range(227, 243), 5614, 5615, 6035}  # With the floats' minimum, maximum and sum.
# What may come before the last OpString: OpSource*, OpString, OpExtension, OpExtInstImport,
# OpMemoryModel, OpEntryPoint, OpExecutionMode, OpCapability and OpExecutionModeId.
_PREAMBLE_OPS = {2, 3, 4, 7, 10, 11, 14, 15, 16, 17, 331}
_LEAST_OPERANDS = {
    _OP_STRING: 2,
    _OP_EXTENSION: 1,
    _OP_EXT_INST: 4,
    _OP_ENTRY_POINT: 3,
    _OP_EXECUTION_MODE: 2,
    _OP_CAPABILITY: 1,
    _OP_FUNCTION: 4,
    _OP_FUNCTION_CALL: 3,
    _OP_DECORATE: 2,
}
_APIS = {5: "vulkan", 6: "opencl"}  # By execution model: GLCompute and Kernel.
GLSL_ROUND_EVEN = 2
GLSL_FMA = 50
NO_CONTRACTION = 42
FLOAT_CONTROLS_2 = 6029
_LOCAL_SIZE = 17
_NON_WRITABLE = 24
_BINDING = 33
FLOAT_MODES = {
    4459: "DenormPreserve",
    4460: "DenormFlushToZero",
    4461: "SignedZeroInfNanPreserve",
    4462: "RoundingModeRTE",
    4463: "RoundingModeRTZ",
}


class EntryFunction(NamedTuple):
    api: str | None
    function: int


class Preamble(NamedTuple):
    """What a binary states before its names, types and code."""

    version: tuple[int, int]
    capabilities: set[int]
    extensions: set[str]
    float_modes: set[tuple[str, int]]  # An execution mode and the float width that it is set for.
    entry_points: dict[str, EntryFunction]
    workgroup_sizes: dict[int, tuple[int, ...]]  # By function.


def is_spirv(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def instructions(spirv: bytes) -> Iterator[tuple[int, memoryview]]:
    """Yield each instruction's opcode and operands."""
    words = memoryview(spirv).cast("I")
    start = HEADER_WORDS
    while start < len(words):
        length, opcode = divmod(words[start], 1 << 16)
        if length <= _LEAST_OPERANDS.get(opcode, 0):
            raise ProgramError(f"the instruction at byte {4 * start} is too short")
        if start + length > len(words):
            raise ProgramError(f"the binary is truncated in the instruction at byte {4 * start}")
        yield opcode, words[start + 1 : start + length]
        start += length


def _string(words: memoryview) -> bytes:
    text, terminator, _ = words.tobytes().partition(b"\0")
    if not terminator:
        raise ProgramError("a string in the binary has no end")
    return text


def read_preamble(spirv: bytes) -> tuple[Preamble, bytes]:
    """Return the preamble and the launch description. The size of the code costs nothing."""
    if not spirv.startswith(_MAGIC):
        raise ProgramError("not a little-endian SPIR-V binary" if spirv else "the binary is empty")
    if len(spirv) % 4 or len(spirv) <= 4 * HEADER_WORDS:
        raise ProgramError(f"the binary is truncated after {len(spirv)} bytes")

    found = Preamble((spirv[6], spirv[5]), set(), set(), set(), {}, {})
    pieces: list[bytes] = []
    for opcode, operands in instructions(spirv):
        if opcode == _OP_STRING:
            text = _string(operands[1:])
            if pieces or text.startswith(_DESCRIPTION_START):
                pieces.append(text)
        elif pieces or opcode not in _PREAMBLE_OPS:
            break
        elif opcode == _OP_CAPABILITY:
            found.capabilities.add(operands[0])
        elif opcode == _OP_EXTENSION:
            found.extensions.add(_string(operands).decode(errors="replace"))
        elif opcode == _OP_ENTRY_POINT:
            name = _string(operands[2:]).decode(errors="replace")
            found.entry_points[name] = EntryFunction(_APIS.get(operands[0]), operands[1])
        elif opcode == _OP_EXECUTION_MODE:
            function, mode, *values = operands
            if mode == _LOCAL_SIZE:
                found.workgroup_sizes[function] = tuple(values)
            elif mode in FLOAT_MODES:
                found.float_modes.update((FLOAT_MODES[mode], width) for width in values)
    else:
        raise ProgramError("the binary is truncated: it ends before its code")
    if not pieces:
        raise ProgramError(
            "the binary has no launch description: mlir-spirv-ext's compiler did not make it, "
            "or its debug instructions were stripped"
        )
    return found, b"".join(pieces)


def split_weights_digest(spirv: bytes) -> tuple[bytes, str | None]:
    """Return a binary without the digest of its weights, and that digest if it has one."""
    start = end = 4 * HEADER_WORDS
    for opcode, operands in instructions(spirv):
        start, end = end, end + 4 + operands.nbytes
        if opcode == _OP_SOURCE_EXTENSION and _string(operands).startswith(_DIGEST_START):
            digest = _string(operands).removeprefix(_DIGEST_START).decode(errors="replace")
            return spirv[:start] + spirv[end:], digest
        if opcode not in _PREAMBLE_OPS:
            break
    return spirv, None


def with_weights_digest(spirv: bytes, digest: str) -> bytes:
    """Put a digest before the first string, in an instruction that means nothing to a driver."""
    spirv, position = split_weights_digest(spirv)[0], 4 * HEADER_WORDS
    for opcode, operands in instructions(spirv):
        if opcode == _OP_STRING:
            break
        position += 4 + operands.nbytes
    text = _DIGEST_START + digest.encode()
    text += bytes(4 - len(text) % 4)
    head = struct.pack("<HH", _OP_SOURCE_EXTENSION, 1 + len(text) // 4)
    return spirv[:position] + head + text + spirv[position:]


def writable_bindings(spirv: bytes) -> frozenset[int]:
    """Return the bindings that have a variable without `NonWritable`."""
    bindings, read_only = {}, set()
    for opcode, operands in instructions(spirv):
        if opcode == _OP_FUNCTION:
            break
        if opcode == _OP_DECORATE and operands[1] == _BINDING:
            bindings[operands[0]] = operands[-1]
        elif opcode == _OP_DECORATE and operands[1] == _NON_WRITABLE:
            read_only.add(operands[0])
    return frozenset(number for variable, number in bindings.items() if variable not in read_only)


def uses_atomics(spirv: bytes) -> bool:
    return any(opcode in _ATOMIC_OPS for opcode, _ in instructions(spirv))


def uses_round_even(spirv: bytes) -> bool:
    """For a Vulkan binary, whose only extended instructions are GLSL's."""
    code = instructions(spirv)
    return any(op == _OP_EXT_INST and words[3] == GLSL_ROUND_EVEN for op, words in code)


def check_complete(spirv: bytes, preamble: Preamble, bindings: int) -> None:
    """Walk the whole binary: every function that it uses is there, and every binding is known."""
    missing = {entry.function for entry in preamble.entry_points.values()}
    defined = set()
    unfinished = None
    for opcode, operands in instructions(spirv):
        if opcode == _OP_FUNCTION:
            unfinished = operands[1]
        elif opcode == _OP_FUNCTION_END:
            defined.add(unfinished)
            unfinished = None
        elif opcode == _OP_FUNCTION_CALL:
            missing.add(operands[2])
        elif opcode == _OP_DECORATE and operands[1] == _BINDING and operands[-1] >= bindings:
            raise ProgramError(f"the launch description has no buffer for binding {operands[-1]}")
    if unfinished is not None or missing - defined:
        raise ProgramError("the binary is truncated or damaged: a function is missing or cut short")
