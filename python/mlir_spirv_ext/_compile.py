"""From MLIR to a binary, and back."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, TextIO

from mlir_spirv_runtime import Program

from . import _native
from ._declared_options import Options
from ._diagnostics import CompileError, tidy
from ._options import Target, as_text, checked, lists_options, spell
from ._sources import Input, Source, read_source

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The tests turn this on, to check the IR after every stage.
verifies_stages = False


def _output_of(
    outcome: "_native._Outcome", report_to: TextIO | None = None, depth: int = 3
) -> bytes:
    succeeded, output, diagnostics, report, _ = outcome
    if report_to is not None:
        report_to.write(report.decode(errors="replace"))
    if not succeeded:
        raise CompileError(tidy(diagnostics))
    if diagnostics:
        warnings.warn(tidy(diagnostics), stacklevel=depth)
    return output


def run_pipeline(
    source: Input,
    target: Target,
    options: Mapping[str, object],
    report_to: TextIO | None,
    *,
    print_stages: bool,
    print_timing: bool = False,
) -> Program:
    spelled = [spell(*option) for option in {"target": as_text(target), **checked(options)}.items()]
    outcome = _native.compile(
        *source,
        spelled,
        print_stages=print_stages,
        print_timing=print_timing,
        verify_stages=verifies_stages,
    )
    return Program(_output_of(outcome, report_to, depth=4), weights=outcome[-1])


@lists_options
def compile(
    source: Source,
    target: Target = None,
    *,
    print_stages_to: TextIO | None = None,
    **options: "Unpack[Options]",
) -> Program:
    """Compile `gpu.func` kernels and public functions on tensors to one SPIR-V program.

    It releases the GIL, and several threads may call it at once.

    Args:
        source: MLIR text, bytecode, a `Path` to either, or a module, which is left unchanged.
        target: A preset, `device.target` or a `#spirv.target_env`. Left out, it is the module's
            own `spirv.target_env`, else `vulkan1.2`.
        print_stages_to: A stream for the IR after each stage that changes it, up to any failure.

    Raises:
        CompileError: The source, the target or the value of an option is refused.
        OSError: The file cannot be read.
    """
    if isinstance(source, str) and source.endswith((".mlir", ".mlirbc")) and "\n" not in source:
        raise CompileError(f"error: a str is MLIR text; to read a file, pass Path({source!r})")
    printing = print_stages_to is not None
    return run_pipeline(
        read_source(source), target, options, print_stages_to, print_stages=printing
    )


def serialize(source: Source) -> bytes:
    """Write the one `spirv.module` in `source` as a binary, with all that `spirv_ext` adds to it.

    Raises:
        CompileError: The source is not valid, or has not exactly one `spirv.module`.
        OSError: The file cannot be read.
    """
    return _output_of(_native.serialize(*read_source(source)))


def deserialize(spirv: bytes) -> str:
    """Read a SPIR-V binary as the text of a `spirv.module`.

    Raises:
        CompileError: The bytes are malformed, or use an instruction that MLIR lacks.
    """
    if not isinstance(spirv, bytes | bytearray | memoryview):
        raise TypeError(f"deserialize takes bytes, not {type(spirv).__name__}")
    return _output_of(_native.deserialize(bytes(spirv), b"<binary>")).decode(errors="replace")
