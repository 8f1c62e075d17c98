"""Opens a device, loads programs on it, and moves arrays to and from it."""

import contextlib
import importlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, final

import numpy as np
from numpy.typing import DTypeLike

from ._array import DeviceArray
from ._drivers import llvm_isolation
from ._drivers.driver import Candidate, Driver
from ._drivers.subnormal_probe import CASES, probe_binary
from ._errors import ArgumentTypeError, ArgumentValueError, DeviceError
from ._execution.connection import Connection
from ._execution.module import Module
from ._format.dlpack import to_numpy
from ._format.values import device_dtype, to_sizes
from ._kernel import Kernel
from ._program import Program
from ._weights import WeightSource, upload_weights

_Api: TypeAlias = Literal["vulkan", "opencl"]
_INSTALL_HINTS = {
    "vulkan": "the `vulkan` package, the Vulkan loader and a driver, such as Mesa's lavapipe",
    "opencl": "the `pyopencl` package and an OpenCL driver that takes SPIR-V, such as PoCL",
}


def _candidates(api: str) -> list[Candidate]:
    if not isinstance(api, str) or api not in _INSTALL_HINTS:
        raise ArgumentValueError(f'unknown API {api!r}: expected "vulkan" or "opencl"')
    try:
        module = importlib.import_module(f"._drivers.{api}.driver", __package__)
    except (ImportError, OSError) as error:
        raise DeviceError(f"cannot load {api}, which needs {_INSTALL_HINTS[api]}") from error
    if llvm_isolation.is_needed_before(api):
        if api == "opencl":  # Nothing else that contains LLVM can load safely after PoCL.
            llvm_isolation.preload_compiler()
            with contextlib.suppress(DeviceError):
                _candidates("vulkan")
        llvm_isolation.prepare_for_drivers(api)
    return sorted(module.candidates(), key=lambda candidate: candidate.rank)


def _explain_absence(api: str) -> str:
    if api == "opencl":
        from ._drivers.opencl.driver import cache_trouble

        if trouble := cache_trouble():
            return trouble
    return f"it needs {_INSTALL_HINTS[api]}"


@final
class Device:
    """A Vulkan or OpenCL device, from `Device.open`. Several threads may share it."""

    def __init__(self, driver: Driver) -> None:
        self._connection = Connection(driver)
        self._features = driver.features
        self._passed_probe: bool | None = None

    @staticmethod
    def names(api: _Api = "vulkan") -> list[str]:
        """Name the devices that `open` can choose from, GPUs first."""
        return [candidate.name for candidate in _candidates(api)]

    @classmethod
    def open(cls, api: _Api = "vulkan", device: int | str = 0) -> "Device":
        """Open a device, by its index in `Device.names(api)` or by a part of its name.

        A RuntimeWarning names each way in which the device is known to give wrong results.

        Raises:
            DeviceError: There is no driver, or no such device.
        """
        if not isinstance(device, int | str):
            raise ArgumentTypeError(f"device must be an index or a part of a name, not {device!r}")
        candidates = _candidates(api)
        if not candidates:
            raise DeviceError(f"found no {api} device: {_explain_absence(api)}")
        for index, (_, name, open_driver) in enumerate(candidates):
            if device.lower() in name.lower() if isinstance(device, str) else device == index:
                opened = cls(open_driver())
                if faults := "; ".join(opened._features.faults):
                    warnings.warn(f"{name} may give wrong results: {faults}", RuntimeWarning, 2)
                return opened
        choices = ", ".join(f"{index}: {name}" for index, (_, name, _) in enumerate(candidates))
        raise DeviceError(f"no {api} device matches {device!r}; the devices are {choices}")

    @property
    def name(self) -> str:
        return self._features.name

    @property
    def api(self) -> str:
        """The API that the device is open through: "vulkan" or "opencl"."""
        return self._features.api

    @property
    def target(self) -> str:
        """A `#spirv.target_env` of what the device offers, for `mlir_spirv_ext.compile`."""
        return self._features.target(self._keeps_subnormals)

    @property
    def max_array_bytes(self) -> int:
        """The size of the largest array that the device can give a kernel."""
        return self._connection.max_array_bytes

    @property
    def is_lost(self) -> bool:
        """Whether the driver has given the device up, so that it must be opened again."""
        return self._connection.resources.driver.is_lost

    def load(self, program: Program, weights: WeightSource = None) -> Mapping[str, Kernel]:
        """Return a program's kernels by name. The driver compiles each at its first launch.

        Args:
            program: What to load.
            weights: Arrays by name, or the path of a .safetensors file, of an index of shards or
                of a folder. They add to `program.weights` or override them. Names that it does
                not use are ignored, unless all are.

        Raises:
            UnfitDeviceError: The device lacks something that the program needs.
            ProgramError: The program or the file of weights is truncated.
            ArgumentTypeError: A weight has the wrong dtype.
            ArgumentValueError: A weight is missing or has the wrong shape, or no name matches.
        """
        if not isinstance(program, Program):
            raise ArgumentTypeError(f"expected a Program, got {type(program).__name__}")
        program._check_complete()
        self._features.check(program, self._keeps_subnormals)
        connection = self._connection
        module = Module(connection, program.spirv, upload_weights(connection, program, weights))
        descriptions = program._description.kernels.items()
        return _Kernels({name: Kernel(module, kernel) for name, kernel in descriptions})

    def to_device(self, array: object) -> DeviceArray:
        """Copy an array of NumPy, or of any library with DLPack, to the device."""
        host = array.numpy() if isinstance(array, DeviceArray) else to_numpy(array)
        dtype = device_dtype(host.dtype)
        return DeviceArray(self._connection, self._connection.upload(host), host.shape, dtype)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """Allocate an array on the device, with undefined content."""
        sizes, dtype = to_sizes(shape, "shape"), device_dtype(dtype)
        lease = self._connection.allocate(self._connection.buffer_size(sizes, dtype))
        return DeviceArray(self._connection, lease, sizes, dtype)

    def close(self) -> None:
        """Release the device, with all its arrays and kernels. Any later use of them raises."""
        self._connection.resources.close()

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Device {self.api}: {self.name}>"

    def _keeps_subnormals(self) -> bool:
        """Tell whether f32 sums, products and comparisons do when no mode asks for it."""
        if self.api == "opencl":
            return self._features.reports_subnormals
        if self._passed_probe is None:
            probe = self.load(Program(probe_binary(self._features.target_capabilities())))["probe"]
            expected = np.array(CASES, np.uint32)
            found = expected.copy()
            found[:, 2:] = ~found[:, 2:]
            probe(found)
            self._passed_probe = np.array_equal(found, expected)
        return self._passed_probe


class _Kernels(Mapping[str, Kernel]):
    def __init__(self, kernels: dict[str, Kernel]) -> None:
        self._kernels = kernels

    def __getitem__(self, name: str) -> Kernel:
        try:
            return self._kernels[name]
        except KeyError:
            raise KeyError(f"no kernel {name!r}: the program has {list(self)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return repr(self._kernels)
