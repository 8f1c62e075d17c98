"""From MLIR to a binary, and back."""

from typing import TYPE_CHECKING, TextIO

from mlir_spirv_runtime import Program

from ._declared_options import Options
from ._executable import CompileError, run
from ._options import Target, as_text, checked, lists_options
from ._sources import Source
from ._weight_stream import program_from

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The tests turn this on, to check the IR after every stage.
verifies_stages = False


@lists_options
def compile(
    source: Source,
    target: Target = None,
    *,
    print_stages_to: TextIO | None = None,
    explain_to: TextIO | None = None,
    **options: "Unpack[Options]",
) -> Program:
    """Compile `gpu.func` kernels and public functions to one SPIR-V program.

    The compiler runs in a child process, and several threads may call this at once.

    Args:
        source: MLIR text, bytecode, a `Path` to either, or a module, which is left unchanged.
        target: A preset, `device.target` or a `#spirv.target_env`. Left out, it is the module's
            own `spirv.target_env`, else `vulkan1.2`.
        print_stages_to: A stream for the IR after each stage that changes it, up to any failure.
        explain_to: A stream for what each dispatch fused, its schedule, why a value was stored, and
            why a product did or did not get matrix units.

    Raises:
        CompileError: The source, the target or the value of an option is refused.
        OSError: The file cannot be read.
    """
    if isinstance(source, str) and source.endswith((".mlir", ".mlirbc")) and "\n" not in source:
        raise CompileError(f"error: a str is MLIR text; to read a file, pass Path({source!r})")
    values = {"target": as_text(target), **checked(options)}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    flags += ["--mlir-print-ir-after-all"] * (print_stages_to is not None)
    flags += ["--explain"] * (explain_to is not None)
    flags += ["--verify-each"] * verifies_stages
    binary, weights = run(
        "compile", source, flags, report_to=print_stages_to, remarks_to=explain_to
    )
    return program_from(binary, weights)


def serialize(source: Source) -> bytes:
    """Write the one `spirv.module` in `source` as a binary, with all that `spirv_ext` adds to it.

    Raises:
        CompileError: The source is not valid, or has not exactly one `spirv.module`.
        OSError: The file cannot be read.
    """
    return run("translate", source, ["--serialize-spirv"]).output


def deserialize(spirv: bytes) -> str:
    """Read a SPIR-V binary as the text of a `spirv.module`.

    Raises:
        CompileError: The bytes are malformed, or use an instruction that MLIR lacks.
    """
    if not isinstance(spirv, bytes | bytearray | memoryview):
        raise TypeError(f"deserialize takes bytes, not {type(spirv).__name__}")
    outcome = run("translate", spirv, ["--deserialize-spirv"], name="<binary>")
    return outcome.output.decode(errors="replace")
