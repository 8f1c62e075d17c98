"""The OpenCL driver."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pyopencl

from ._description import MAX_DIRECT_PARAMETERS, KernelDescription
from ._driver import Candidate, Driver, Launch, OutOfMemoryError, Resource
from ._elements import INDEX_LIMIT
from ._errors import DeviceError, ProgramError
from ._features import Features
from ._values import Bytes

cl: Any = pyopencl

_BASE_CAPABILITIES = {
    "Addresses",
    "Float16Buffer",
    "Int8",
    "Int16",
    "Int64",
    "Kernel",
    "Linkage",
    "Vector16",
}
_EXTENSION_CAPABILITIES = {
    "cl_khr_fp16": "Float16",
    "cl_khr_fp64": "Float64",
    "cl_khr_int64_base_atomics": "Int64Atomics",
    "cl_khr_subgroups": "Groups",
    "cl_khr_subgroup_non_uniform_vote": "GroupNonUniformVote",
    "cl_khr_subgroup_non_uniform_arithmetic": "GroupNonUniformArithmetic",
    "cl_khr_subgroup_ballot": "GroupNonUniformBallot",
    "cl_khr_subgroup_shuffle": "GroupNonUniformShuffle",
    "cl_khr_subgroup_shuffle_relative": "GroupNonUniformShuffleRelative",
    "cl_khr_subgroup_clustered_reduce": "GroupNonUniformClustered",
}


@contextmanager
def _translated_errors(action: str) -> Iterator[None]:
    """Raise the runtime's own exceptions. `action` completes "OpenCL cannot ..."."""
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
        raise kind(f"OpenCL cannot {action}: {error}") from None


def _spirv_version(device: Any) -> tuple[int, int] | None:
    with suppress(cl.Error):  # A device older than OpenCL 2.1 does not know the question.
        found = re.findall(r"SPIR-V_(\d+)\.(\d+)", device.il_version)
        return max(((int(major), int(minor)) for major, minor in found), default=None)
    return None


def candidates() -> Iterator[Candidate]:
    devices = []
    with suppress(cl.Error):  # OpenCL reports an empty list as an error.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    for device in devices:
        version = _spirv_version(device)
        if version and device.address_bits == 64:
            rank = 0 if device.type & cl.device_type.GPU else 1
            yield Candidate(rank, device.name.strip(), partial(OpenCLDriver, device, version))


def _features(device: Any, spirv_version: tuple[int, int]) -> Features:
    extensions = device.extensions.split()
    capabilities = _BASE_CAPABILITIES | {
        capability for name, capability in _EXTENSION_CAPABILITIES.items() if name in extensions
    }
    if any(capability.startswith("GroupNonUniform") for capability in capabilities):
        capabilities.add("GroupNonUniform")
    return Features(
        api="opencl",
        name=device.name.strip(),
        spirv_version=spirv_version,
        capabilities=capabilities,
        float_modes=set(),
        subgroup_size=None,
        max_workgroup_size=tuple(device.max_work_item_sizes[:3]),
        max_workgroup_invocations=device.max_work_group_size,
        max_workgroup_memory=min(device.local_mem_size, INDEX_LIMIT - 1),
        max_grid=(INDEX_LIMIT - 1,) * 3,
        max_buffers=(device.max_parameter_size - 4 * MAX_DIRECT_PARAMETERS) // 8,
        max_buffer_bytes=device.max_mem_alloc_size,
    )


class OpenCLDriver(Driver):
    def __init__(self, device: Any, spirv_version: tuple[int, int]) -> None:
        with _translated_errors("open the device"):
            self.features = _features(device, spirv_version)
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=profiling)

    def close(self) -> None:
        del self._queue, self._context

    def create_buffer(self, size: int) -> Resource:
        with _translated_errors(f"allocate {size} bytes"):
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        return Resource(buffer, buffer.release, size)

    def create_module(self, spirv: bytes) -> Resource:
        # pyopencl frees programs and kernels with their last reference, so a list holds them.
        with _translated_errors("compile the program"):
            programs = [cl.Program(self._context, spirv).build()]
        return Resource(programs, programs.clear)

    def create_pipeline(self, module: Resource, kernel: KernelDescription) -> Resource:
        with _translated_errors(f"compile {kernel.name!r}"):
            dispatches = [
                (cl.Kernel(module.handle[0], dispatch.entry_point), dispatch.workgroup_size)
                for dispatch in kernel.dispatches
            ]
        expected = kernel.buffer_count + kernel.direct_parameter_count
        if any(entry.num_args != expected for entry, _ in dispatches):
            raise ProgramError(
                f"the binary and its launch description differ on the arguments of {kernel.name!r}"
            )
        return Resource(dispatches, dispatches.clear)

    def write(self, buffer: Resource, source: Bytes) -> None:
        if source.size:
            with _translated_errors("copy to the device"):
                cl.enqueue_copy(self._queue, buffer.handle, source)

    def read(self, buffer: Resource, destination: Bytes) -> None:
        if destination.size:
            with _translated_errors("copy from the device"):
                cl.enqueue_copy(self._queue, destination, buffer.handle)

    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        self._run(launch, buffers, 1)

    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        return [
            (events[-1].profile.end - events[0].profile.start) * 1e-9 if events else 0.0
            for events in self._run(launch, buffers, repeat)
        ]

    def _run(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[list[Any]]:
        """Return the events of each run's dispatches, all complete."""
        arguments = [buffer.handle for buffer in buffers]
        arguments += [struct.pack("<I", word) for word in launch.words]
        with _translated_errors("run the kernel"):
            dispatches = []
            for number, grid in launch.grids:
                entry, size = launch.pipeline.handle[number]
                for position, argument in enumerate(arguments):
                    entry.set_arg(position, argument)
                threads = tuple(count * each for count, each in zip(grid, size, strict=True))
                dispatches.append((entry, threads, size))
            runs = [
                [cl.enqueue_nd_range_kernel(self._queue, *dispatch) for dispatch in dispatches]
                for _ in range(repeat)
            ]
            if dispatches:
                cl.wait_for_events(runs[-1])  # Unlike finish(), this reports a failed dispatch.
        return runs
