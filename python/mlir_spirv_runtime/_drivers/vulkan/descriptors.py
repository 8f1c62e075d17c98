"""Descriptor sets, shared by all dispatches that bind the same regions."""

from typing import Any

from ..commands import Region, Resource
from .api import check, create, destroy, ffi, lib, structure, vk
from .physical_device import MAX_BUFFERS

_SETS_IN_A_POOL = 1024
_STORAGE_BUFFER = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER


class DescriptorSets:
    """Adds pools as they fill up. Sets are freed only all at once."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._sets: dict[tuple[Resource, tuple[Region, ...]], Any] = {}
        self._used_pools: list[Any] = []
        self._idle_pools: list[Any] = []
        self._free_sets = self._free_descriptors = 0  # In the last used pool.
        # Filling in a structure takes less time than making one.
        self._layout = ffi.new("VkDescriptorSetLayout*")
        self._allocation = structure(
            "VkDescriptorSetAllocateInfo", descriptorSetCount=1, pSetLayouts=self._layout
        )
        self._write = structure("VkWriteDescriptorSet", descriptorType=_STORAGE_BUFFER)

    def get(self, pipeline: Resource, regions: tuple[Region, ...]) -> Any:
        """Return a pointer to a set that binds the regions in order."""
        found = self._sets.get((pipeline, regions))
        if found is None:
            found = self._sets[pipeline, regions] = self._create(pipeline, regions)
        return found

    def reset(self) -> None:
        self._sets.clear()
        self._free_sets = 0
        while self._used_pools:
            self._idle_pools.append(self._used_pools.pop())
            lib.vkResetDescriptorPool(self._device, self._idle_pools[-1], 0)

    def close(self) -> None:
        self.reset()
        while self._idle_pools:
            destroy("DescriptorPool", self._device, self._idle_pools.pop())

    def _create(self, pipeline: Resource, regions: tuple[Region, ...]) -> Any:
        if not self._free_sets or self._free_descriptors < len(regions):
            self._start_pool()
        self._free_sets -= 1
        self._free_descriptors -= len(regions)
        self._layout[0] = pipeline.handle.set_layout
        descriptors = ffi.new("VkDescriptorSet*")
        result = lib.vkAllocateDescriptorSets(self._device, self._allocation, descriptors)
        check(result, "bind buffers")
        if regions:
            ranges = [(buffer.handle, offset, size) for buffer, offset, size in regions]
            infos = ffi.new("VkDescriptorBufferInfo[]", ranges)
            # One write runs on through consecutive bindings.
            write = self._write
            write.dstSet = descriptors[0]
            write.descriptorCount = len(regions)
            write.pBufferInfo = infos
            lib.vkUpdateDescriptorSets(self._device, 1, write, 0, ffi.NULL)
        return descriptors

    def _start_pool(self) -> None:
        if not self._idle_pools:
            sizes = ffi.new("VkDescriptorPoolSize*", [_STORAGE_BUFFER, MAX_BUFFERS])
            fields = {"maxSets": _SETS_IN_A_POOL, "poolSizeCount": 1, "pPoolSizes": sizes}
            self._idle_pools.append(create("DescriptorPool", self._device, **fields))
        self._used_pools.append(self._idle_pools.pop())
        self._allocation.descriptorPool = self._used_pools[-1]
        self._free_sets, self._free_descriptors = _SETS_IN_A_POOL, MAX_BUFFERS
