"""The Vulkan driver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._errors import DeviceError
from ..._format.description import EntryPoint
from ..._format.values import Bytes
from ..commands import FETCH_BYTES, Copy, Dispatch, Launch, Resource, Write
from ..driver import Candidate, Driver
from .api import check, create_for, enumerate_all, extension_names, ffi, lib, structure, vk
from .descriptors import DescriptorSets
from .memory import Allocator
from .physical_device import API_VERSION, PhysicalDevice
from .pipelines import create_module, create_pipeline

_DEVICE_TYPES_BY_SPEED = [
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
]
_STAGING_BYTES = 16 << 20
_MAX_UPDATE_BYTES = 1 << 16  # The limit of vkCmdUpdateBuffer.
_MAX_TIMED_LAUNCHES = 1024  # In one submission.
_MAX_TIMED_COMMANDS = 1 << 14  # Likewise.
_GPU_POLLS = 256  # Some hundred microseconds: a short kernel ends sooner than a thread wakes.
_FOREVER = (1 << 64) - 1
_COMPUTE_STAGE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_TRANSFER_STAGE = vk.VK_PIPELINE_STAGE_TRANSFER_BIT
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


class _Commands(NamedTuple):
    """A command buffer, and the VkSubmitInfo that submits it."""

    buffer: Any
    submission: Any
    storage: Any  # What the submission points to.


class VulkanDriver(Driver):
    def __init__(self, physical: PhysicalDevice) -> None:
        super().__init__()
        family, self._timestamp_bits = physical.compute_queues[0]
        self._tick_seconds: float = physical.properties.limits.timestampPeriod * 1e-9
        is_cpu = physical.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self._polls = range(0 if is_cpu else _GPU_POLLS)  # A CPU driver needs the core itself.
        self._physical = physical
        self._device, self.features = physical.open(family)
        max_allocations = physical.properties.limits.maxMemoryAllocationCount
        self._allocator = Allocator(physical.handle, self._device, max_allocations)

        with ExitStack() as cleanup:
            cleanup.callback(lib.vkDestroyDevice, self._device, ffi.NULL)
            queue = ffi.new("VkQueue*")
            lib.vkGetDeviceQueue(self._device, family, 0, queue)
            self._queue = queue[0]
            self._fence = create_for(cleanup, "Fence", self._device)
            self._fences = ffi.new("VkFence[]", [self._fence])
            self._command_pool = create_for(
                cleanup,
                "CommandPool",
                self._device,
                flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                queueFamilyIndex=family,
            )
            self._descriptor_sets = DescriptorSets(self._device)
            cleanup.callback(self._descriptor_sets.close)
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
            self._scratch = self._allocate_commands()
            self._cleanup = cleanup.pop_all()

        self._used_commands: list[_Commands] = []
        self._idle_commands: list[_Commands] = []

    def close(self) -> None:
        self._recordings.clear()
        self._cleanup.close()

    def create_buffer(self, size: int) -> Resource:
        with ExitStack() as cleanup:
            buffer, _ = self._create_buffer(
                cleanup, size, 0, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
            )
            return Resource(buffer, cleanup.pop_all().close, size)

    def create_module(self, spirv: bytes) -> Resource:
        return create_module(self._device, spirv)

    def create_pipeline(self, module: Resource, entry_point: EntryPoint) -> Resource:
        return create_pipeline(self._physical, self._device, module, entry_point)

    def write(self, buffer: Resource, source: Bytes) -> None:
        for offset in range(0, source.size, _STAGING_BYTES):
            piece = source[offset : offset + _STAGING_BYTES]
            self._staged[: piece.size] = piece
            region = ffi.new("VkBufferCopy*", [0, offset, piece.size])
            with self._recording(self._scratch) as commands:
                lib.vkCmdCopyBuffer(commands, self._staging, buffer.handle, 1, region)
            self._submit(self._scratch)

    def read(self, buffer: Resource, destination: Bytes) -> None:
        for offset in range(0, destination.size, _STAGING_BYTES):
            piece = destination[offset : offset + _STAGING_BYTES]
            region = ffi.new("VkBufferCopy*", [offset, 0, piece.size])
            with self._recording(self._scratch) as commands:
                lib.vkCmdCopyBuffer(commands, buffer.handle, self._staging, 1, region)
                _barrier(commands, _TRANSFER_STAGE, vk.VK_PIPELINE_STAGE_HOST_BIT)
            self._submit(self._scratch)
            piece[:] = self._staged[: piece.size]

    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        self._submit(self._recording_of(launch, buffers))

    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        if not self._timestamp_bits:
            raise DeviceError(f"{self.features.name} has no timers")
        self._recording_of(launch, buffers)  # This makes the descriptor sets, within their budget.
        batch = min(_MAX_TIMED_LAUNCHES, 1 + _MAX_TIMED_COMMANDS // (1 + len(launch.commands)))
        stages = _COMPUTE_STAGE | _TRANSFER_STAGE
        if all(isinstance(command, Dispatch) for command in launch.commands):
            stages = _COMPUTE_STAGE
        finished = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        seconds: list[float] = []
        while len(seconds) < repeat:
            count = min(repeat - len(seconds), batch) + 1
            with self._recording(self._scratch) as commands:
                lib.vkCmdResetQueryPool(commands, self._timestamps, 0, count)
                lib.vkCmdWriteTimestamp(commands, finished, self._timestamps, 0)
                for query in range(1, count):
                    _barrier(commands, stages, stages)
                    self._record_launch(commands, launch, buffers)
                    lib.vkCmdWriteTimestamp(commands, finished, self._timestamps, query)
            self._submit(self._scratch)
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
        span = self._allocator.allocate(buffer, required, preferred)
        cleanup.callback(self._allocator.free, span)
        memory = span.block.handle
        check(lib.vkBindBufferMemory(self._device, buffer, memory, span.offset), "bind memory")
        return buffer, memory

    def _allocate_commands(self) -> _Commands:
        info = structure(
            "VkCommandBufferAllocateInfo", commandPool=self._command_pool, commandBufferCount=1
        )
        handle = ffi.new("VkCommandBuffer*")
        check(lib.vkAllocateCommandBuffers(self._device, info, handle), "allocate commands")
        submission = structure("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=handle)
        return _Commands(handle[0], submission, handle)

    def _record(self, launch: Launch, buffers: Sequence[Resource]) -> _Commands:
        recording = self._idle_commands.pop() if self._idle_commands else self._allocate_commands()
        self._used_commands.append(recording)
        with self._recording(recording) as commands:
            self._record_launch(commands, launch, buffers)
        return recording

    def _recycle(self) -> None:
        self._idle_commands += self._used_commands
        self._used_commands.clear()
        release = vk.VK_COMMAND_POOL_RESET_RELEASE_RESOURCES_BIT
        lib.vkResetCommandPool(self._device, self._command_pool, release)
        self._descriptor_sets.reset()

    def _record_launch(self, commands: Any, launch: Launch, buffers: Sequence[Resource]) -> None:
        regions = launch.resolve(buffers)
        last_stage = fetched_bytes = 0
        for command in launch.commands:
            stage = _COMPUTE_STAGE if isinstance(command, Dispatch) else _TRANSFER_STAGE
            if isinstance(command, Copy) and command.is_in_place(regions):
                continue
            if last_stage:
                _barrier(commands, last_stage, stage)
            last_stage = stage

            if isinstance(command, Dispatch):
                bound = tuple(map(regions.__getitem__, command.regions))
                descriptors = self._descriptor_sets.get(command.pipeline, bound)
                _record_dispatch(commands, command, descriptors)
            elif isinstance(command, Copy):
                source, target = regions[command.source], regions[command.target]
                span = ffi.new("VkBufferCopy*", [source.offset, target.offset, source.size])
                lib.vkCmdCopyBuffer(commands, source.buffer.handle, target.buffer.handle, 1, span)
            elif isinstance(command, Write):
                buffer, offset, _ = regions[command.target]
                for start in range(0, len(command.content), _MAX_UPDATE_BYTES):
                    piece = command.content[start : start + _MAX_UPDATE_BYTES]
                    lib.vkCmdUpdateBuffer(
                        commands, buffer.handle, offset + start, len(piece), ffi.from_buffer(piece)
                    )
            else:
                buffer, offset, _ = regions[command.source]
                span = ffi.new("VkBufferCopy*", [offset, fetched_bytes, FETCH_BYTES])
                lib.vkCmdCopyBuffer(commands, buffer.handle, self._staging, 1, span)
                fetched_bytes += FETCH_BYTES
        if fetched_bytes:
            _barrier(commands, _TRANSFER_STAGE, vk.VK_PIPELINE_STAGE_HOST_BIT)

    @contextmanager
    def _recording(self, commands: _Commands) -> Iterator[Any]:
        check(lib.vkBeginCommandBuffer(commands.buffer, _BEGIN), "record commands")
        try:
            yield commands.buffer
        finally:
            check(lib.vkEndCommandBuffer(commands.buffer), "record commands")

    def _submit(self, commands: _Commands) -> None:
        """Submit and wait, which also makes the writes visible to every later submission."""
        device, fence = self._device, self._fence
        try:
            result = lib.vkQueueSubmit(self._queue, 1, commands.submission, fence)
            if not result:
                for _ in self._polls:
                    if not lib.vkGetFenceStatus(device, fence):
                        break
                else:
                    result = lib.vkWaitForFences(device, 1, self._fences, 1, _FOREVER)
        except BaseException:
            # After Ctrl-C, the buffers must not be freed while the device still uses them.
            lib.vkQueueWaitIdle(self._queue)
            raise
        finally:
            lib.vkResetFences(device, 1, self._fences)
        if result:
            check(result, "run the kernel")


_BEGIN = structure("VkCommandBufferBeginInfo")
_MEMORY_BARRIER = structure(
    "VkMemoryBarrier",
    srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
    dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
)


def _barrier(commands: Any, before: int, after: int) -> None:
    lib.vkCmdPipelineBarrier(
        commands, before, after, 0, 1, _MEMORY_BARRIER, 0, ffi.NULL, 0, ffi.NULL
    )


def _record_dispatch(commands: Any, dispatch: Dispatch, descriptors: Any) -> None:
    _, layout, compiled = dispatch.pipeline.handle
    compute = vk.VK_PIPELINE_BIND_POINT_COMPUTE
    lib.vkCmdBindPipeline(commands, compute, compiled)
    lib.vkCmdBindDescriptorSets(commands, compute, layout, 0, 1, descriptors, 0, ffi.NULL)
    if dispatch.words:
        words = ffi.new("uint32_t[]", dispatch.words)
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        lib.vkCmdPushConstants(commands, layout, stage, 0, 4 * len(dispatch.words), words)
    lib.vkCmdDispatch(commands, *dispatch.grid)
