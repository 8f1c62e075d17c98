"""Turns each kind of source into the bytes that the native module reads."""

import os
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias

# One more than kMaxSourceBytes: enough for the compiler to refuse an endless stream.
_READ_LIMIT = (1 << 31) + 1


class _Module(Protocol):
    """A module of `mlir.ir`, or of another project's copy of the bindings."""

    @property
    def operation(self) -> Any: ...


Source: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str] | _Module


class Input(NamedTuple):
    contents: bytes
    name: bytes  # What diagnostics call it.


def read_stream(stream: BinaryIO, name: str) -> Input:
    return Input(stream.read(_READ_LIMIT), os.fsencode(name))


def read_file(path: str) -> Input:
    with open(path, "rb") as stream:
        return read_stream(stream, path)


def read_source(source: Source) -> Input:
    if isinstance(source, str):
        return Input(source.encode(errors="surrogatepass"), b"<source>")
    if isinstance(source, bytes | bytearray | memoryview):
        return Input(bytes(source), b"<source>")
    if isinstance(source, os.PathLike):
        return read_file(os.fsdecode(source))
    if hasattr(getattr(source, "operation", None), "get_asm"):
        # Text, because another project's MLIR may write a newer bytecode.
        return Input(source.operation.get_asm(enable_debug_info=True).encode(), b"<module>")
    raise TypeError(
        f"the source must be MLIR text, bytecode, a Path or a module, not {type(source).__name__}"
    )
