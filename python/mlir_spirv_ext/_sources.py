"""Turns each kind of source into a file that the executable can read."""

import os
import re
from typing import Any, BinaryIO, Protocol, TypeAlias

_CHUNK = 1 << 22
# MLIR prints a `cf.switch` that passes `%x#1` to its default block, but cannot parse it.
_UNREADABLE_SWITCH = re.compile(r"default: \^\w+\([^:]*#")


class Module(Protocol):
    """A module of `mlir.ir`, or of another project's copy of the bindings."""

    @property
    def operation(self) -> Any: ...


Source: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str] | Module


def name_of(source: Source) -> str:
    """What diagnostics call it."""
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    return "<source>" if isinstance(source, str | bytes | bytearray | memoryview) else "<module>"


def open_source(source: Source, scratch: BinaryIO) -> BinaryIO:
    """Return the user's own file, or `scratch` with the source in it."""
    if isinstance(source, os.PathLike):
        return open(source, "rb")
    operation: Any = getattr(source, "operation", None)
    if hasattr(operation, "get_asm"):
        # Text, because another project's MLIR may write a newer bytecode.
        text = operation.get_asm(enable_debug_info=True)
        if _UNREADABLE_SWITCH.search(text):
            text = operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
        source = text
    if isinstance(source, str):
        scratch.writelines(
            source[start : start + _CHUNK].encode(errors="surrogatepass")
            for start in range(0, len(source), _CHUNK)
        )
    elif isinstance(source, bytes | bytearray | memoryview):
        scratch.write(source if memoryview(source).c_contiguous else bytes(source))
    else:
        kind = type(source).__name__
        raise TypeError(f"the source must be MLIR text, bytecode, a Path or a module, not {kind}")
    scratch.seek(0)
    return scratch
