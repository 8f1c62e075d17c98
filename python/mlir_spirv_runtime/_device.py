"""Opens a device, loads programs on it, and moves arrays to and from it."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, final

import numpy as np
from numpy.typing import DTypeLike

from ._array import DeviceArray
from ._drivers import llvm_isolation
from ._drivers.driver import Candidate, Driver
from ._drivers.faults import Fault
from ._drivers.probes import FMA_ROUNDS_ONCE, KEEPS_SUBNORMALS, Probe, probe_binary
from ._errors import ArgumentTypeError, ArgumentValueError, DeviceError, UnfitDeviceError
from ._execution.connection import Connection, Transfers
from ._execution.module import Module
from ._execution.pool import MemoryUse
from ._format.dlpack import to_numpy
from ._format.exact_fma import find_polynomial_steps, with_exact_fma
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

    def __init__(self, driver: Driver, *, allow_known_faults: bool = False) -> None:
        self._connection = Connection(driver)
        self._features = driver.features
        self._allows_faults = allow_known_faults
        self._passed: dict[Probe, bool] = {}

    @staticmethod
    def names(api: _Api = "vulkan") -> list[str]:
        """Name the devices that `open` can choose from, GPUs first."""
        return [candidate.name for candidate in _candidates(api)]

    @classmethod
    def open(
        cls, api: _Api = "vulkan", device: int | str = 0, *, allow_known_faults: bool = False
    ) -> "Device":
        """Open a device, by its index in `Device.names(api)` or by a part of its name.

        A driver that is known to give wrong results is refused, here or by `load` for the programs
        that its fault can touch, unless `allow_known_faults` is true.

        Raises:
            DeviceError: There is no driver, or no such device.
            UnfitDeviceError: The driver is known to give wrong results.
        """
        if not isinstance(device, int | str):
            raise ArgumentTypeError(f"device must be an index or a part of a name, not {device!r}")
        candidates = _candidates(api)
        if not candidates:
            raise DeviceError(f"found no {api} device: {_explain_absence(api)}")
        for index, (_, name, open_driver) in enumerate(candidates):
            if device.lower() in name.lower() if isinstance(device, str) else device == index:
                opened = cls(open_driver(), allow_known_faults=allow_known_faults)
                try:
                    opened._refuse_faults("gives wrong results", lambda fault: not fault.touches)
                except UnfitDeviceError:
                    opened.close()
                    raise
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

    @property
    def memory(self) -> MemoryUse:
        """The bytes that are `in_use`, their `peak`, and those `reserved` from the driver."""
        with self._connection.lock:
            self._connection.driver()
            return self._connection.pool.use()

    @property
    def transferred(self) -> Transfers:
        """The bytes of arrays that have gone `to_device` and `to_host` so far."""
        return self._connection.transferred

    def load(self, program: Program, weights: WeightSource = None) -> Mapping[str, Kernel]:
        """Return a program's kernels by name. The driver compiles each at its first launch.

        Args:
            program: What to load.
            weights: Arrays by name, or the path of a .safetensors file, of an index of shards or
                of a folder. They add to `program.weights` or override them. Names that it does
                not use are ignored, unless all are.

        Raises:
            UnfitDeviceError: The device lacks something that the program needs, or has a fault
                that can touch it.
            ProgramError: The program or the file of weights is truncated.
            ArgumentTypeError: A weight has the wrong dtype.
            ArgumentValueError: A weight is missing or has the wrong shape, or no name matches.
        """
        if not isinstance(program, Program):
            raise ArgumentTypeError(f"expected a Program, got {type(program).__name__}")
        program._check_complete()
        self._features.check(program, self._keeps_subnormals)
        self._refuse_faults(
            "gives wrong results for this program",
            lambda fault: fault.touches is not None and fault.touches(program.spirv),
        )
        return self._load(program, weights)

    def _load(self, program: Program, weights: WeightSource) -> Mapping[str, Kernel]:
        connection, descriptions = self._connection, program._description.kernels.items()
        spirv = self._round_polynomials_once(program.spirv)
        memories = upload_weights(connection, program, weights)
        with connection.lock:
            module = Module(connection, spirv, memories)
            module.check(entry for _, kernel in descriptions for entry in kernel.entry_points)
        return _Kernels({name: Kernel(module, kernel) for name, kernel in descriptions})

    def to_device(self, array: object) -> DeviceArray:
        """Copy an array of NumPy, or of any library with DLPack, to the device."""
        host = array.numpy() if isinstance(array, DeviceArray) else to_numpy(array)
        dtype = device_dtype(host.dtype)
        with self._connection.lock:
            memory = self._connection.upload(host)
        return DeviceArray(self._connection, memory, host.shape, dtype)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """Allocate an array on the device, with undefined content."""
        sizes, dtype = to_sizes(shape, "shape"), device_dtype(dtype)
        connection = self._connection
        with connection.lock:
            memory = connection.allocate(connection.buffer_size(sizes, dtype))
        return DeviceArray(connection, memory, sizes, dtype)

    def synchronize(self) -> None:
        """Wait for all that was submitted.

        Raises:
            KernelAssertionError: A `cf.assert` has failed since the last wait.
        """
        with self._connection.lock:
            self._connection.wait()

    def release_memory(self) -> None:
        """Wait, and give the driver all the pool's blocks that hold no array."""
        with self._connection.lock:
            self._connection.driver().finish()
            self._connection.pool.release()

    def reset_peak_memory(self) -> None:
        """Start `memory.peak` again, from what is in use."""
        with self._connection.lock:
            self._connection.pool.reset_peak()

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
        """Tell whether f32 sums and products do when no mode asks for it."""
        if self.api == "opencl":
            return self._features.reports_subnormals
        return self._passes(KEEPS_SUBNORMALS)

    def _round_polynomials_once(self, spirv: bytes) -> bytes:
        """Return the binary for the driver. Vulkan lets `Fma` round twice."""
        if self.api == "opencl" or self._passed.get(FMA_ROUNDS_ONCE):
            return spirv
        steps = find_polynomial_steps(spirv)
        if not steps or self._passes(FMA_ROUNDS_ONCE):
            return spirv
        return with_exact_fma(spirv, steps)

    def _passes(self, probe: Probe) -> bool:
        if probe not in self._passed:
            program = Program(probe_binary(probe, self._features.target_capabilities()))
            expected = np.array(probe.cases, np.uint32)
            found = expected.copy()
            found[:, 2:] = ~found[:, 2:]
            self._load(program, None)["probe"](found, grid=1)
            self._passed[probe] = np.array_equal(found, expected)
        return self._passed[probe]

    def _refuse_faults(self, problem: str, matters: Callable[[Fault], bool]) -> None:
        if self._allows_faults:
            return
        faults = filter(matters, self._features.faults)
        if found := [str(each) for each in faults if not (each.probe and self._passes(each.probe))]:
            raise UnfitDeviceError(
                f"{self.name} {problem}: {'; '.join(found)}. To use it anyway, open it with "
                "allow_known_faults=True"
            )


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
