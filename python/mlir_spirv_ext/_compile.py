"""From MLIR to a binary, and back."""

import warnings
from typing import TextIO

from mlir_spirv_runtime import Program

from . import _native
from ._diagnostics import CompileError, tidy
from ._options import Denormals, Overflow, Target, as_switch, as_text
from ._sources import Source, read_source


def output_of(outcome: tuple[bool, bytes, bytes, bytes], report_to: TextIO | None = None) -> bytes:
    succeeded, output, diagnostics, report = outcome
    if report_to is not None:
        report_to.write(report.decode(errors="replace"))
    if not succeeded:
        raise CompileError(tidy(diagnostics))
    if diagnostics:
        warnings.warn(tidy(diagnostics), stacklevel=3)
    return output


def compile(
    source: Source,
    target: Target = None,
    *,
    overflow: Overflow = "ieee",
    denormals: Denormals = "preserve",
    emulate_unsupported_float_types: bool = True,
    merge_truncations: bool = False,
    assume_unit_interval: bool = False,
    print_stages_to: TextIO | None = None,
) -> Program:
    """Compile `gpu.func` kernels and public functions on tensors to one SPIR-V program.

    It releases the GIL, and several threads may call it at once.

    Args:
        source: MLIR text, bytecode, a `Path` to either, or a module, which is left unchanged.
        target: A preset, `device.target` or a `#spirv.target_env`. Left out, it is the module's
            own `spirv.target_env`, else `vulkan1.2`.
        overflow: "saturate" sends overflow and infinity to the largest finite value, in formats of
            at most 8 bits.
        denormals: "flush" lets arithmetic on bf16 and f8E8M0FNU flush as the device's f32 does.
        emulate_unsupported_float_types: If false, a float type that the target lacks is an error.
        merge_truncations: Merge two truncations even where that rounds differently.
        assume_unit_interval: Take the weight of every blend to lie in [0, 1].
        print_stages_to: A stream for the IR after each stage that changes it, up to any failure.

    Raises:
        CompileError: The source, the target or the value of an option is refused.
        OSError: The file cannot be read.
    """
    if isinstance(source, str) and source.endswith((".mlir", ".mlirbc")) and "\n" not in source:
        raise CompileError(f"error: a str is MLIR text; to read a file, pass Path({source!r})")
    outcome = _native.compile(
        *read_source(source),
        target=as_text(target),
        overflow=as_text(overflow),
        denormals=as_text(denormals),
        emulate_unsupported_float_types=as_switch(
            "emulate_unsupported_float_types", emulate_unsupported_float_types
        ),
        merge_truncations=as_switch("merge_truncations", merge_truncations),
        assume_unit_interval=as_switch("assume_unit_interval", assume_unit_interval),
        print_stages=print_stages_to is not None,
        print_timing=False,
    )
    return Program(output_of(outcome, print_stages_to))


def serialize(source: Source) -> bytes:
    """Write the one `spirv.module` in `source` as a binary, with all that `spirv_ext` adds to it.

    Raises:
        CompileError: The source is not valid, or has not exactly one `spirv.module`.
        OSError: The file cannot be read.
    """
    return output_of(_native.serialize(*read_source(source)))


def deserialize(spirv: bytes) -> str:
    """Read a SPIR-V binary as the text of a `spirv.module`.

    Raises:
        CompileError: The bytes are malformed, or use an instruction that MLIR lacks.
    """
    if not isinstance(spirv, bytes | bytearray | memoryview):
        raise TypeError(f"deserialize takes bytes, not {type(spirv).__name__}")
    return output_of(_native.deserialize(bytes(spirv), b"<binary>")).decode(errors="replace")
