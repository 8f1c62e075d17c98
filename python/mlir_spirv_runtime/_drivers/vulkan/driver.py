"""The Vulkan driver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from ..._errors import DeviceError
from ..._format.description import EntryPoint
from ..._format.values import Bytes
from .. import copy_kernel
from ..commands import Launch, Memory, Pipeline, Resource, Settings, pack_range
from ..driver import Candidate, Driver
from .api import check, enumerate_all, extension_names, ffi, lib, structure, vk
from .commands import COMPUTE, record_dispatch
from .descriptors import Descriptors
from .memory import Allocator
from .ordering import independent_groups
from .physical_device import API_VERSION, PhysicalDevice
from .pipelines import create_module, create_pipeline
from .queue import Queue
from .recordings import Recordings
from .staging import Staging

_DEVICE_TYPES_BY_SPEED = [
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
]
_ADDRESSED_BYTES = 128 << 20  # Every device binds so much, so an addressed array has more.
_LEAST_RECORDED_DISPATCHES = 8  # Fewer take less time to record than to submit by themselves.
_MOST_RECORDED_AGAIN = 64  # To record so many is better than to wait for a kept recording.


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
        family, self._timestamp_bits = physical.compute_queues[0]
        is_cpu = physical.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self._physical = physical
        device, self.features = physical.open(family)
        self._device = device
        self._allocator = Allocator(physical, device)
        self._copiers: dict[EntryPoint, Pipeline] = {}
        with ExitStack() as cleanup:
            cleanup.callback(lib.vkDestroyDevice, device, ffi.NULL)
            self._descriptors = Descriptors(device, physical.updates_after_bind)
            cleanup.callback(self._descriptors.close)
            self._queue = Queue(device, family, self._lose, is_cpu=is_cpu)
            cleanup.callback(self._queue.close)
            self._staging = Staging(cleanup, self._allocator, self._queue)
            self._recordings = Recordings(physical, family, self._descriptors, self._queue)
            cleanup.callback(self._recordings.clear)
            self._cleanup = cleanup.pop_all()

    def keeps_recording(self, dispatches: int) -> bool:
        return dispatches >= _LEAST_RECORDED_DISPATCHES

    def create_buffer(self, size: int) -> Resource:
        return self._allocator.create_buffer(size)

    def create_module(self, spirv: bytes) -> Resource:
        return create_module(spirv)

    def create_pipeline(self, module: Resource, entry_point: EntryPoint) -> Resource:
        layout = self._descriptors.layout(entry_point.bindings)
        return create_pipeline(self._physical, self._device, layout, module, entry_point)

    def copier(self, variant: EntryPoint) -> Pipeline:
        if variant not in self._copiers:
            made = self.create_pipeline(create_module(copy_kernel.binary()), variant)
            self._cleanup.callback(made.destroy)
            self._copiers[variant] = Pipeline(variant, made.handle, is_copy=True)
        return self._copiers[variant]

    def retire(self, resource: Resource) -> None:
        if resource.size:
            self._recordings.invalidate()
        self._queue.retire(resource.destroy)

    def write(self, memory: Memory, offset: int, source: Bytes) -> None:
        self._staging.write(memory.buffer, memory.offset + offset, source)

    def read(self, memory: Memory, offset: int, destination: Bytes) -> None:
        self._staging.read(memory.buffer, memory.offset + offset, destination)

    def submit(self, launch: Launch, settings: Settings, memories: Sequence[Memory]) -> None:
        queue = self._queue
        # On an idle device nothing hides the recording, so one that may repeat is kept.
        is_repeat = queue.is_idle and launch.last_settings == settings
        launch.last_settings = settings
        length = len(launch.dispatches)
        is_long = length >= _LEAST_RECORDED_DISPATCHES and (
            length > _MOST_RECORDED_AGAIN or not self._recordings.is_busy(launch)
        )
        if is_repeat or is_long:
            self._recordings.submit(launch, settings, memories)
            return
        for group in launch.groups or independent_groups(launch):
            queue.start_group(COMPUTE)
            for pipeline, regions, bound, setting, _ in group:
                ranges, touched = b"", 0 if bound is regions else _ADDRESSED_BYTES
                for slot, offset, size in bound:
                    memory = memories[slot]
                    if size:
                        ranges += pack_range(memory.buffer.number, memory.offset + offset, size)
                    else:
                        ranges += memory.packed
                    touched += size or memory.size
                batch, compiled = queue.batch_for(touched), pipeline.handle
                filled = self._descriptors.fill(compiled.set_layout, batch.place, ranges)
                record_dispatch(batch.commands, compiled, filled, *settings[setting])
        queue.flush_if_full()

    def time(
        self, launch: Launch, settings: Settings, memories: Sequence[Memory], repeat: int
    ) -> list[float]:
        if not self._timestamp_bits:
            raise DeviceError(f"{self.features.name} has no timers")
        tick_seconds: float = self._physical.properties.limits.timestampPeriod * 1e-9
        ticks = self._recordings.time(launch, settings, memories, repeat)
        return [each % (1 << self._timestamp_bits) * tick_seconds for each in ticks]

    def finish(self) -> None:
        self._queue.finish()

    def close(self) -> None:
        self._cleanup.close()

    def _lose(self) -> None:
        self.is_lost = True
