"""Descriptor sets, which tell a dispatch where its buffers are."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..commands import Region
from .api import check, create_for, ffi, lib, structure, vk

_STORAGE_BUFFER = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_RANGE_BYTES = ffi.sizeof("VkDescriptorBufferInfo")
_SPARE_SETS = 32  # Allocated at a time.
# The flags for updates after binding, which the `vulkan` package lacks.
_LATE_BINDING, _LATE_LAYOUT, _LATE_POOL = 1, 2, 2


@dataclass(eq=False, slots=True)
class SetLayout:
    """That of all entry points with one count of buffers."""

    bindings: int
    handle: Any
    template: Any  # It fills a set from packed ranges.
    sets: dict[int, Any] = field(default_factory=dict)  # By their places in the queue.
    spares: list[Any] = field(default_factory=list)


class Descriptors:
    def __init__(self, device: Any, updates_after_bind: bool) -> None:
        self.device = device
        self.updates_after_bind = updates_after_bind
        self._layouts: dict[int, SetLayout] = {}
        self._lock = threading.Lock()  # Threads that compile ask for layouts.
        self._cleanup = ExitStack()

    def layout(self, bindings: int) -> SetLayout:
        with self._lock:
            if bindings not in self._layouts:
                self._layouts[bindings] = self._create_layout(bindings)
            return self._layouts[bindings]

    def fill(self, layout: SetLayout, place: int, ranges: bytes) -> Any:
        """Return a set that binds packed ranges. It is the one that this place had before."""
        bound = layout.sets.get(place)
        if bound is None:
            if not layout.spares:
                layout.spares = self.allocate(self._cleanup, [layout] * _SPARE_SETS)
            bound = layout.sets[place] = layout.spares.pop()
        if ranges:
            lib.vkUpdateDescriptorSetWithTemplate(self.device, bound[0], layout.template, ranges)
        return bound

    def allocate(self, cleanup: ExitStack, layouts: Sequence[SetLayout]) -> list[Any]:
        """Return a pointer to a new set of each layout."""
        if not layouts:
            return []
        descriptors = max(1, sum(each.bindings for each in layouts))
        pool = create_for(
            cleanup,
            "DescriptorPool",
            self.device,
            flags=_LATE_POOL * self.updates_after_bind,
            maxSets=len(layouts),
            poolSizeCount=1,
            pPoolSizes=ffi.new("VkDescriptorPoolSize*", [_STORAGE_BUFFER, descriptors]),
        )
        handles = ffi.new("VkDescriptorSetLayout[]", [each.handle for each in layouts])
        info = structure(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=pool,
            descriptorSetCount=len(layouts),
            pSetLayouts=handles,
        )
        sets = ffi.new("VkDescriptorSet[]", len(layouts))
        check(lib.vkAllocateDescriptorSets(self.device, info, sets), "bind buffers")
        return [ffi.new("VkDescriptorSet*", each) for each in sets]

    def close(self) -> None:
        self._cleanup.close()

    def _create_layout(self, count: int) -> SetLayout:
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [(binding, _STORAGE_BUFFER, 1, stage) for binding in range(count)]
        flags = ffi.new("VkDescriptorBindingFlags[]", [_LATE_BINDING] * count)
        late = {
            "flags": _LATE_LAYOUT,
            "pNext": structure(
                "VkDescriptorSetLayoutBindingFlagsCreateInfo",
                bindingCount=count,
                pBindingFlags=flags,
            ),
        }
        handle = create_for(
            self._cleanup,
            "DescriptorSetLayout",
            self.device,
            bindingCount=count,
            pBindings=ffi.new("VkDescriptorSetLayoutBinding[]", bindings),
            **(late if self.updates_after_bind else {}),
        )
        if not count:
            return SetLayout(count, handle, None)
        entries = [
            (binding, 0, 1, _STORAGE_BUFFER, binding * _RANGE_BYTES, _RANGE_BYTES)
            for binding in range(count)
        ]
        template = create_for(
            self._cleanup,
            "DescriptorUpdateTemplate",
            self.device,
            descriptorUpdateEntryCount=count,
            pDescriptorUpdateEntries=ffi.new("VkDescriptorUpdateTemplateEntry[]", entries),
            descriptorSetLayout=handle,
        )
        return SetLayout(count, handle, template)


class LaunchSets:
    """A set for each list of regions in a launch. One call gives them all new memories."""

    def __init__(
        self, cleanup: ExitStack, descriptors: Descriptors, lists: Sequence[tuple[Region, ...]]
    ) -> None:
        self._device = descriptors.device
        sets = descriptors.allocate(cleanup, [descriptors.layout(len(each)) for each in lists])
        self.by_regions = dict(zip(lists, sets, strict=True))
        regions = np.array([region for each in lists for region in each], np.uint64).reshape(-1, 3)
        self._slots, self._offsets = regions[:, 0].astype(np.intp), regions[:, 1].copy()
        self._sizes, self._is_part = regions[:, 2].copy(), regions[:, 2] != 0
        self._infos = ffi.new("VkDescriptorBufferInfo[]", len(regions))
        self._ranges = np.frombuffer(ffi.buffer(self._infos), np.uint64).reshape(-1, 3)
        writes, first = [], self._infos + 0
        for each, bound in self.by_regions.items():
            if each:  # One write runs on through consecutive bindings.
                head = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, ffi.NULL, bound[0], 0, 0
                writes.append((*head, len(each), _STORAGE_BUFFER, ffi.NULL, first))
                first += len(each)
        self._writes = ffi.new("VkWriteDescriptorSet[]", writes)

    def bind(self, packed_memories: bytes) -> None:
        memories, ranges = np.frombuffer(packed_memories, np.uint64).reshape(-1, 3), self._ranges
        memories.take(self._slots, axis=0, out=ranges)
        ranges[:, 1] += self._offsets
        np.copyto(ranges[:, 2], self._sizes, where=self._is_part)
        lib.vkUpdateDescriptorSets(self._device, len(self._writes), self._writes, 0, ffi.NULL)
