"""The Vulkan driver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..._errors import DeviceError
from ..._format.description import EntryPoint
from ..._format.values import Bytes
from ..commands import FETCH_BYTES, Launch, Resource
from ..driver import Candidate, Driver
from .api import check, create_for, enumerate_all, extension_names, ffi, lib, structure, vk
from .copy_kernel import create_copy_kernel
from .descriptors import DescriptorSets
from .memory import Allocator
from .physical_device import API_VERSION, DEVICE_MEMORY, PhysicalDevice
from .pipelines import create_module, create_pipeline
from .queue import Queue
from .recorder import CommandPool, Recorder

_DEVICE_TYPES_BY_SPEED = [
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
]
_STAGING_BYTES = 16 << 20
_MAX_TIMED_LAUNCHES = 1024  # In one run.
_MAX_TIMED_COMMANDS = 1 << 14  # Likewise.
# What one submission may touch. At the arithmetic of a large product, that is about half a second.
_SUBMITTED_BYTES, _SUBMITTED_BYTES_IF_DISCRETE = 256 << 20, 4 << 30
_HOST_MEMORY = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


@cache
def _instance() -> Any:
    """Return the process's one instance, or None if the loader finds no driver."""
    major, minor = API_VERSION
    application = structure("VkApplicationInfo", apiVersion=major << 22 | minor << 12)
    info = structure("VkInstanceCreateInfo", pApplicationInfo=application)
    # Unasked, the loader hides drivers that are built on another API, such as MoltenVK.
    portability = vk.VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME
    if portability in extension_names(lib.vkEnumerateInstanceExtensionProperties):
        name = ffi.new("char[]", portability.encode())
        info.ppEnabledExtensionNames = names = ffi.new("char*[]", [name])
        info.enabledExtensionCount = len(names)
        info.flags = vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
    instance = ffi.new("VkInstance*")
    result = lib.vkCreateInstance(info, ffi.NULL, instance)
    if result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
        return None
    check(result, "start")
    return instance[0]


def physical_devices() -> list[PhysicalDevice]:
    if _instance() is None:
        _instance.cache_clear()
        return []
    handles = enumerate_all("VkPhysicalDevice", lib.vkEnumeratePhysicalDevices, _instance())
    return [PhysicalDevice(_instance(), handle) for handle in handles]


def candidates() -> Iterator[Candidate]:
    for physical in physical_devices():
        if physical.version >= (1, 1) and physical.compute_queues:
            rank = _DEVICE_TYPES_BY_SPEED.index(physical.properties.deviceType)
            yield Candidate(rank, physical.name, partial(VulkanDriver, physical))


