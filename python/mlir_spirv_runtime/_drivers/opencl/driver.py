"""The OpenCL driver."""

import math
import os
import re
import struct
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import pyopencl

from ..._errors import DeviceError, ProgramError
from ..._format.description import MAX_DIRECT_PARAMETERS, EntryPoint
from ..._format.disk_cache import DiskCache
from ..._format.elements import INDEX_LIMIT
from ..._format.values import Bytes
from .. import copy_kernel
from ..commands import Launch, Memory, Pipeline, Resource, Settings
from ..driver import Candidate, Driver, OutOfMemoryError
from ..faults import opencl_faults
from ..features import Features

cl: Any = pyopencl

_disk_cache = DiskCache("opencl")
_COPIER = Pipeline(copy_kernel.ENTRY_POINT, "the driver's own copy", is_copy=True)
_MAX_QUEUED_COMMANDS = 2048  # A driver keeps kilobytes for each.
_MAX_QUEUED_WRITE_BYTES = 1 << 16  # Of one write, whose source must be copied.
_MAX_SUB_BUFFERS = 4096  # Of one buffer.
_MAX_SLEEP_SECONDS = 0.005
_pack_word = struct.Struct("<I").pack
# `set_arg` tries bytes only after other types have thrown, which takes a hundred times as long.
_set_bytes = getattr(cl.Kernel, "_set_arg_buf", cl.Kernel.set_arg)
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


def _translated(error: Exception, action: str) -> DeviceError:
    """Return the runtime's own exception. `action` completes "OpenCL cannot ..."."""
    kind = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
    return kind(f"OpenCL cannot {action}: {error}")


@contextmanager
def _translated_errors(action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise _translated(error, action) from None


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


def _part(memory: Memory, offset: int = 0, size: int = 0) -> Any:
    """Return a sub-buffer: of all of a memory, if `size` is 0."""
    whole, parts = memory.buffer.handle
    key = memory.offset + offset, size or memory.size
    part = parts.get(key)
    if part is None:
        if len(parts) >= _MAX_SUB_BUFFERS:
            parts.clear()
        part = parts[key] = whole.get_sub_region(*key)
    return part


class OpenCLDriver(Driver):
    def __init__(self, device: Any, spirv_version: tuple[int, int]) -> None:
        # Of the commands that are not known to be done. One of a transfer holds its host array.
        self._events: deque[Any] = deque()
        self._device = device
        with _translated_errors("open the device"):
            self.features = _features(device, spirv_version)
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=profiling)

    def finish(self) -> None:
        self._wait_for(len(self._events))

    def close(self) -> None:
        self._events.clear()
        del self._queue, self._context

    def retire(self, resource: Resource) -> None:
        resource.destroy()  # OpenCL itself keeps what a command uses.

    def copier(self, variant: EntryPoint) -> Pipeline:
        return _COPIER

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
        return Resource(kernels, kernels.clear)

    def write(self, memory: Memory, offset: int, source: Bytes) -> None:
        is_small = source.size <= _MAX_QUEUED_WRITE_BYTES
        if not is_small:
            self.finish()  # A blocking copy would wait too, but deaf to Ctrl-C.
        if source.size:
            with _translated_errors("copy to the device"):
                kept = source.copy() if is_small else source
                options = {"dst_offset": offset, "is_blocking": not is_small}
                self._add(cl.enqueue_copy(self._queue, _part(memory), kept, **options))

    def read(self, memory: Memory, offset: int, destination: Bytes) -> None:
        if destination.size:
            with _translated_errors("copy from the device"):
                options = {"src_offset": offset, "is_blocking": False}
                self._add(cl.enqueue_copy(self._queue, destination, _part(memory), **options))

    def submit(self, launch: Launch, settings: Settings, memories: Sequence[Memory]) -> None:
        self._enqueue(launch, settings, memories)

    def time(
        self, launch: Launch, settings: Settings, memories: Sequence[Memory], repeat: int
    ) -> list[float]:
        runs = [self._enqueue(launch, settings, memories) for _ in range(repeat)]
        self.finish()
        return [
            (last.profile.end - first.profile.start) * 1e-9 if first else 0.0
            for first, last in runs
        ]

    def _enqueue(
        self, launch: Launch, settings: Settings, memories: Sequence[Memory]
    ) -> tuple[Any, Any]:
        """Return the first event and the last."""
        first = event = None
        try:
            for pipeline, regions, _, setting, _ in launch.dispatches:
                words, (x, y, z) = settings[setting]
                parts = [_part(memories[slot], offset, size) for slot, offset, size in regions]
                if pipeline.is_copy:
                    count = words[0] * copy_kernel.THREAD_BYTES
                    event = cl.enqueue_copy(self._queue, parts[1], parts[0], byte_count=count)
                else:
                    kernel, size = pipeline.handle[0], pipeline.entry_point.workgroup_size
                    for position, part in enumerate(parts):
                        kernel.set_arg(position, part)
                    for position, word in enumerate(words, len(parts)):
                        _set_bytes(kernel, position, _pack_word(word))
                    threads = x * size[0], y * size[1], z * size[2]
                    event = cl.enqueue_nd_range_kernel(self._queue, kernel, threads, size)
                self._add(event)
                first = first or event
            self._queue.flush()
        except cl.Error as error:
            raise _translated(error, "run the kernel") from None
        return first, event

    def _add(self, event: Any) -> None:
        self._events.append(event)
        if len(self._events) >= _MAX_QUEUED_COMMANDS:
            self._wait_for(_MAX_QUEUED_COMMANDS // 2)

    def _wait_for(self, count: int) -> None:
        """Wait for the oldest commands. That is done by polling, or Python would miss Ctrl-C."""
        if not count:
            return
        events, start = self._events, time.perf_counter()
        try:
            self._queue.flush()
            while events[count - 1].command_execution_status > cl.command_execution_status.COMPLETE:
                time.sleep(min((time.perf_counter() - start) / 32, _MAX_SLEEP_SECONDS))
            # Unlike clFinish, this reports a failed dispatch.
            cl.wait_for_events([events.popleft() for _ in range(count)])
        except cl.Error as error:
            # After that, OpenCL promises nothing about the context.
            self.is_lost = error.code == cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            raise _translated(error, "run the kernel") from None
