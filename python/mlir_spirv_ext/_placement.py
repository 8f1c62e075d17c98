"""The device on which a function from PyTorch or JAX runs."""

import os
import threading
from collections.abc import Mapping
from typing import Any

from mlir_spirv_runtime import Device, Kernel

from ._program_cache import compile_cached

_opened: dict[str, Device] = {}
_lock = threading.Lock()


def find_device(choice: Device | str | None) -> Device:
    """A name is an API, or "api:index" or "api:part of a name". It is opened once, unless lost."""
    if isinstance(choice, Device):
        return choice
    name = str(choice or os.environ.get("MLIR_SPIRV_DEVICE") or "vulkan")
    with _lock:
        if name not in _opened or _opened[name].is_lost:
            api: Any
            api, _, which = name.partition(":")
            _opened[name] = Device.open(api, int(which) if which.isdecimal() else which or 0)
        return _opened[name]


class PlacedFunction:
    """The function `main` of a source, compiled with the options of `compile` for `device`."""

    def __init__(self, source: str, options: Mapping[str, Any]) -> None:
        settings = dict(options)
        self._choice = settings.pop("device", None)
        self.device = find_device(self._choice)
        self._program = compile_cached(source, {"target": self.device.target} | settings)
        self._kernel = self.device.load(self._program)["main"]

    def kernel(self) -> Kernel:
        """After a device is lost, the next call opens it again."""
        if self.device.is_lost:
            device = find_device(self._choice)
            self.device, self._kernel = device, device.load(self._program)["main"]
        return self._kernel
