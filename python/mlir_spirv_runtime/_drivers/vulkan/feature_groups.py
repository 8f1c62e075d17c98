"""Vulkan's optional features, and the SPIR-V capabilities that each grants."""

from typing import Any, NamedTuple

import cffi  # type: ignore[import-untyped, unused-ignore]

from .api import structure, vk


class FeatureGroup(NamedTuple):
    structure: str  # VkPhysicalDevice<this>.
    core_version: tuple[int, int] | None
    extension: str | None  # What offers it before that version.
    grants: dict[str, str]  # Fields to enable if the device has all of them; their capabilities.


BASE_FEATURES = {"shaderInt16": "Int16", "shaderInt64": "Int64", "shaderFloat64": "Float64"}
FEATURE_GROUPS = [
    FeatureGroup(
        "16BitStorageFeatures",
        (1, 1),
        None,
        {"storageBuffer16BitAccess": "StorageBuffer16BitAccess"},
    ),
    FeatureGroup(
        "VariablePointersFeatures",
        (1, 1),
        None,
        {
            "variablePointersStorageBuffer": "VariablePointersStorageBuffer",
            "variablePointers": "VariablePointers",
        },
    ),
    FeatureGroup(
        "8BitStorageFeatures",
        (1, 2),
        "VK_KHR_8bit_storage",
        {"storageBuffer8BitAccess": "StorageBuffer8BitAccess"},
    ),
    FeatureGroup(
        "ShaderFloat16Int8Features",
        (1, 2),
        "VK_KHR_shader_float16_int8",
        {"shaderFloat16": "Float16", "shaderInt8": "Int8"},
    ),
    FeatureGroup(
        "ShaderAtomicInt64Features",
        (1, 2),
        "VK_KHR_shader_atomic_int64",
        {"shaderBufferInt64Atomics shaderSharedInt64Atomics": "Int64Atomics"},
    ),
    FeatureGroup("BufferDeviceAddressFeatures", (1, 2), None, {"bufferDeviceAddress": ""}),
    FeatureGroup(
        "DescriptorIndexingFeatures",
        (1, 2),
        "VK_EXT_descriptor_indexing",
        {"descriptorBindingStorageBufferUpdateAfterBind": ""},
    ),
    FeatureGroup(
        "ShaderSubgroupExtendedTypesFeatures",
        (1, 2),
        "VK_KHR_shader_subgroup_extended_types",
        {"shaderSubgroupExtendedTypes": ""},
    ),
    # The first without the second would forbid the atomics of every kernel.
    FeatureGroup(
        "VulkanMemoryModelFeatures",
        (1, 2),
        "VK_KHR_vulkan_memory_model",
        {
            "vulkanMemoryModel vulkanMemoryModelDeviceScope": (
                "VulkanMemoryModel VulkanMemoryModelDeviceScope"
            )
        },
    ),
    FeatureGroup(
        "SubgroupSizeControlFeatures",
        (1, 3),
        "VK_EXT_subgroup_size_control",
        {"subgroupSizeControl": "", "computeFullSubgroups": ""},
    ),
    FeatureGroup(
        "ShaderIntegerDotProductFeatures",
        (1, 3),
        "VK_KHR_shader_integer_dot_product",
        {
            "shaderIntegerDotProduct": (
                "DotProduct DotProductInputAll DotProductInput4x8Bit DotProductInput4x8BitPacked"
            )
        },
    ),
    FeatureGroup(
        "ShaderFloatControls2Features",
        (1, 4),
        "VK_KHR_shader_float_controls2",
        {"shaderFloatControls2": "FloatControls2"},
    ),
    FeatureGroup(
        "ShaderSubgroupRotateFeatures",
        (1, 4),
        "VK_KHR_shader_subgroup_rotate",
        {"shaderSubgroupRotate shaderSubgroupRotateClustered": "GroupNonUniformRotateKHR"},
    ),
    FeatureGroup(
        "ShaderAtomicFloatFeaturesEXT",
        None,
        "VK_EXT_shader_atomic_float",
        {
            "shaderBufferFloat32AtomicAdd shaderSharedFloat32AtomicAdd": "AtomicFloat32AddEXT",
            "shaderBufferFloat64AtomicAdd shaderSharedFloat64AtomicAdd": "AtomicFloat64AddEXT",
        },
    ),
    FeatureGroup(
        "CooperativeMatrixFeaturesKHR",
        None,
        "VK_KHR_cooperative_matrix",
        {"cooperativeMatrix": "CooperativeMatrixKHR"},
    ),
    FeatureGroup(
        "ShaderBfloat16FeaturesKHR",
        None,
        "VK_KHR_shader_bfloat16",
        {
            "shaderBFloat16Type": "BFloat16TypeKHR",
            "shaderBFloat16DotProduct": "BFloat16DotProductKHR",
            "shaderBFloat16CooperativeMatrix": "BFloat16CooperativeMatrixKHR",
        },
    ),
]
SUBGROUP_OPERATIONS = {
    vk.VK_SUBGROUP_FEATURE_BASIC_BIT: "GroupNonUniform",
    vk.VK_SUBGROUP_FEATURE_VOTE_BIT: "GroupNonUniformVote",
    vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT: "GroupNonUniformArithmetic",
    vk.VK_SUBGROUP_FEATURE_BALLOT_BIT: "GroupNonUniformBallot",
    vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT: "GroupNonUniformShuffle",
    vk.VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT: "GroupNonUniformShuffleRelative",
    vk.VK_SUBGROUP_FEATURE_CLUSTERED_BIT: "GroupNonUniformClustered",
    vk.VK_SUBGROUP_FEATURE_QUAD_BIT: "GroupNonUniformQuad",
}

# The `vulkan` package predates these structures, so their groups list every field, in order.
_NEWER_TYPES = {
    "ShaderFloatControls2Features": 1000528000,
    "ShaderSubgroupRotateFeatures": 1000416000,
    "ShaderBfloat16FeaturesKHR": 1000141000,
}
_newer_ffi = cffi.FFI()
_newer_ffi.cdef(
    "".join(
        f"struct {name} {{int sType; void *pNext; int {', '.join(' '.join(grants).split())};}};"
        for name, _, _, grants in FEATURE_GROUPS
        if name in _NEWER_TYPES
    )
)


def feature_structure(name: str) -> Any:
    """Allocate a group's structure, with nothing enabled."""
    if name in _NEWER_TYPES:
        return _newer_ffi.new(f"struct {name}*", [_NEWER_TYPES[name]])
    return structure(f"VkPhysicalDevice{name}")
