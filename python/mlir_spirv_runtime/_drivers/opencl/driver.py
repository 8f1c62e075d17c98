"""The OpenCL driver."""

import math
import os
import re
import struct
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pyopencl

from ..._errors import DeviceError, ProgramError
from ..._format.description import MAX_DIRECT_PARAMETERS, EntryPoint
from ..._format.disk_cache import DiskCache
from ..._format.elements import INDEX_LIMIT
from ..._format.values import Bytes, Shape
from ..commands import FETCH_BYTES, Copy, Dispatch, Launch, Pipeline, Region, Resource, Write
from ..driver import Candidate, Driver, OutOfMemoryError
from ..faults import opencl_faults
from ..features import Features

cl: Any = pyopencl
_Enqueue: TypeAlias = Callable[[], Any]  # Enqueues one command, and returns its event.
_Binding: TypeAlias = tuple[Pipeline, tuple[Region, ...], tuple[int, ...]]

_disk_cache = DiskCache("opencl")
_MAX_BOUND_KERNELS = 4096  # Making one takes as long as setting a hundred arguments.
_MAX_QUEUED_COMMANDS = 2048  # A driver keeps kilobytes for each.
_BASE_CAPABILITIES = {
    "Addresses",
    "Float16Buffer",
    "Int8",
    "Int16",
    "Kernel",
    "Linkage",
    "Vector16",
}
_EXTENSION_CAPABILITIES = {
    "cles_khr_int64": "Int64",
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
    "cl_khr_subgroup_rotate": "GroupNonUniformRotateKHR",
}


@contextmanager
def _translated_errors(action: str) -> Iterator[None]:
    """Raise the runtime's own exceptions. `action` completes "OpenCL cannot ..."."""
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
        raise kind(f"OpenCL cannot {action}: {error}") from None


def _ask(device: Any, question: str) -> Any:
    """Return a property of the device, or None if its version of OpenCL predates that."""
    with suppress(cl.Error):
        return getattr(device, question)
    return None


def _spirv_version(device: Any) -> tuple[int, int] | None:
    found = re.findall(r"SPIR-V_(\d+)\.(\d+)", _ask(device, "il_version") or "")
    return max(((int(major), int(minor)) for major, minor in found), default=None)


def candidates() -> Iterator[Candidate]:
    # Otherwise PoCL adds barriers to the loops of a kernel that has none, and can abort on them.
    os.environ.setdefault("POCL_FORCE_PARALLEL_OUTER_LOOP", "0")
    # Otherwise it repeats a load after a barrier, when the memory may hold something else.
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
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


def _is_pocl(platform: Any) -> bool:
    return "Portable Computing" in platform.name


