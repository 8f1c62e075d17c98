"""Descriptor sets, shared by all dispatches that bind the same regions."""

from typing import Any

from ..commands import Pipeline, Region
from .api import check, create, destroy, ffi, lib, structure, vk
from .physical_device import MAX_BUFFERS

_SETS_IN_A_POOL = 1024
_STORAGE_BUFFER = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER


class DescriptorSets:
    """Adds pools as they fill up. Sets are freed only all at once."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._sets: dict[tuple[Pipeline, tuple[Region, ...]], Any] = {}
        self._pools: list[Any] = []
        self._used_pools = 0
        self._free_sets = self._free_descriptors = 0  # In the last used pool.
        # Filling in a structure takes less time than making one.
        self._layout = ffi.new("VkDescriptorSetLayout*")
        self._allocation = structure(
            "VkDescriptorSetAllocateInfo", descriptorSetCount=1, pSetLayouts=self._layout
        )
        self._write = structure("VkWriteDescriptorSet", descriptorType=_STORAGE_BUFFER)

    def get(self, pipeline: Pipeline, regions: tuple[Region, ...]) -> Any:
        """Return a pointer to a set that binds the regions in order."""
        found = self._sets.get((pipeline, regions))
        if found is None:
            found = self._sets[pipeline, regions] = self._create(pipeline, regions)
        return found

    def reset(self) -> None:
        self._sets.clear()
        self._free_sets = self._used_pools = 0

    def close(self) -> None:
        while self._pools:
            destroy("DescriptorPool", self._device, self._pools.pop())

    def _create(self, pipeline: Pipeline, regions: tuple[Region, ...]) -> Any:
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
        if self._used_pools == len(self._pools):
            sizes = ffi.new("VkDescriptorPoolSize*", [_STORAGE_BUFFER, MAX_BUFFERS])
            fields = {"maxSets": _SETS_IN_A_POOL, "poolSizeCount": 1, "pPoolSizes": sizes}
            self._pools.append(create("DescriptorPool", self._device, **fields))
        pool = self._allocation.descriptorPool = self._pools[self._used_pools]
        lib.vkResetDescriptorPool(self._device, pool, 0)
        self._used_pools += 1
        self._free_sets, self._free_descriptors = _SETS_IN_A_POOL, MAX_BUFFERS
