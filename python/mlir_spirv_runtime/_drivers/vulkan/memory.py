"""Gives buffers their memory, within the device's limit on the count of allocations."""

from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..driver import OutOfMemoryError
from .api import check, ffi, lib, structure

_SHARED_BLOCK_BYTES = 64 << 20


@dataclass(eq=False)
class _Block:
    """One allocation."""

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


class Span(NamedTuple):
    block: _Block
    offset: int
    size: int


class Allocator:
    """Gives each buffer an allocation of its own, so that all its memory goes when it does.

    A device may allow just 4,096, so once half of them are in use, small buffers share blocks.
    """

    def __init__(self, physical_device: Any, device: Any, max_allocations: int) -> None:
        self._device = device
        self._max_allocations = max_allocations
        self._allocations = 0
        self._shared: list[_Block] = []
        self._properties = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(physical_device, self._properties)

    def allocate(self, buffer: Any, required: int, preferred: int) -> Span:
        """Find memory for a buffer, with the `required` properties."""
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(self._device, buffer, needs)
        # Vulkan orders memory types so that the first that fits is the best.
        memory_type = next(
            number
            for wanted in (required | preferred, required)
            for number in range(self._properties.memoryTypeCount)
            if needs.memoryTypeBits >> number & 1
            and self._properties.memoryTypes[number].propertyFlags & wanted == wanted
        )
        size = needs.size
        for block in self._shared:
            if block.memory_type == memory_type:
                offset = block.take(size, needs.alignment)
                if offset is not None:
                    return Span(block, offset, size)
        if 2 * self._allocations >= self._max_allocations and 2 * size <= _SHARED_BLOCK_BYTES:
            with suppress(OutOfMemoryError):  # There may still be room for the buffer alone.
                self._shared.append(self._new_block(memory_type, _SHARED_BLOCK_BYTES, size))
                return Span(self._shared[-1], 0, size)
        return Span(self._new_block(memory_type, size, size), 0, size)

    def free(self, span: Span) -> None:
        block, offset, size = span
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
        check(lib.vkAllocateMemory(self._device, info, ffi.NULL, memory), action)
        self._allocations += 1
        return _Block(memory[0], memory_type, size, [(taken, size)] if taken < size else [])
