"""Starts spirv-ext-opt and spirv-ext-translate. spirv-ext-compile is the executable itself."""

import os
import signal
import sys

from . import __version__
from ._executable import executable_path
from ._registration import load_native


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


def translate_main() -> None:
    _die_as_a_native_tool()
    os.execv(executable_path(), [sys.argv[0], "--private-job=translate", *sys.argv[1:]])
