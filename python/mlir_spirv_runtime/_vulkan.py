"""The Vulkan driver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ._description import KernelDescription
from ._driver import Candidate, Driver, Launch, Resource
from ._errors import DeviceError
from ._values import Bytes
from ._vulkan_api import check, create, destroy, enumerate_all, ffi, lib, structure, vk
from ._vulkan_features import API_VERSION, MAX_BUFFERS, PhysicalDevice

_DEVICE_TYPES_BY_SPEED = [
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
]
_STAGING_BYTES = 16 << 20
_MAX_RECORDINGS = 256
_MAX_TIMED_LAUNCHES = 1024  # In one submission.
_GPU_POLLS = 256  # Some hundred microseconds: a short kernel ends sooner than a thread wakes.
_FOREVER = (1 << 64) - 1
_COMPUTE_STAGE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_STORAGE_BUFFER = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_HOST_MEMORY = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


@cache
def _instance() -> Any:
    """Return the process's one instance, or None if the loader finds no driver."""
    major, minor = API_VERSION
    application = structure("VkApplicationInfo", apiVersion=major << 22 | minor << 12)
    info = structure("VkInstanceCreateInfo", pApplicationInfo=application)
    instance = ffi.new("VkInstance*")
    result = lib.vkCreateInstance(info, ffi.NULL, instance)
    if result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
        return None
    check(result, "start")
    return instance[0]


def candidates() -> Iterator[Candidate]:
    if _instance() is None:
        _instance.cache_clear()
        return
    for handle in enumerate_all("VkPhysicalDevice", lib.vkEnumeratePhysicalDevices, _instance()):
        physical = PhysicalDevice(handle)
        if physical.version >= (1, 1) and physical.compute_queues:
            rank = _DEVICE_TYPES_BY_SPEED.index(physical.properties.deviceType)
            yield Candidate(rank, physical.name, partial(VulkanDriver, physical))


class _Pipeline(NamedTuple):
    set_layout: Any
    layout: Any
    dispatches: list[Any]


class _Commands(NamedTuple):
    """A command buffer, and the VkSubmitInfo that submits it."""

    buffer: Any
    submission: Any
    storage: Any  # What the submission points to.


