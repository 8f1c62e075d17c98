"""Finds what a Vulkan device offers, and opens it with those features enabled."""

from typing import Any, NamedTuple

import cffi  # type: ignore[import-untyped, unused-ignore]

from ._features import Features
from ._vulkan_api import create, enumerate_all, ffi, lib, structure, vk

API_VERSION = (1, 4)  # The newest that the tables below know.
MAX_BUFFERS = 8192
_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6), (1, 4): (1, 6)}


class _FeatureGroup(NamedTuple):
    structure: str  # VkPhysicalDevice<this>Features.
    core_version: tuple[int, int]
    extension: str | None  # What offers it before that version.
    capabilities: dict[str, str | None]  # Each field to enable, and the capability that it grants.


_BASE_FEATURES = {"shaderInt16": "Int16", "shaderInt64": "Int64", "shaderFloat64": "Float64"}
_FEATURE_GROUPS = [
    _FeatureGroup(
        "16BitStorage", (1, 1), None, {"storageBuffer16BitAccess": "StorageBuffer16BitAccess"}
    ),
    _FeatureGroup(
        "VariablePointers",
        (1, 1),
        None,
        {
            "variablePointersStorageBuffer": "VariablePointersStorageBuffer",
            "variablePointers": "VariablePointers",
        },
    ),
    _FeatureGroup(
        "8BitStorage",
        (1, 2),
        "VK_KHR_8bit_storage",
        {"storageBuffer8BitAccess": "StorageBuffer8BitAccess"},
    ),
    _FeatureGroup(
        "ShaderFloat16Int8",
        (1, 2),
        "VK_KHR_shader_float16_int8",
        {"shaderFloat16": "Float16", "shaderInt8": "Int8"},
    ),
    _FeatureGroup(
        "ShaderAtomicInt64",
        (1, 2),
        "VK_KHR_shader_atomic_int64",
        {"shaderBufferInt64Atomics": "Int64Atomics", "shaderSharedInt64Atomics": None},
    ),
    _FeatureGroup(
        "ShaderSubgroupExtendedTypes",
        (1, 2),
        "VK_KHR_shader_subgroup_extended_types",
        {"shaderSubgroupExtendedTypes": None},
    ),
    _FeatureGroup(
        "ShaderFloatControls2",
        (1, 4),
        "VK_KHR_shader_float_controls2",
        {"shaderFloatControls2": "FloatControls2"},
    ),
]
_SUBGROUP_OPERATIONS = {
    vk.VK_SUBGROUP_FEATURE_BASIC_BIT: "GroupNonUniform",
    vk.VK_SUBGROUP_FEATURE_VOTE_BIT: "GroupNonUniformVote",
    vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT: "GroupNonUniformArithmetic",
    vk.VK_SUBGROUP_FEATURE_BALLOT_BIT: "GroupNonUniformBallot",
    vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT: "GroupNonUniformShuffle",
    vk.VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT: "GroupNonUniformShuffleRelative",
    vk.VK_SUBGROUP_FEATURE_CLUSTERED_BIT: "GroupNonUniformClustered",
}
_FLOAT_MODES = [
    "DenormPreserve",
    "DenormFlushToZero",
    "SignedZeroInfNanPreserve",
    "RoundingModeRTE",
    "RoundingModeRTZ",
]

# The `vulkan` package predates this structure.
_newer_ffi = cffi.FFI()
_newer_ffi.cdef("struct FloatControls2 { int sType; void *pNext; uint32_t shaderFloatControls2; };")
_FLOAT_CONTROLS_2_TYPE = 1000528000


def _feature_structure(name: str) -> Any:
    if name == "ShaderFloatControls2":
        return _newer_ffi.new("struct FloatControls2*", [_FLOAT_CONTROLS_2_TYPE])
    return structure(f"VkPhysicalDevice{name}Features")


