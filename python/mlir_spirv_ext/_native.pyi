from typing import TypeAlias

from mlir import ir

# Whether it succeeded, its output, its diagnostics, and the stages and timing that were asked for.
_Outcome: TypeAlias = tuple[bool, bytes, bytes, bytes]

def register_passes() -> None: ...
def register_dialect(registry: ir.DialectRegistry) -> None: ...
def compile(
    contents: bytes,
    name: bytes,
    *,
    target: str,
    overflow: str,
    denormals: str,
    emulate_unsupported_float_types: bool,
    merge_truncations: bool,
    assume_unit_interval: bool,
    print_stages: bool,
    print_timing: bool,
) -> _Outcome: ...
def serialize(contents: bytes, name: bytes, /) -> _Outcome: ...
def deserialize(contents: bytes, name: bytes, /) -> _Outcome: ...
def opt_main(arguments: list[bytes], version: str, /) -> int: ...
def translate_main(arguments: list[bytes], version: str, /) -> int: ...
