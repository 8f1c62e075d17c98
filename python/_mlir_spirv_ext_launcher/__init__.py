"""Starts the commands of mlir-spirv-ext.

This lies outside the package because importing that loads MLIR, which can fail or be interrupted,
and a command must not answer either with a traceback.
"""

import os
import signal
import sys
from functools import partial


def _run(command: str) -> int:
    # Die at once and in silence, as a native tool does. Python would first wait for native code.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from mlir_spirv_ext import _commands

        status: int = getattr(_commands, command)()
    except ImportError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory")
    return status


def compile_main() -> None:
    # Its output is unbuffered, so it can skip the teardown of Python and of MLIR.
    os._exit(_run("compile_main"))


opt_main = partial(_run, "opt_main")
translate_main = partial(_run, "translate_main")