class PhysicalDevice:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.properties = ffi.new("VkPhysicalDeviceProperties*")
        lib.vkGetPhysicalDeviceProperties(handle, self.properties)
        self.name: str = ffi.string(self.properties.deviceName).decode(errors="replace")
        version = self.properties.apiVersion
        self.version = min((version >> 22 & 0x7F, version >> 12 & 0x3FF), API_VERSION)
        families = enumerate_all(
            "VkQueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, handle
        )
        # The number of each queue family that computes, and the bits of its timestamps.
        self.compute_queues: list[tuple[int, int]] = [
            (number, family.timestampValidBits)
            for number, family in enumerate(families)
            if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        ]

    def open(self, queue_family: int) -> tuple[Any, Features]:
        """Create a logical device with every feature that a kernel can use, and no other."""
        listed = enumerate_all(
            "VkExtensionProperties", lib.vkEnumerateDeviceExtensionProperties, self.handle, ffi.NULL
        )
        offered = {ffi.string(extension.extensionName).decode() for extension in listed}
        extensions = offered & {"VK_KHR_portability_subset"}  # Required wherever it is offered.

        def enable(core_version: tuple[int, int], extension: str | None) -> bool:
            if self.version < core_version and extension in offered:
                extensions.add(extension)
            return self.version >= core_version or extension in extensions

        base = structure("VkPhysicalDeviceFeatures2")
        lib.vkGetPhysicalDeviceFeatures2(self.handle, base)
        granted = [field for field in _BASE_FEATURES if getattr(base.features, field)]
        capabilities = {"Matrix", "Shader", *(_BASE_FEATURES[field] for field in granted)}
        # robustBufferAccess stays off with the rest: it slows every load and store on a GPU.
        chain = [structure("VkPhysicalDeviceFeatures2", features=dict.fromkeys(granted, 1))]
        for group in _FEATURE_GROUPS:
            if enable(group.core_version, group.extension):
                base.pNext = supported = _feature_structure(group.structure)
                lib.vkGetPhysicalDeviceFeatures2(self.handle, base)
                chain[-1].pNext = enabled = _feature_structure(group.structure)
                chain.append(enabled)
                for field, capability in group.capabilities.items():
                    setattr(enabled, field, getattr(supported, field))
                    if capability and getattr(supported, field):
                        capabilities.add(capability)
        has_float_modes = enable((1, 2), "VK_KHR_shader_float_controls")
        features = self._features(capabilities, self._float_modes() if has_float_modes else set())

        priority = ffi.new("float[]", [1.0])
        queue = structure(
            "VkDeviceQueueCreateInfo",
            queueFamilyIndex=queue_family,
            queueCount=1,
            pQueuePriorities=priority,
        )
        names = [ffi.new("char[]", name.encode()) for name in extensions]
        device = create(
            "Device",
            self.handle,
            pNext=chain[0],
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(names),
            ppEnabledExtensionNames=ffi.new("char*[]", names),
        )
        return device, features

    def _query(self, name: str) -> Any:
        properties = structure(f"VkPhysicalDevice{name}Properties")
        chain = structure("VkPhysicalDeviceProperties2", pNext=properties)
        lib.vkGetPhysicalDeviceProperties2(self.handle, chain)
        return properties

    def _float_modes(self) -> set[tuple[str, int]]:
        controls = self._query("FloatControls")
        # Kernels set a denormal mode for one width alone, which not every device allows.
        independent_widths = {
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: [16, 32, 64],
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: [32],
        }.get(controls.denormBehaviorIndependence, [])
        return {
            (mode, width)
            for mode in _FLOAT_MODES
            for width in (independent_widths if mode.startswith("Denorm") else [16, 32, 64])
            if getattr(controls, f"shader{mode}Float{width}")
        }

    def _features(self, capabilities: set[str], float_modes: set[tuple[str, int]]) -> Features:
        limits = self.properties.limits
        subgroups = self._query("Subgroup")
        operations = subgroups.supportedOperations
        return Features(
            api="vulkan",
            name=self.name,
            spirv_version=_SPIRV_VERSIONS[self.version],
            capabilities=capabilities
            | {name for bit, name in _SUBGROUP_OPERATIONS.items() if operations & bit},
            float_modes=float_modes,
            subgroup_size=subgroups.subgroupSize,
            max_workgroup_size=tuple(limits.maxComputeWorkGroupSize),
            max_workgroup_invocations=limits.maxComputeWorkGroupInvocations,
            max_workgroup_memory=limits.maxComputeSharedMemorySize,
            max_grid=tuple(limits.maxComputeWorkGroupCount),
            max_buffers=min(
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxDescriptorSetStorageBuffers,
                limits.maxPerStageResources,
                MAX_BUFFERS,
            ),
            max_buffer_bytes=min(
                limits.maxStorageBufferRange, self._query("Maintenance3").maxMemoryAllocationSize
            ),
            offset_alignment=limits.minStorageBufferOffsetAlignment,
        )
