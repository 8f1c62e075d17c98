"""The three commands. Each returns its exit status."""

import argparse
import os
import sys
from functools import partial

from mlir_spirv_runtime import ProgramError

from . import __version__, _native
from ._compile import run_pipeline
from ._declared_options import DECLARED
from ._diagnostics import CompileError
from ._options import as_text
from ._sources import read_file, read_stream

_STDIN, _STDOUT = 0, 1


def _choice(choices: tuple[str, ...], value: str) -> str:
    word, colon, _ = value.partition(":")
    if choices and word + colon not in choices:
        raise argparse.ArgumentTypeError(
            f"invalid choice: {value!r} (choose from {', '.join(choices)})"
        )
    return value


def _compile_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spirv-ext-compile",
        usage="%(prog)s [IN] [-o OUT.spv] [options]",
        description="Compile gpu.func kernels and public functions on tensors to SPIR-V.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("input", nargs="?", default="-", metavar="IN", help="MLIR text or bytecode (default: -)")
    add("-o", dest="output", default="-", metavar="OUT.spv", help="the binary (default: -)")
    add(
        "--target",
        type=as_text,
        default="",
        help="vulkan1.1, vulkan1.2, vulkan1.4, opencl or a #spirv.target_env "
        "(default: the module's own, else vulkan1.2)",
    )
    for keyword, (default, choices, summary) in DECLARED.items():
        name = keyword.replace("_", "-")
        if isinstance(default, str):
            add(f"--{name}", type=partial(_choice, choices), default=default, help=summary)
            continue
        # As mlir-opt spells them.
        on = add(
            f"--{name}",
            action="store_true",
            default=default,
            help=f"{summary} (=true or =false; default: {str(default).lower()})",
        )
        add(f"--{name}=true", dest=on.dest, action="store_true", help=argparse.SUPPRESS)
        add(f"--{name}=false", dest=on.dest, action="store_false", help=argparse.SUPPRESS)
    add(
        "--mlir-print-ir-after-all",
        dest="print_stages",
        action="store_true",
        help="print the IR after each stage that changes it",
    )
    add("--mlir-timing", dest="print_timing", action="store_true", help="time each stage")
    add("--version", action="version", version=f"mlir-spirv-ext {__version__}")
    return parser


def _compile(source: str, output: str, options: argparse.Namespace) -> None:
    if source == "-":
        with open(_STDIN, "rb", closefd=False) as stdin:
            contents = read_stream(stdin, "<stdin>")
    else:
        contents = read_file(source)
    program = run_pipeline(
        contents,
        options.target,
        {name: getattr(options, name) for name in DECLARED},
        sys.stderr,
        print_stages=options.print_stages,
        print_timing=options.print_timing,
    )
    if output == "-":
        with open(_STDOUT, "wb", closefd=False) as stdout:
            stdout.write(program.spirv)
    else:
        program.save(output)


def compile_main() -> int:
    parser = _compile_parser()
    options = parser.parse_args()
    source, output = vars(options).pop("input"), vars(options).pop("output")
    if output == "-" and os.isatty(_STDOUT):
        parser.error("the output is binary: name a file with -o, or redirect it")
    if source != "-" and os.path.realpath(source) == os.path.realpath(output):
        parser.error("the output would replace the input")
    try:
        _compile(source, output, options)
    except (CompileError, ProgramError) as error:
        print(error, file=sys.stderr)
        return 1
    except OSError as error:
        place = "" if error.filename is None else f"{error.filename!r}: "
        print(f"error: {place}{error.strerror}", file=sys.stderr)
        return 1
    return 0


def opt_main() -> int:
    return _native.opt_main([os.fsencode(argument) for argument in sys.argv], __version__)


def translate_main() -> int:
    return _native.translate_main([os.fsencode(argument) for argument in sys.argv], __version__)
