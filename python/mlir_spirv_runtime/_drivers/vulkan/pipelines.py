"""Has a Vulkan driver compile a binary's entry points."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from ..._format.binary import Preamble, read_preamble
from ..._format.description import EntryPoint
from ..._format.entry_point_extractor import EntryPointExtractor
from ..commands import Resource
from ..features import SUBGROUP_CAPABILITIES
from .api import check, create, create_for, destroy, ffi, lib, structure, vk
from .physical_device import PhysicalDevice

_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT


class _Module(NamedTuple):
    preamble: Preamble
    extractor: EntryPointExtractor | None  # If there are several entry points.
    shader: Any  # Otherwise.


class _Pipeline(NamedTuple):
    set_layout: Any
    layout: Any
    compiled: Any


def _create_shader(device: Any, spirv: bytes) -> Any:
    code = ffi.from_buffer("uint32_t[]", spirv)
    return create("ShaderModule", device, codeSize=len(spirv), pCode=code)


def create_module(device: Any, spirv: bytes) -> Resource:
    preamble, extractor = read_preamble(spirv)[0], EntryPointExtractor(spirv)
    if extractor.is_needed:
        return Resource(_Module(preamble, extractor, None), lambda: None)
    shader = _create_shader(device, spirv)
    return Resource(
        _Module(preamble, None, shader), partial(destroy, "ShaderModule", device, shader)
    )


def create_pipeline(
    physical: PhysicalDevice, device: Any, module: Resource, entry_point: EntryPoint
) -> Resource:
    preamble, extractor, shader = module.handle
    with ExitStack() as cleanup:
        if extractor:
            function = preamble.entry_points[entry_point.name].function
            shader = _create_shader(device, extractor.extract(function))
            cleanup.callback(destroy, "ShaderModule", device, shader)
        uses_subgroups = bool(preamble.capabilities & SUBGROUP_CAPABILITIES)
        return _compile(physical, device, shader, entry_point, uses_subgroups)


def _compile(
    physical: PhysicalDevice,
    device: Any,
    shader: Any,
    entry_point: EntryPoint,
    uses_subgroups: bool,
) -> Resource:
    name = ffi.new("char[]", entry_point.name.encode())
    stage = structure("VkPipelineShaderStageCreateInfo", stage=_STAGE, module=shader, pName=name)
    required = structure("VkPipelineShaderStageRequiredSubgroupSizeCreateInfo")
    if uses_subgroups:  # For the others, the driver knows the best size.
        stage.flags, size = physical.subgroup_request(entry_point.workgroup_size)
        if size:
            stage.pNext, required.requiredSubgroupSize = required, size

    storage = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    bindings = [(slot, storage, 1, _STAGE) for slot in range(entry_point.bindings)]
    push_bytes = 4 * entry_point.direct_parameters
    with ExitStack() as cleanup:
        set_layout = create_for(
            cleanup,
            "DescriptorSetLayout",
            device,
            bindingCount=len(bindings),
            pBindings=ffi.new("VkDescriptorSetLayoutBinding[]", bindings),
        )
        layout = create_for(
            cleanup,
            "PipelineLayout",
            device,
            setLayoutCount=1,
            pSetLayouts=ffi.new("VkDescriptorSetLayout*", set_layout),
            pushConstantRangeCount=int(push_bytes > 0),
            pPushConstantRanges=ffi.new("VkPushConstantRange*", [_STAGE, 0, push_bytes]),
        )
        info = structure("VkComputePipelineCreateInfo", stage=stage[0], layout=layout)
        handle = ffi.new("VkPipeline*")
        result = lib.vkCreateComputePipelines(device, ffi.NULL, 1, info, ffi.NULL, handle)
        check(result, f"compile {entry_point.name!r}")
        cleanup.callback(destroy, "Pipeline", device, handle[0])
        return Resource(_Pipeline(set_layout, layout, handle[0]), cleanup.pop_all().close)
