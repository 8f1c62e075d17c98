"""Creates buffers, each with an allocation of its own."""

from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from ..._format.values import Bytes
from ..commands import Resource
from ..driver import OutOfMemoryError
from .api import check, create_for, ffi, lib, structure, vk
from .physical_device import DEVICE_MEMORY, PhysicalDevice

_HOST_MEMORY = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
)
# The `vulkan` package lacks the names of these two flags.
_ADDRESS_USAGE, _WITH_ADDRESS = 0x20000, structure("VkMemoryAllocateFlagsInfo", flags=2)


class Allocator:
    def __init__(self, physical: PhysicalDevice, device: Any) -> None:
        self._device = device
        self._array_memory = physical.array_memory
        self._memory_types = cache(physical.memory_types)
        self._max_allocations = physical.properties.limits.maxMemoryAllocationCount
        self._max_binding_bytes = physical.properties.limits.maxStorageBufferRange
        self._allocations = 0

    def create_buffer(self, size: int) -> Resource:
        with ExitStack() as cleanup:
            buffer, _ = self._create(cleanup, size, self._array_memory, DEVICE_MEMORY)
            number = int(ffi.cast("uint64_t", buffer))
            address = 0
            if size > self._max_binding_bytes:
                info = structure("VkBufferDeviceAddressInfo", buffer=buffer)
                address = lib.vkGetBufferDeviceAddress(self._device, info)
            return Resource(buffer, cleanup.pop_all().close, size, number, address)

    def create_mapped_buffer(self, cleanup: ExitStack, size: int) -> tuple[Any, Bytes]:
        """Return a buffer, and its bytes as the host sees them."""
        # The host reads uncached memory tens of times as slowly.
        cached = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
        buffer, memory = self._create(cleanup, size, _HOST_MEMORY, cached)
        address = ffi.new("void**")
        check(lib.vkMapMemory(self._device, memory, 0, size, 0, address), "map")
        return buffer, np.frombuffer(ffi.buffer(address[0], size), np.uint8)

    def _create(
        self, cleanup: ExitStack, size: int, required: int, preferred: int
    ) -> tuple[Any, Any]:
        """Return a buffer and its memory, of the best type with the `required` properties and room."""
        has_address = size > self._max_binding_bytes
        usage = _USAGE | _ADDRESS_USAGE * has_address
        buffer = create_for(cleanup, "Buffer", self._device, size=size, usage=usage)
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(self._device, buffer, needs)
        problem = f"Vulkan cannot allocate {needs.size} bytes: no heap is so large"
        types = sorted(self._memory_types(required), key=lambda each: ~each.properties & preferred)
        for number, _, heap_size in types:
            if needs.memoryTypeBits >> number & 1 and needs.size <= heap_size:
                try:
                    memory = self._allocate(number, needs.size, has_address=has_address)
                except OutOfMemoryError as error:
                    problem = str(error)
                else:
                    cleanup.callback(self._free, memory)
                    check(lib.vkBindBufferMemory(self._device, buffer, memory, 0), "bind memory")
                    return buffer, memory
        raise OutOfMemoryError(problem)

    def _allocate(self, memory_type: int, size: int, *, has_address: bool) -> Any:
        action = f"allocate {size} bytes"
        if self._allocations >= self._max_allocations:
            raise OutOfMemoryError(
                f"Vulkan cannot {action}: all {self._max_allocations} allocations that the device "
                "allows are in use"
            )
        info = structure("VkMemoryAllocateInfo", allocationSize=size, memoryTypeIndex=memory_type)
        if has_address:
            info.pNext = _WITH_ADDRESS
        memory = ffi.new("VkDeviceMemory*")
        try:
            result = lib.vkAllocateMemory(self._device, info, ffi.NULL, memory)
        except KeyboardInterrupt:  # The call is slow, so this is a likely moment, and a large loss.
            lib.vkFreeMemory(self._device, memory[0], ffi.NULL)
            raise
        check(result, action)
        self._allocations += 1
        return memory[0]

    def _free(self, memory: Any) -> None:
        lib.vkFreeMemory(self._device, memory, ffi.NULL)
        self._allocations -= 1
