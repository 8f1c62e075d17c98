"""Gives buffers their memory, within the device's limit on the count of allocations."""

from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ..driver import OutOfMemoryError
from .api import check, ffi, lib, structure
from .physical_device import PhysicalDevice

_SHARED_BLOCK_BYTES = 64 << 20


@dataclass(eq=False)
class _Block:
    """What one vkAllocateMemory gave."""

    handle: Any
    memory_type: int
    size: int
    gaps: list[tuple[int, int]]  # The start and end of each free range, in order.

    def take(self, size: int, alignment: int) -> int | None:
        """Return the offset of the first range that fits."""
        for position, (start, end) in enumerate(self.gaps):
            offset = -(-start // alignment) * alignment
            if offset + size <= end:
                rest = [(start, offset), (offset + size, end)]
                self.gaps[position : position + 1] = [gap for gap in rest if gap[0] < gap[1]]
                return offset
        return None

    def give_back(self, start: int, end: int) -> None:
        position = bisect(self.gaps, (start, end))
        if position < len(self.gaps) and self.gaps[position][0] == end:
            end = self.gaps.pop(position)[1]
        if position and self.gaps[position - 1][1] == start:
            position -= 1
            start = self.gaps.pop(position)[0]
        self.gaps.insert(position, (start, end))


class Allocation(NamedTuple):
    """The part of a block that one buffer has."""

    block: _Block
    offset: int
    size: int


class Allocator:
    """Gives each buffer an allocation of its own, so that all its memory goes when it does.

    A device may allow just 4,096, so once half of them are in use, small buffers share blocks.
    """

    def __init__(self, physical: PhysicalDevice, device: Any) -> None:
        self._device = device
        self._memory_types = cache(physical.memory_types)
        self._max_allocations = physical.properties.limits.maxMemoryAllocationCount
        self._allocations = 0
        self._shared: list[_Block] = []

    def allocate(self, buffer: Any, required: int, preferred: int) -> Allocation:
        """Find memory for a buffer, in the best type with the `required` properties that has room."""
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(self._device, buffer, needs)
        problem = f"Vulkan cannot allocate {needs.size} bytes: no heap is so large"
        types = sorted(self._memory_types(required), key=lambda each: ~each.properties & preferred)
        for number, _, heap_size in types:
            if needs.memoryTypeBits >> number & 1 and needs.size <= heap_size:
                try:
                    return self._allocate_in(number, heap_size, needs.size, needs.alignment)
                except OutOfMemoryError as error:
                    problem = str(error)
        raise OutOfMemoryError(problem)

    def _allocate_in(
        self, memory_type: int, heap_size: int, size: int, alignment: int
    ) -> Allocation:
        for block in self._shared:
            if block.memory_type == memory_type:
                offset = block.take(size, alignment)
                if offset is not None:
                    return Allocation(block, offset, size)
        is_short = 2 * self._allocations >= self._max_allocations
        if is_short and 2 * size <= _SHARED_BLOCK_BYTES <= heap_size:
            with suppress(OutOfMemoryError):  # There may still be room for the buffer alone.
                self._shared.append(self._new_block(memory_type, _SHARED_BLOCK_BYTES, size))
                return Allocation(self._shared[-1], 0, size)
        return Allocation(self._new_block(memory_type, size, size), 0, size)

    def free(self, allocation: Allocation) -> None:
        block, offset, size = allocation
        block.give_back(offset, offset + size)
        if block.gaps == [(0, block.size)]:
            if block in self._shared:
                self._shared.remove(block)
            lib.vkFreeMemory(self._device, block.handle, ffi.NULL)
            self._allocations -= 1

    def _new_block(self, memory_type: int, size: int, taken: int) -> _Block:
        action = f"allocate {size} bytes"
        if self._allocations >= self._max_allocations:
            raise OutOfMemoryError(
                f"Vulkan cannot {action}: all {self._max_allocations} allocations that the device "
                "allows are in use"
            )
        info = structure("VkMemoryAllocateInfo", allocationSize=size, memoryTypeIndex=memory_type)
        memory = ffi.new("VkDeviceMemory*")
        try:
            result = lib.vkAllocateMemory(self._device, info, ffi.NULL, memory)
        except KeyboardInterrupt:  # The call is slow, so this is a likely moment, and a large loss.
            lib.vkFreeMemory(self._device, memory[0], ffi.NULL)
            raise
        check(result, action)
        self._allocations += 1
        return _Block(memory[0], memory_type, size, [(taken, size)] if taken < size else [])
