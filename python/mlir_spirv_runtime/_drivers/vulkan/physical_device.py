"""Finds what a Vulkan device offers, and opens it with those features enabled."""

import math
from typing import Any, NamedTuple

from ..._format.binary import FLOAT_MODES
from ..faults import vulkan_faults, vulkan_unusable
from ..features import Features, MatrixProduct
from .api import create, enumerate_all, extension_names, ffi, lib, structure, vk
from .feature_groups import (
    BASE_FEATURES,
    FEATURE_GROUPS,
    SUBGROUP_OPERATIONS,
    feature_structure,
)

API_VERSION = (1, 4)  # The newest that the tables of features know.
MAX_BUFFERS = 8192
DEVICE_MEMORY = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAX_ADDRESSED_BYTES = 16 << 30  # Kernels number the words of an array in 32 bits.
_PLAIN_MEMORY = 0xF  # Local, visible, coherent and cached. Any other property has a special use.
_REQUIRE_FULL_SUBGROUPS = 2  # A flag of a shader stage. The `vulkan` package has None for it.
_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6), (1, 4): (1, 6)}
# MLIR's name for each VkComponentTypeKHR.
_COMPONENT_TYPES = {
    **dict(enumerate(["f16", "f32", "f64", "i8", "i16", "i32", "i64"])),
    **dict(enumerate(["ui8", "ui16", "ui32", "ui64"], start=7)),
    1000141000: "bf16",
}


class MemoryType(NamedTuple):
    number: int
    properties: int
    heap_size: int


