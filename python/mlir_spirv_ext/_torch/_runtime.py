"""All that the PyTorch device and the backend ask of the runtime."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from mlir_spirv_runtime import Device, DeviceArray, KernelAssertionError

from .._placement import PlacedFunction, find_device
from ._ops.gathers import OUT_OF_RANGE
from ._weights import for_runtime

Array: TypeAlias = DeviceArray
_home: Device | None = None
_choice: Device | None = None


class IndexOutOfRange(IndexError, RuntimeError):
    """Eager PyTorch raises the one for some ops, and the other for the rest."""


def _as_pytorchs(error: KernelAssertionError) -> Exception:
    return (IndexOutOfRange if OUT_OF_RANGE in str(error) else RuntimeError)(str(error))


def home() -> Device:
    """Where the tensors of "spirv" lie. Unless it was set, it is chosen at their first use."""
    global _home
    if _home is None or _home.is_lost:
        _home = find_device(_choice)
    return _home


def set_home(device: Device) -> None:
    global _home, _choice
    _home = _choice = device


def is_open() -> bool:
    return _home is not None


def array_dtype(dtype: Any) -> np.dtype[Any]:
    is_packed = dtype == torch.float4_e2m1fn_x2
    return np.dtype("uint8" if is_packed else str(dtype).removeprefix("torch."))


def allocate(count: int, dtype: Any) -> Array:
    return home().empty(count, array_dtype(dtype))


def upload(host: Any) -> Array:
    return home().to_device(for_runtime(host))


def write(array: Array, host: Any) -> None:
    array.write(for_runtime(host))


def _read(array: Array) -> Any:
    try:
        return array.numpy()
    except KernelAssertionError as error:
        raise _as_pytorchs(error) from None


def number(array: Array) -> Any:
    return _read(array).item()


def download(array: Array, dtype: Any) -> Any:
    host = _read(array)
    is_native = host.dtype.isbuiltin == 1
    tensor = torch.from_numpy(host if is_native else host.view(f"u{host.itemsize}"))
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def synchronize(device: Device) -> None:
    try:
        device.synchronize()
    except KernelAssertionError as error:
        raise _as_pytorchs(error) from None


class Function(PlacedFunction):
    def __call__(
        self, arguments: Sequence[Any], replaced: Mapping[int, int] | None = None
    ) -> Sequence[Array]:
        """Submit a call. `replaced` maps a result to an argument whose memory it may take."""
        kernel, out = self.kernel(), None
        if replaced and (updates := kernel.updates.items() & replaced.items()):
            out = [None] * len(kernel._description.results)
            for result, argument in updates:
                out[result] = arguments[argument]
        try:
            results = kernel.submit(*arguments, out=out)
        except KernelAssertionError as error:
            raise _as_pytorchs(error) from None
        return (results,) if type(results) is DeviceArray else results or ()