def cache_trouble() -> str | None:
    """PoCL offers no device, and no reason, if it cannot write its cache."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("POCL_CACHE_DIR") or os.path.join(caches, "pocl")
    try:
        if any(map(_is_pocl, cl.get_platforms())):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except cl.Error:
        return None
    except OSError as error:
        return (
            f"PoCL cannot write its cache folder {folder} ({error.strerror}); "
            "set POCL_CACHE_DIR to one that can be written"
        )
    return None


def _capabilities(device: Any) -> set[str]:
    extensions = device.extensions.split()
    capabilities = _BASE_CAPABILITIES | {
        capability for name, capability in _EXTENSION_CAPABILITIES.items() if name in extensions
    }
    if device.profile == "FULL_PROFILE":
        capabilities.add("Int64")
    if _ask(device, "max_num_sub_groups"):
        capabilities.add("Groups")
    if _ask(device, "generic_address_space_support"):
        capabilities.add("GenericPointer")
    if "cl_khr_integer_dot_product" in extensions:  # Its other inputs are optional.
        capabilities |= {"DotProduct", "DotProductInput4x8BitPacked"}
    if any(capability.startswith("GroupNonUniform") for capability in capabilities):
        capabilities.add("GroupNonUniform")
    return capabilities


def _features(device: Any, spirv_version: tuple[int, int]) -> Features:
    return Features(
        api="opencl",
        name=device.name.strip(),
        spirv_version=spirv_version,
        capabilities=_capabilities(device),
        float_modes=set(),
        subgroup_size=None,
        max_workgroup_size=tuple(device.max_work_item_sizes[:3]),
        max_workgroup_invocations=device.max_work_group_size,
        max_workgroup_memory=min(device.local_mem_size, INDEX_LIMIT - 1),
        max_grid=(INDEX_LIMIT - 1,) * 3,
        max_buffers=(device.max_parameter_size - 4 * MAX_DIRECT_PARAMETERS) // 8,
        max_buffer_bytes=device.max_mem_alloc_size,
        offset_alignment=device.mem_base_addr_align // 8,
        faults=opencl_faults(device.single_fp_config, _ask(device, "atomic_memory_capabilities")),
        reports_subnormals=bool(device.single_fp_config & cl.device_fp_config.DENORM),
    )


class _Buffer(NamedTuple):
    whole: Any
    parts: dict[tuple[int, int], Any]  # Sub-buffers, by offset and size.

    def release(self) -> None:
        self.parts.clear()  # Each would keep the memory of the whole.
        self.whole.release()


class _Pipeline(NamedTuple):
    module: Resource
    idle_kernels: list[Any]


class OpenCLDriver(Driver):
    def __init__(self, device: Any, spirv_version: tuple[int, int]) -> None:
        super().__init__()
        # A kernel object holds its arguments, so with one for each dispatch they are set once.
        self._bound_kernels: dict[_Binding, Any] = {}
        self._split_buffers: set[Resource] = set()
        self._fetched: dict[int, bytearray] = {}
        self._has_failed = False
        self._device = device
        with _translated_errors("open the device"):
            self.features = _features(device, spirv_version)
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=profiling)

    @property
    def is_lost(self) -> bool:
        return self._has_failed

    @property
    def is_busy(self) -> bool:
        return False  # OpenCL itself keeps what a command uses, and the queue runs in order.

    def finish(self) -> None:
        pass

    def close(self) -> None:
        self._recordings.clear()
        self._bound_kernels.clear()
        with suppress(cl.Error):
            self._queue.finish()  # Ctrl-C may have left commands in it.
        del self._queue, self._context

    def create_buffer(self, size: int) -> Resource:
        with _translated_errors(f"allocate {size} bytes"):
            buffer = _Buffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size), {})
        return Resource(buffer, buffer.release, size)

    def create_module(self, spirv: bytes) -> Resource:
        # pyopencl frees programs and kernels with their last reference, so a list holds them.
        with _translated_errors("compile the program"), warnings.catch_warnings():
            # Intel's driver writes a log even when all is well.
            warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)
            programs = [self._build(spirv)]
        return Resource(programs, programs.clear)

    def _build(self, spirv: bytes) -> Any:
        device = self._device
        # PoCL has a cache of its own, and would compile every kernel to give a binary.
        if _is_pocl(device.platform):
            return cl.Program(self._context, spirv).build()
        key = (device.platform.version, device.name, device.version, device.driver_version, spirv)
        if kept := _disk_cache.load(key):
            with suppress(cl.Error):
                return cl.Program(self._context, [device], [kept]).build()
        program = cl.Program(self._context, spirv).build()
        with suppress(cl.Error):
            _disk_cache.store(key, bytes(program.binaries[0]))
        return program

    def lacking_for(self, module: Resource, entry_point: EntryPoint) -> list[str]:
        name, size, lacking = entry_point.name, entry_point.workgroup_size, []
        with _translated_errors(f"compile {name!r}"):
            kernel = cl.Kernel(module.handle[0], name)
            threads = kernel.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device
            )
            if math.prod(size) > threads:
                lacking.append(
                    f"workgroups of {size} for {name!r} (it has {threads} threads for that)"
                )
            elif (least := entry_point.least_subgroup_size) > 1:
                question = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
                lanes = kernel.get_sub_group_info(self._device, question, size)
                if lanes < least:
                    lacking.append(f"subgroups of {least} lanes for {name!r} (it has {lanes})")
        return lacking

    def create_pipeline(self, module: Resource, entry_point: EntryPoint) -> Resource:
        with _translated_errors(f"compile {entry_point.name!r}"):
            kernels = [cl.Kernel(module.handle[0], entry_point.name)]
        if kernels[0].num_args != entry_point.bindings + entry_point.direct_parameters:
            raise ProgramError(
                "the binary and its launch description differ on the arguments of "
                f"{entry_point.name!r}"
            )
        return Resource(_Pipeline(module, kernels), kernels.clear)

    def write(self, buffer: Resource, source: Bytes) -> None:
        if source.size:
            with _translated_errors("copy to the device"):
                cl.enqueue_copy(self._queue, buffer.handle.whole, source)

    def read(self, buffer: Resource, destination: Bytes) -> None:
        if destination.size:
            with _translated_errors("copy from the device"):
                cl.enqueue_copy(self._queue, destination, buffer.handle.whole)

    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        self._run(launch, buffers, 1)

    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        runs = self._run(launch, buffers, repeat)
        seconds = [(last.profile.end - first.profile.start) * 1e-9 for first, last in runs]
        return seconds or [0.0] * repeat

    def fetched(self, index: int) -> int:
        return int.from_bytes(self._fetched[index], "little")

    def _run(
        self, launch: Launch, buffers: Sequence[Resource], repeat: int
    ) -> list[tuple[Any, Any]]:
        """Return the first and the last event of each run, all complete."""
        runs = []
        with _translated_errors("run the kernel"):
            recording = self._recording_of(launch, buffers)
            if recording:
                for _ in range(repeat):
                    events = [enqueue() for enqueue in recording[:_MAX_QUEUED_COMMANDS]]
                    first = events[0]
                    for start in range(len(events), len(recording), _MAX_QUEUED_COMMANDS):
                        self._wait(events)
                        batch = recording[start : start + _MAX_QUEUED_COMMANDS]
                        events = [enqueue() for enqueue in batch]
                    runs.append((first, events[-1]))
                self._wait(events)
        return runs

    def _wait(self, events: Sequence[Any]) -> None:
        try:
            cl.wait_for_events(events)  # Unlike clFinish, this reports a failed dispatch.
        except cl.Error as error:
            # After that, OpenCL promises nothing about the context.
            self._has_failed = (
                error.code == cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            )
            raise

    def _record(self, launch: Launch, buffers: Sequence[Resource]) -> list[_Enqueue]:
        regions = launch.resolve(buffers)
        recording: list[_Enqueue] = []
        fetches = 0
        for command in launch.commands:
            if isinstance(command, Dispatch):
                recording.append(self._record_dispatch(command, regions))
            elif isinstance(command, Copy):
                if not command.is_in_place(regions):
                    source, target = regions[command.source], regions[command.target]
                    recording.append(partial(self._copy, source, target))
            elif isinstance(command, Write):
                target = regions[command.target]
                recording.append(partial(self._write, target, command.content))
            else:
                landing = self._fetched.setdefault(fetches, bytearray(FETCH_BYTES))
                recording.append(partial(self._fetch, regions[command.source], landing))
                fetches += 1
        return recording

    def _recycle(self) -> None:
        while self._bound_kernels:
            (pipeline, _, _), kernel = self._bound_kernels.popitem()
            pipeline.handle.idle_kernels.append(kernel)
        while self._split_buffers:
            self._split_buffers.pop().handle.parts.clear()

    def _record_dispatch(self, dispatch: Dispatch, regions: Sequence[Region]) -> _Enqueue:
        size = dispatch.pipeline.entry_point.workgroup_size
        threads = tuple(count * each for count, each in zip(dispatch.grid, size, strict=True))
        bound = tuple(map(regions.__getitem__, dispatch.regions))
        key = (dispatch.pipeline, bound, dispatch.words)
        if key not in self._bound_kernels:
            if len(self._bound_kernels) >= _MAX_BOUND_KERNELS:
                return partial(self._bind_and_dispatch, key, threads, size)
            self._bound_kernels[key] = self._bind(*key)
        kernel = self._bound_kernels[key]
        return partial(cl.enqueue_nd_range_kernel, self._queue, kernel, threads, size)

    def _bind(self, pipeline: Pipeline, regions: Sequence[Region], words: Sequence[int]) -> Any:
        """Take an idle kernel object or make one, and set its arguments."""
        module, idle = pipeline.handle
        kernel = idle.pop() if idle else cl.Kernel(module.handle[0], pipeline.entry_point.name)
        arguments = [*map(self._memory_of, regions), *(struct.pack("<I", word) for word in words)]
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        return kernel

    def _bind_and_dispatch(self, binding: _Binding, threads: Shape, size: Shape) -> Any:
        kernel = self._bind(*binding)
        binding[0].handle.idle_kernels.append(kernel)
        return cl.enqueue_nd_range_kernel(self._queue, kernel, threads, size)

    # These look their sub-buffers up late, so that a recording keeps no memory alive.
    def _copy(self, source: Region, target: Region) -> Any:
        memories = self._memory_of(target), self._memory_of(source)
        return cl.enqueue_copy(self._queue, *memories, byte_count=source.size)

    def _write(self, target: Region, content: bytes) -> Any:
        return cl.enqueue_copy(self._queue, self._memory_of(target), content, is_blocking=False)

    def _fetch(self, source: Region, landing: bytearray) -> Any:
        return cl.enqueue_copy(self._queue, landing, self._memory_of(source), is_blocking=False)

    def _memory_of(self, region: Region) -> Any:
        buffer, offset, size = region
        whole, parts = buffer.handle
        if size == buffer.size:
            return whole
        if (offset, size) not in parts:
            parts[offset, size] = whole.get_sub_region(offset, size)
            self._split_buffers.add(buffer)
        return parts[offset, size]
