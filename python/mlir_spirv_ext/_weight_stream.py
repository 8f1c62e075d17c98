"""Takes the weights that the compiler's executable hands over: see cpp/Tools/WeightStream.h."""

import struct
from typing import Any

from mlir_spirv_runtime import Program

_HEAD = struct.Struct("<QII")


def _aligned(position: int) -> int:
    return position + -position % _HEAD.size


def program_from(binary: bytes, stream: memoryview | None) -> Program:
    weights: dict[str, Any] = {}
    unsigned, position = [], 0
    while stream and position < len(stream):
        size, name_size, is_unsigned = _HEAD.unpack_from(stream, position)
        name = str(stream[position + _HEAD.size :][:name_size], "utf-8")
        position = _aligned(position + _HEAD.size + name_size)
        weights[name] = stream[position : position + size]
        position = _aligned(position + size)
        unsigned += [name] * is_unsigned
    program = Program(binary, weights)
    for name in unsigned:  # The binary knows no signs, and so takes either.
        array = program.weights[name]
        weights[name] = array.view("u" + array.dtype.name.removeprefix("u"))
    return Program(binary, weights) if unsigned else program
