"""Exact small floats and float controls, from MLIR to SPIR-V.

Importing this registers the passes and the `spirv_ext` dialect with the `mlir` package.
"""

import os as _os

# First, because it checks that MLIR is fit to load.
from . import _registration  # noqa: F401

# isort: split
from . import _native, dialect, passes
from ._compile import compile, deserialize, serialize
from ._diagnostics import CompileError

__all__ = [
    "CompileError",
    "compile",
    "deserialize",
    "dialect",
    "passes",
    "plugin_path",
    "serialize",
]
__version__ = "0.1.0"


def plugin_path() -> str:
    """The library for `mlir-opt --load-dialect-plugin` and `--load-pass-plugin`."""
    return _os.path.join(_os.path.dirname(_native.__file__), "SpirvExtPlugin.so")