class VulkanDriver(Driver):
    compiles_in_parallel = True

    def __init__(self, physical: PhysicalDevice) -> None:
        super().__init__()
        family, self._timestamp_bits = physical.compute_queues[0]
        self._tick_seconds: float = physical.properties.limits.timestampPeriod * 1e-9
        is_cpu = physical.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self._submitted_bytes = (
            _SUBMITTED_BYTES_IF_DISCRETE if physical.is_discrete else _SUBMITTED_BYTES
        )
        self._physical = physical
        self._device, self.features = physical.open(family)
        self._allocator = Allocator(physical, self._device)

        with ExitStack() as cleanup:
            cleanup.callback(lib.vkDestroyDevice, self._device, ffi.NULL)
            self._queue = Queue(cleanup, self._device, family, is_cpu=is_cpu)
            self._kept_commands = CommandPool(cleanup, self._device, family)
            self._scratch_commands = CommandPool(cleanup, self._device, family)
            self._descriptor_sets = DescriptorSets(self._device)
            cleanup.callback(self._descriptor_sets.close)
            self._copy_kernel = (
                None if is_cpu else create_copy_kernel(cleanup, physical, self._device)
            )
            self._timestamps = create_for(
                cleanup,
                "QueryPool",
                self._device,
                queryType=vk.VK_QUERY_TYPE_TIMESTAMP,
                queryCount=_MAX_TIMED_LAUNCHES + 1,
            )
            # The host reads uncached memory tens of times as slowly.
            self._staging, memory = self._create_buffer(
                cleanup, _STAGING_BYTES, _HOST_MEMORY, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
            )
            address = ffi.new("void**")
            check(lib.vkMapMemory(self._device, memory, 0, _STAGING_BYTES, 0, address), "map")
            self._staged = np.frombuffer(ffi.buffer(address[0], _STAGING_BYTES), np.uint8)
            self._cleanup = cleanup.pop_all()

    @property
    def is_lost(self) -> bool:
        return self._queue.is_lost

    @property
    def is_busy(self) -> bool:
        return self._queue.is_busy

    def finish(self) -> None:
        self._queue.finish()

    def close(self) -> None:
        self._recordings.clear()
        self._cleanup.close()

    def create_buffer(self, size: int) -> Resource:
        with ExitStack() as cleanup:
            buffer, _ = self._create_buffer(
                cleanup, size, self._physical.array_memory, DEVICE_MEMORY
            )
            return Resource(buffer, cleanup.pop_all().close, size)

    def create_module(self, spirv: bytes) -> Resource:
        return create_module(spirv)

    def create_pipeline(self, module: Resource, entry_point: EntryPoint) -> Resource:
        return create_pipeline(self._physical, self._device, module, entry_point)

    def write(self, buffer: Resource, source: Bytes) -> None:
        for offset in range(0, source.size, _STAGING_BYTES):
            piece, recorder = source[offset : offset + _STAGING_BYTES], self._scratch_recorder()
            self._staged[: piece.size] = piece
            recorder.upload(buffer, offset, piece.size)
            self._queue.run(recorder.finish())

    def read(self, buffer: Resource, destination: Bytes) -> None:
        for offset in range(0, destination.size, _STAGING_BYTES):
            piece, recorder = (
                destination[offset : offset + _STAGING_BYTES],
                self._scratch_recorder(),
            )
            recorder.download(buffer, offset, piece.size)
            self._queue.run(recorder.finish())
            piece[:] = self._staged[: piece.size]

    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        self._queue.run(self._recording_of(launch, buffers))

    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        if not self._timestamp_bits:
            raise DeviceError(f"{self.features.name} has no timers")
        self._recording_of(launch, buffers)  # This makes the descriptor sets, within their budget.
        batch = min(_MAX_TIMED_LAUNCHES, 1 + _MAX_TIMED_COMMANDS // (1 + len(launch.commands)))
        finished = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        seconds: list[float] = []
        while len(seconds) < repeat:
            count, recorder = min(repeat - len(seconds), batch) + 1, self._scratch_recorder()
            lib.vkCmdResetQueryPool(recorder.buffer, self._timestamps, 0, count)
            for query in range(count):
                if query:
                    recorder.launch(launch, buffers)
                lib.vkCmdWriteTimestamp(recorder.buffer, finished, self._timestamps, query)
            self._queue.run(recorder.finish())
            ticks = ffi.new("uint64_t[]", count)
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            result = lib.vkGetQueryPoolResults(
                self._device, self._timestamps, 0, count, ffi.sizeof(ticks), ticks, 8, flags
            )
            check(result, "read the timers")
            seconds += [
                (end - start) % (1 << self._timestamp_bits) * self._tick_seconds
                for start, end in pairwise(ticks)
            ]
        return seconds

    def fetched(self, index: int) -> int:
        start = index * FETCH_BYTES
        return int.from_bytes(self._staged[start : start + FETCH_BYTES].tobytes(), "little")

    def _create_buffer(
        self, cleanup: ExitStack, size: int, required: int, preferred: int
    ) -> tuple[Any, Any]:
        """Return a buffer and its memory, which has the `required` properties."""
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        buffer = create_for(cleanup, "Buffer", self._device, size=size, usage=usage)
        allocation = self._allocator.allocate(buffer, required, preferred)
        cleanup.callback(self._allocator.free, allocation)
        memory = allocation.block.handle
        check(
            lib.vkBindBufferMemory(self._device, buffer, memory, allocation.offset), "bind memory"
        )
        return buffer, memory

    def _recorder(self, pool: CommandPool) -> Recorder:
        return Recorder(
            pool, self._descriptor_sets, self._staging, self._submitted_bytes, self._copy_kernel
        )

    def _scratch_recorder(self) -> Recorder:
        """Start on commands that run once. The staging buffer is then free too."""
        self.finish()
        self._scratch_commands.reset(release_memory=False)
        return self._recorder(self._scratch_commands)

    def _record(self, launch: Launch, buffers: Sequence[Resource]) -> list[Any]:
        recorder = self._recorder(self._kept_commands)
        recorder.launch(launch, buffers)
        return recorder.finish()

    def _recycle(self) -> None:
        self.finish()
        self._kept_commands.reset(release_memory=True)
        self._descriptor_sets.reset()
