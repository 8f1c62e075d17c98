"""Reads and writes .safetensors files: the length of a JSON header, the header, and the bytes.

The `safetensors` library gives fp8 only to PyTorch, and a `Program` needs no package at all.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from .._errors import ProgramError
from .blobs import ITEM_BYTES, Blob, check_weight
from .elements import Value

_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000  # The library's own limit.
_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_PACKED_F4 = "F4"  # Read only: it cannot hold an odd count of elements.
# The complex dtypes that the format lacks are stored as their parts, along one more dimension.
_PARTS = {"complex128": "float64", "complex32": "float16", "bcomplex32": "bfloat16"}


def _stored_as(dtype: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    if dtype in _PARTS:
        return _CODES[_PARTS[dtype]], (*shape, 2)
    return _CODES.get(dtype, "U8"), shape


def encode(blobs: Mapping[str, Blob]) -> list[bytes | memoryview]:
    """Return the pieces of a file. Its metadata names each dtype that the format lacks."""
    # The widest first, so that each is aligned with no gaps, which the format forbids.
    names = sorted(blobs, key=lambda name: -ITEM_BYTES[blobs[name].dtype])
    header: dict[str, Any] = {}
    stand_ins = {name: blob.dtype for name, blob in blobs.items() if blob.dtype not in _CODES}
    if stand_ins:
        header[_METADATA] = stand_ins
    end = 0
    for name in names:
        if name == _METADATA:
            raise ProgramError(f"a .safetensors file cannot hold a weight named {name!r}")
        code, shape = _stored_as(blobs[name].dtype, blobs[name].shape)
        start, end = end, end + len(blobs[name].content)
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *(blobs[name].content for name in names)]


def read(path: str, wanted: Mapping[str, Value]) -> Iterator[tuple[str, Blob]]:
    """Yield those of the wanted weights that a file has, one at a time.

    Raises:
        ProgramError: The file is damaged.
        ArgumentTypeError, ArgumentValueError: A weight has another dtype or shape.
    """
    with open(path, "rb") as file:
        header, metadata = _read_header(file, path)
        origin, file_size = file.tell(), os.fstat(file.fileno()).st_size
        for name, weight in wanted.items():
            if name not in header:
                continue
            try:
                entry = header[name]
                code, shape = entry["dtype"], tuple(entry["shape"])
                start, end = entry["data_offsets"]
                is_whole = isinstance(code, str) and all(
                    type(number) is int for number in (start, end, *shape)
                )
            except (KeyError, TypeError, ValueError):
                is_whole = False
            if not is_whole or not 0 <= start <= end <= file_size - origin:
                raise ProgramError(f"{path} is truncated or damaged at the weight {name!r}")

            dtype, shape = _interpret(code, shape, metadata.get(name), weight)
            check_weight(name, weight, dtype, shape)
            item_bits = 4 if code == _PACKED_F4 else 8 * ITEM_BYTES[dtype]
            if 8 * (end - start) != math.prod(shape) * item_bits:
                raise ProgramError(f"{path} has the wrong count of bytes for the weight {name!r}")
            file.seek(origin + start)
            content = file.read(end - start)
            yield name, Blob(dtype, shape, _nibbles(content) if code == _PACKED_F4 else content)


def _read_header(file: BinaryIO, path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries and the metadata."""
    size = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(size)) if size <= _MAX_HEADER_BYTES else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise ProgramError(f"{path} is not a .safetensors file, or is truncated")
    metadata = header.pop(_METADATA, None)
    return header, metadata if isinstance(metadata, dict) else {}


def _interpret(
    code: str, shape: tuple[int, ...], noted: object, weight: Value
) -> tuple[str, tuple[int, ...]]:
    """Return the dtype and shape that an entry stands for. `noted` is its name's metadata."""
    if code == _PACKED_F4:
        return "float4_e2m1fn", shape
    # Tools that rewrite a file drop its metadata, and then the weight's own type decides.
    dtype = noted if isinstance(noted, str) and noted in ITEM_BYTES else weight.element.dtypes[0]
    logical = shape[:-1] if dtype in _PARTS else shape
    if _stored_as(dtype, logical) == (code, shape):
        return dtype, logical
    return _DTYPES.get(code, code), shape


def _nibbles(packed: bytes) -> memoryview:
    codes = bytearray(2 * len(packed))
    codes[0::2] = packed.translate(bytes(byte & 0xF for byte in range(256)))
    codes[1::2] = packed.translate(bytes(byte >> 4 for byte in range(256)))
    return memoryview(codes).toreadonly()
