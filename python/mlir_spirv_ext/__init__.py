"""Exact small floats and float controls, from MLIR to SPIR-V.

Importing this registers the passes and the `spirv_ext` dialect with the `mlir` package, as soon as
that is imported too.
"""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _executable, _registration
from ._compile import compile, deserialize, serialize
from ._executable import CompileError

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

if TYPE_CHECKING:
    from . import dialect, passes
else:
    # `dialect` loads MLIR's Python bindings.
    def __getattr__(name: str) -> object:
        if name not in ("dialect", "passes"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _import_module(f".{name}", __name__)


def plugin_path() -> str:
    """The library for `mlir-opt --load-dialect-plugin` and `--load-pass-plugin`."""
    paths = [_os.path.join(each, "SpirvExtPlugin.so") for each in _executable.installed_folders()]
    return max(paths, key=_os.path.exists)


_registration.register()
