"""Runs programs compiled by mlir-spirv-ext on Vulkan and OpenCL devices, from NumPy."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._errors import (
    ArgumentTypeError,
    ArgumentValueError,
    DeviceError,
    Error,
    KernelAssertionError,
    ProgramError,
    UnfitDeviceError,
)
from ._program import Program

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "Kernel",
    "KernelAssertionError",
    "Program",
    "ProgramError",
    "UnfitDeviceError",
]

if TYPE_CHECKING:
    from ._array import DeviceArray
    from ._device import Device
    from ._kernel import Kernel
else:
    # The compiler needs only Program, and should not wait for NumPy to load.
    _LAZY_MODULES = {"Device": "._device", "DeviceArray": "._array", "Kernel": "._kernel"}

    def __getattr__(name: str) -> type:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_LAZY_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