class PhysicalDevice:
    def __init__(self, instance: Any, handle: Any) -> None:
        self._instance = instance
        self.handle = handle
        self.properties = ffi.new("VkPhysicalDeviceProperties*")
        lib.vkGetPhysicalDeviceProperties(handle, self.properties)
        self.name: str = ffi.string(self.properties.deviceName).decode(errors="replace")
        version = self.properties.apiVersion
        self.version = min((version >> 22 & 0x7F, version >> 12 & 0x3FF), API_VERSION)
        # All that compiled code depends on.
        self.identity = (
            self.name,
            self.properties.vendorID,
            self.properties.deviceID,
            self.properties.driverVersion,
            bytes(self.properties.pipelineCacheUUID),
        )
        families = enumerate_all(
            "VkQueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, handle
        )
        # The number of each queue family that computes, and the bits of its timestamps. One without
        # graphics comes first: a long job there holds up no display, and is given more time.
        ranked = sorted(
            (not each.timestampValidBits, each.queueFlags & vk.VK_QUEUE_GRAPHICS_BIT, number)
            for number, each in enumerate(families)
            if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        )
        self.compute_queues = [
            (number, families[number].timestampValidBits) for *_, number in ranked
        ]
        self.is_discrete = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        # What an array's memory must be. Across a bus, the host's would be tens of times as slow.
        self.array_memory = DEVICE_MEMORY if self.is_discrete else 0
        self._enabled: set[str] = set()  # The optional features, once it is open.

    def open(self, queue_family: int) -> tuple[Any, Features]:
        """Create a logical device with every feature that a kernel can use, and no other."""
        offered = extension_names(lib.vkEnumerateDeviceExtensionProperties, self.handle)
        extensions = offered & {"VK_KHR_portability_subset"}  # Required wherever it is offered.

        def enable(core_version: tuple[int, int] | None, extension: str | None) -> bool:
            if core_version and self.version >= core_version:
                return True
            extensions.update(offered & {extension})
            return extension in extensions

        base = structure("VkPhysicalDeviceFeatures2")
        lib.vkGetPhysicalDeviceFeatures2(self.handle, base)
        granted = [field for field in BASE_FEATURES if getattr(base.features, field)]
        capabilities = {"Matrix", "Shader", *(BASE_FEATURES[field] for field in granted)}
        # robustBufferAccess stays off with the rest: it slows every load and store on a GPU.
        chain = [structure("VkPhysicalDeviceFeatures2", features=dict.fromkeys(granted, 1))]
        for group in FEATURE_GROUPS:
            if enable(group.core_version, group.extension):
                base.pNext = supported = feature_structure(group.structure)
                lib.vkGetPhysicalDeviceFeatures2(self.handle, base)
                chain[-1].pNext = enabled = feature_structure(group.structure)
                chain.append(enabled)
                for fields, gained in group.grants.items():
                    if all(getattr(supported, field) for field in fields.split()):
                        capabilities.update(gained.split())
                        for field in fields.split():
                            setattr(enabled, field, 1)
                            self._enabled.add(field)
        has_float_modes = enable((1, 2), "VK_KHR_shader_float_controls")
        is_named = enable((1, 2), "VK_KHR_driver_properties")
        features = self._features(
            capabilities,
            self._float_modes() if has_float_modes else set(),
            *(self._driver() if is_named else (0, "")),
        )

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

    @property
    def updates_after_bind(self) -> bool:
        """Whether recorded commands can be given other buffers."""
        return "descriptorBindingStorageBufferUpdateAfterBind" in self._enabled

    def memory_types(self, required: int) -> list[MemoryType]:
        """List those with some properties, in Vulkan's order, which has the best first."""
        memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(self.handle, memory)
        return [
            MemoryType(number, each.propertyFlags, memory.memoryHeaps[each.heapIndex].size)
            for number, each in enumerate(memory.memoryTypes[0 : memory.memoryTypeCount])
            if each.propertyFlags & (required | ~_PLAIN_MEMORY) == required
        ]

    def subgroup_request(self, workgroup_size: tuple[int, ...]) -> tuple[int, int | None]:
        """Return a pipeline's flags and required size, for full subgroups of the reported size.

        Unasked, a driver may run narrower ones. Vulkan lets only some workgroups ask.
        """
        size = self._query("Subgroup").subgroupSize
        flags = 0
        if "computeFullSubgroups" in self._enabled and workgroup_size[0] % size == 0:
            flags = _REQUIRE_FULL_SUBGROUPS
        if "subgroupSizeControl" in self._enabled:
            control = self._query("SubgroupSizeControl")
            if (
                control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
                and math.prod(workgroup_size) <= size * control.maxComputeWorkgroupSubgroups
            ):
                return flags, size
        return flags, None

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
            for mode in FLOAT_MODES.values()
            for width in (independent_widths if mode.startswith("Denorm") else [16, 32, 64])
            if getattr(controls, f"shader{mode}Float{width}")
        }

    def _driver(self) -> tuple[int, str]:
        driver = self._query("Driver")
        return driver.driverID, ffi.string(driver.driverInfo).decode("latin-1")

    def _subgroup_size_range(self) -> tuple[int, int] | None:
        if "subgroupSizeControl" not in self._enabled:
            return None
        control = self._query("SubgroupSizeControl")
        return control.minSubgroupSize, control.maxSubgroupSize

    def _matrix_products(self) -> tuple[MatrixProduct, ...]:
        if "cooperativeMatrix" not in self._enabled:
            return ()
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        function = ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self._instance, name.encode()))
        products = []
        for each in enumerate_all("VkCooperativeMatrixPropertiesKHR", function, self.handle):
            codes = each.AType, each.BType, each.CType, each.ResultType
            if each.scope == vk.VK_SCOPE_SUBGROUP_KHR and set(codes) <= _COMPONENT_TYPES.keys():
                sizes = each.MSize, each.NSize, each.KSize
                types = tuple(_COMPONENT_TYPES[code] for code in codes)
                products.append(MatrixProduct(sizes, types, bool(each.saturatingAccumulation)))
        return tuple(products)

    def _max_buffer_bytes(self, *, has_addresses: bool) -> int:
        limits: list[int] = [
            _MAX_ADDRESSED_BYTES if has_addresses else self.properties.limits.maxStorageBufferRange,
            self._query("Maintenance3").maxMemoryAllocationSize,
            max((each.heap_size for each in self.memory_types(self.array_memory)), default=0),
        ]
        if self.version >= (1, 3):
            limits.append(self._query("Maintenance4").maxBufferSize)
        return min(limits)

    def _features(
        self, capabilities: set[str], float_modes: set[tuple[str, int]], driver: int, release: str
    ) -> Features:
        limits = self.properties.limits
        subgroups = self._query("Subgroup")
        operations = subgroups.supportedOperations
        unusable = vulkan_unusable(driver, subgroups.subgroupSize)
        # An address is a 64-bit value, on which some drivers abort.
        has_addresses = "bufferDeviceAddress" in self._enabled and "Int64" not in unusable
        return Features(
            api="vulkan",
            name=self.name,
            spirv_version=_SPIRV_VERSIONS[self.version],
            capabilities=(capabilities - unusable)
            | {name for bit, name in SUBGROUP_OPERATIONS.items() if operations & bit},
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
            max_buffer_bytes=self._max_buffer_bytes(has_addresses=has_addresses),
            max_binding_bytes=limits.maxStorageBufferRange,
            offset_alignment=limits.minStorageBufferOffsetAlignment,
            faults=vulkan_faults(driver, release, subgroups.subgroupSize),
            subgroup_size_range=self._subgroup_size_range(),
            matrix_products=() if "CooperativeMatrixKHR" in unusable else self._matrix_products(),
        )
