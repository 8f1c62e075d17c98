"""Has a Vulkan driver compile a binary's entry points."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from ..._format.addresses import with_addresses
from ..._format.binary import Preamble, read_preamble, writable_bindings
from ..._format.description import EntryPoint
from ..._format.disk_cache import DiskCache
from ..._format.entry_point_extractor import EntryPointExtractor
from ..._format.parameter_buffer import with_parameters_in_buffer
from ..commands import Resource
from ..features import SUBGROUP_CAPABILITIES
from .api import check, create_for, destroy, ffi, lib, structure, vk
from .descriptors import SetLayout
from .physical_device import PhysicalDevice

_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_EMPTY_CACHE_BYTES = 32  # The header, which is all that lavapipe gives.
_disk_cache = DiskCache("vulkan")


class _Module(NamedTuple):
    spirv: bytes
    preamble: Preamble
    extractor: EntryPointExtractor | None  # If there are several entry points.


class _Pipeline(NamedTuple):
    set_layout: SetLayout
    layout: Any
    compiled: Any
    writable_bindings: frozenset[int]


def create_module(spirv: bytes) -> Resource:
    preamble = read_preamble(spirv)[0]
    extractor = EntryPointExtractor(spirv) if len(preamble.entry_points) > 1 else None
    return Resource(_Module(spirv, preamble, extractor), lambda: None)


def create_pipeline(
    physical: PhysicalDevice,
    device: Any,
    set_layout: SetLayout,
    module: Resource,
    entry_point: EntryPoint,
) -> Resource:
    spirv, preamble, extractor = module.handle
    if extractor:
        spirv = extractor.extract(preamble.entry_points[entry_point.name].function)
    if entry_point.has_moved_parameters:
        spirv = with_parameters_in_buffer(spirv, binding=entry_point.bindings - 1)
    if entry_point.addressed_bindings:
        spirv = with_addresses(spirv, entry_point.addressed_bindings)
    subgroups: tuple[int, int | None] = 0, None
    if preamble.capabilities & SUBGROUP_CAPABILITIES:  # For the others, the driver knows best.
        subgroups = physical.subgroup_request(entry_point.workgroup_size)

    # Each pipeline has a cache of its own, so that processes never need to merge theirs.
    key = (*physical.identity, spirv, *entry_point, *subgroups)
    kept = _disk_cache.load(key) or b""

    with ExitStack() as cleanup, ExitStack() as scaffolding:
        initial = ffi.from_buffer(kept)
        cache = create_for(
            scaffolding, "PipelineCache", device, initialDataSize=len(kept), pInitialData=initial
        )
        push_bytes = 4 * entry_point.direct_parameters
        layout = create_for(
            cleanup,
            "PipelineLayout",
            device,
            setLayoutCount=1,
            pSetLayouts=ffi.new("VkDescriptorSetLayout*", set_layout.handle),
            pushConstantRangeCount=int(push_bytes > 0),
            pPushConstantRanges=ffi.new("VkPushConstantRange*", [_STAGE, 0, push_bytes]),
        )
        code = ffi.from_buffer("uint32_t[]", spirv)
        shader = create_for(scaffolding, "ShaderModule", device, codeSize=len(spirv), pCode=code)
        name = ffi.new("char[]", entry_point.name.encode())
        stage = structure(
            "VkPipelineShaderStageCreateInfo", stage=_STAGE, module=shader, pName=name
        )
        required = structure("VkPipelineShaderStageRequiredSubgroupSizeCreateInfo")
        stage.flags, size = subgroups
        if size:
            stage.pNext, required.requiredSubgroupSize = required, size
        info = structure("VkComputePipelineCreateInfo", stage=stage[0], layout=layout)
        handle = ffi.new("VkPipeline*")
        cleanup.callback(lambda: destroy("Pipeline", device, handle[0]))
        result = lib.vkCreateComputePipelines(device, cache, 1, info, ffi.NULL, handle)
        check(result, f"compile {entry_point.name!r}")
        content = _cache_content(device, cache)
        if len(content) > _EMPTY_CACHE_BYTES and content != kept:
            _disk_cache.store(key, content)
        pipeline = _Pipeline(set_layout, layout, handle[0], writable_bindings(spirv))
        return Resource(pipeline, cleanup.pop_all().close)


def _cache_content(device: Any, cache: Any) -> bytes:
    size = ffi.new("size_t*")
    lib.vkGetPipelineCacheData(device, cache, size, ffi.NULL)
    content = ffi.new("char[]", size[0])
    has_failed = lib.vkGetPipelineCacheData(device, cache, size, content)
    return b"" if has_failed else bytes(ffi.buffer(content, size[0]))
