"""Starts spirv-ext-opt and spirv-ext-translate. spirv-ext-compile is the executable itself."""

import os
import signal
import sys

from mlir_spirv_runtime import Error

from . import __version__
from ._executable import WEIGHTS_DESCRIPTOR, executable_path, map_file
from ._registration import load_native
from ._weight_stream import program_from


def _die_as_a_native_tool() -> None:
    """At once and in silence. Python would first wait for native code."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def opt_main() -> int:
    _die_as_a_native_tool()
    try:
        load_native()
    except ImportError as error:
        sys.exit(f"error: {error}")
    from . import _native

    return _native.opt_main([os.fsencode(argument) for argument in sys.argv], __version__)


def _save(path: str) -> None:
    """Finish the work of spirv-ext-compile, which leaves files of weights to `Program.save`."""
    try:
        program_from(sys.stdin.buffer.read(), map_file(WEIGHTS_DESCRIPTOR)).save(path)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:  # The drafts are gone by now.
        _die_as_a_native_tool()
        signal.raise_signal(signal.SIGINT)


def translate_main() -> None:
    if sys.argv[1:2] == ["--private-job=save"]:
        return _save(sys.argv[2])
    _die_as_a_native_tool()
    os.execv(executable_path(), [sys.argv[0], "--private-job=translate", *sys.argv[1:]])