class VulkanDriver(Driver):
    def __init__(self, physical: PhysicalDevice) -> None:
        family, self._timestamp_bits = physical.compute_queues[0]
        self._tick_seconds: float = physical.properties.limits.timestampPeriod * 1e-9
        is_cpu = physical.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self._polls = range(0 if is_cpu else _GPU_POLLS)  # A CPU driver needs the core itself.
        self._memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(physical.handle, self._memory)
        self._device, self.features = physical.open(family)

        with ExitStack() as cleanup:
            cleanup.callback(lib.vkDestroyDevice, self._device, ffi.NULL)
            queue = ffi.new("VkQueue*")
            lib.vkGetDeviceQueue(self._device, family, 0, queue)
            self._queue = queue[0]
            self._fence = self._create(cleanup, "Fence")
            self._fences = ffi.new("VkFence[]", [self._fence])
            self._command_pool = self._create(
                cleanup,
                "CommandPool",
                flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                queueFamilyIndex=family,
            )
            self._descriptor_pool = self._create(
                cleanup,
                "DescriptorPool",
                maxSets=_MAX_RECORDINGS,
                poolSizeCount=1,
                pPoolSizes=ffi.new("VkDescriptorPoolSize*", [_STORAGE_BUFFER, MAX_BUFFERS]),
            )
            self._timestamps = self._create(
                cleanup,
                "QueryPool",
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

        # Launches that are recorded and can be submitted again, by launch and buffers.
        self._recordings: dict[tuple[object, ...], _Commands] = {}
        self._idle_commands: list[_Commands] = []
        self._descriptor_sets: dict[tuple[Resource, ...], Any] = {}  # By pipeline and buffers.
        self._free_descriptors = MAX_BUFFERS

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
        code = ffi.from_buffer("uint32_t[]", spirv)
        module = create("ShaderModule", self._device, codeSize=len(spirv), pCode=code)
        return Resource(module, partial(destroy, "ShaderModule", self._device, module))

    def create_pipeline(self, module: Resource, kernel: KernelDescription) -> Resource:
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [(slot, _STORAGE_BUFFER, 1, stage) for slot in range(kernel.buffer_count)]
        push_bytes = 4 * kernel.direct_parameter_count
        with ExitStack() as cleanup:
            set_layout = self._create(
                cleanup,
                "DescriptorSetLayout",
                bindingCount=len(bindings),
                pBindings=ffi.new("VkDescriptorSetLayoutBinding[]", bindings),
            )
            layout = self._create(
                cleanup,
                "PipelineLayout",
                setLayoutCount=1,
                pSetLayouts=ffi.new("VkDescriptorSetLayout*", set_layout),
                pushConstantRangeCount=int(push_bytes > 0),
                pPushConstantRanges=ffi.new("VkPushConstantRange*", [stage, 0, push_bytes]),
            )
            pipeline = _Pipeline(set_layout, layout, [])
            for dispatch in kernel.dispatches:
                name = ffi.new("char[]", dispatch.entry_point.encode())
                shader = structure(
                    "VkPipelineShaderStageCreateInfo", stage=stage, module=module.handle, pName=name
                )
                info = structure("VkComputePipelineCreateInfo", stage=shader[0], layout=layout)
                handle = ffi.new("VkPipeline*")
                check(
                    lib.vkCreateComputePipelines(self._device, ffi.NULL, 1, info, ffi.NULL, handle),
                    f"compile {kernel.name!r}",
                )
                cleanup.callback(destroy, "Pipeline", self._device, handle[0])
                pipeline.dispatches.append(handle[0])
            return Resource(pipeline, cleanup.pop_all().close)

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
                _barrier(commands, vk.VK_PIPELINE_STAGE_TRANSFER_BIT, vk.VK_PIPELINE_STAGE_HOST_BIT)
            self._submit(self._scratch)
            piece[:] = self._staged[: piece.size]

    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        key = (launch, *buffers)
        recording = self._recordings.get(key)
        if recording is None:
            descriptors = self._describe(launch, buffers)
            idle = self._idle_commands
            recording = idle.pop() if idle else self._allocate_commands()
            with self._recording(recording) as commands:
                _record_launch(commands, launch, descriptors)
            self._recordings[key] = recording
        self._submit(recording)

    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        if not self._timestamp_bits:
            raise DeviceError(f"{self.features.name} has no timers")
        descriptors = self._describe(launch, buffers)
        finished = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        seconds: list[float] = []
        while len(seconds) < repeat:
            count = min(repeat - len(seconds), _MAX_TIMED_LAUNCHES) + 1
            with self._recording(self._scratch) as commands:
                lib.vkCmdResetQueryPool(commands, self._timestamps, 0, count)
                lib.vkCmdWriteTimestamp(commands, finished, self._timestamps, 0)
                for query in range(1, count):
                    _barrier(commands, _COMPUTE_STAGE, _COMPUTE_STAGE)
                    _record_launch(commands, launch, descriptors)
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

    def _create(self, cleanup: ExitStack, kind: str, **fields: object) -> Any:
        handle = create(kind, self._device, **fields)
        cleanup.callback(destroy, kind, self._device, handle)
        return handle

    def _create_buffer(
        self, cleanup: ExitStack, size: int, required: int, preferred: int
    ) -> tuple[Any, Any]:
        """Return a buffer and its memory, which has the `required` properties."""
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        buffer = self._create(cleanup, "Buffer", size=size, usage=usage)
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(self._device, buffer, needs)
        # Vulkan orders memory types so that the first that fits is the best.
        memory_type = next(
            number
            for wanted in (required | preferred, required)
            for number in range(self._memory.memoryTypeCount)
            if needs.memoryTypeBits >> number & 1
            and self._memory.memoryTypes[number].propertyFlags & wanted == wanted
        )
        info = structure(
            "VkMemoryAllocateInfo", allocationSize=needs.size, memoryTypeIndex=memory_type
        )
        memory = ffi.new("VkDeviceMemory*")
        check(lib.vkAllocateMemory(self._device, info, ffi.NULL, memory), f"allocate {size} bytes")
        cleanup.callback(lib.vkFreeMemory, self._device, memory[0], ffi.NULL)
        check(lib.vkBindBufferMemory(self._device, buffer, memory[0], 0), "bind memory")
        return buffer, memory[0]

    def _allocate_commands(self) -> _Commands:
        info = structure(
            "VkCommandBufferAllocateInfo", commandPool=self._command_pool, commandBufferCount=1
        )
        handle = ffi.new("VkCommandBuffer*")
        check(lib.vkAllocateCommandBuffers(self._device, info, handle), "allocate commands")
        submission = structure("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=handle)
        return _Commands(handle[0], submission, handle)

    def _describe(self, launch: Launch, buffers: Sequence[Resource]) -> Any:
        """Return a pointer to a descriptor set, and leave room for one more recording."""
        full = max(len(self._recordings), len(self._descriptor_sets)) >= _MAX_RECORDINGS
        if full or self._free_descriptors < len(buffers):
            # Starting afresh is rare and cheap, and a pool that is only ever reset cannot fragment.
            forgotten, self._recordings, self._descriptor_sets = self._recordings, {}, {}
            self._idle_commands += forgotten.values()
            lib.vkResetDescriptorPool(self._device, self._descriptor_pool, 0)
            self._free_descriptors = MAX_BUFFERS
        key = (launch.pipeline, *buffers)
        if key not in self._descriptor_sets:
            self._free_descriptors -= len(buffers)
            self._descriptor_sets[key] = self._create_descriptor_set(launch, buffers)
        return self._descriptor_sets[key]

    def _create_descriptor_set(self, launch: Launch, buffers: Sequence[Resource]) -> Any:
        set_layout = ffi.new("VkDescriptorSetLayout*", launch.pipeline.handle.set_layout)
        info = structure(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=self._descriptor_pool,
            descriptorSetCount=1,
            pSetLayouts=set_layout,
        )
        descriptors = ffi.new("VkDescriptorSet*")
        check(lib.vkAllocateDescriptorSets(self._device, info, descriptors), "bind buffers")
        if buffers:
            ranges = [(buffer.handle, 0, buffer.size) for buffer in buffers]
            infos = ffi.new("VkDescriptorBufferInfo[]", ranges)
            # One write runs on through consecutive bindings.
            write = structure(
                "VkWriteDescriptorSet",
                dstSet=descriptors[0],
                descriptorCount=len(buffers),
                descriptorType=_STORAGE_BUFFER,
                pBufferInfo=infos,
            )
            lib.vkUpdateDescriptorSets(self._device, 1, write, 0, ffi.NULL)
        return descriptors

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


def _record_launch(commands: Any, launch: Launch, descriptors: Any) -> None:
    _, layout, dispatches = launch.pipeline.handle
    compute = vk.VK_PIPELINE_BIND_POINT_COMPUTE
    lib.vkCmdBindDescriptorSets(commands, compute, layout, 0, 1, descriptors, 0, ffi.NULL)
    if launch.words:
        words = ffi.new("uint32_t[]", launch.words)
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        lib.vkCmdPushConstants(commands, layout, stage, 0, ffi.sizeof(words), words)
    for position, (number, grid) in enumerate(launch.grids):
        if position:
            _barrier(commands, _COMPUTE_STAGE, _COMPUTE_STAGE)
        lib.vkCmdBindPipeline(commands, compute, dispatches[number])
        lib.vkCmdDispatch(commands, *grid)
