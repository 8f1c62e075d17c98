"""What a device offers: as a target for the compiler, and checked against a program."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import DeviceError, UnfitDeviceError
from .._format.description import EntryPoint
from .._program import Program
from .faults import Fault

_CAPABILITY_NAMES = {
    0: "Matrix",
    1: "Shader",
    4: "Addresses",
    5: "Linkage",
    6: "Kernel",
    7: "Vector16",
    8: "Float16Buffer",
    9: "Float16",
    10: "Float64",
    11: "Int64",
    12: "Int64Atomics",
    18: "Groups",
    22: "Int16",
    38: "GenericPointer",
    39: "Int8",
    61: "GroupNonUniform",
    62: "GroupNonUniformVote",
    63: "GroupNonUniformArithmetic",
    64: "GroupNonUniformBallot",
    65: "GroupNonUniformShuffle",
    66: "GroupNonUniformShuffleRelative",
    67: "GroupNonUniformClustered",
    68: "GroupNonUniformQuad",
    4433: "StorageBuffer16BitAccess",
    4441: "VariablePointersStorageBuffer",
    4442: "VariablePointers",
    4448: "StorageBuffer8BitAccess",
    4464: "DenormPreserve",
    4465: "DenormFlushToZero",
    4466: "SignedZeroInfNanPreserve",
    4467: "RoundingModeRTE",
    4468: "RoundingModeRTZ",
    5116: "BFloat16TypeKHR",
    5117: "BFloat16DotProductKHR",
    5118: "BFloat16CooperativeMatrixKHR",
    5345: "VulkanMemoryModel",
    5346: "VulkanMemoryModelDeviceScope",
    6016: "DotProductInputAll",
    6017: "DotProductInput4x8Bit",
    6018: "DotProductInput4x8BitPacked",
    6019: "DotProduct",
    6022: "CooperativeMatrixKHR",
    6026: "GroupNonUniformRotateKHR",
    6029: "FloatControls2",
    6033: "AtomicFloat32AddEXT",
    6034: "AtomicFloat64AddEXT",
}
SUBGROUP_CAPABILITIES = {
    number for number, name in _CAPABILITY_NAMES.items() if "Group" in name or "Cooperative" in name
}
_EXTENSIONS = {
    "Shader": "SPV_KHR_storage_buffer_storage_class",
    "StorageBuffer16BitAccess": "SPV_KHR_16bit_storage",
    "StorageBuffer8BitAccess": "SPV_KHR_8bit_storage",
    "VariablePointersStorageBuffer": "SPV_KHR_variable_pointers",
    "DenormPreserve": "SPV_KHR_float_controls",
    "DenormPreserveF32": "SPV_KHR_float_controls",
    "DenormFlushToZero": "SPV_KHR_float_controls",
    "SignedZeroInfNanPreserve": "SPV_KHR_float_controls",
    "RoundingModeRTE": "SPV_KHR_float_controls",
    "RoundingModeRTZ": "SPV_KHR_float_controls",
    "FloatControls2": "SPV_KHR_float_controls2",
    "BFloat16TypeKHR": "SPV_KHR_bfloat16",
    "VulkanMemoryModel": "SPV_KHR_vulkan_memory_model",
    "DotProduct": "SPV_KHR_integer_dot_product",
    "CooperativeMatrixKHR": "SPV_KHR_cooperative_matrix",
    "GroupNonUniformRotateKHR": "SPV_KHR_subgroup_rotate",
    "AtomicFloat32AddEXT": "SPV_EXT_shader_atomic_float_add",
    "AtomicFloat64AddEXT": "SPV_EXT_shader_atomic_float_add",
}
# A capability implies these, so a target that lists it would claim them too.
_PREREQUISITES = {
    "Int64Atomics": {"Int64"},
    "DotProductInput4x8Bit": {"Int8"},
    "BFloat16DotProductKHR": {"BFloat16TypeKHR"},
    "BFloat16CooperativeMatrixKHR": {"BFloat16TypeKHR", "CooperativeMatrixKHR"},
}
# What a target lists among its capabilities, though SPIR-V has none for it.
_FACTS = ("DenormPreserveF32", "BasicOpsKeepSubnormals")
_API_NAMES = {"vulkan": "Vulkan", "opencl": "OpenCL"}


def _extensions(capabilities: set[str]) -> set[str]:
    return {_EXTENSIONS[name] for name in capabilities if name in _EXTENSIONS}


class MatrixProduct(NamedTuple):
    """A multiply-add of matrices that a subgroup can do in one instruction."""

    sizes: tuple[int, int, int]  # M, N and K.
    types: tuple[str, ...]  # Of A, B, C and the result.
    saturates: bool

    def spell(self) -> str:
        return (
            "#spirv.coop_matrix_props_khr<m_size = {}, n_size = {}, k_size = {}, a_type = {}, "
            "b_type = {}, c_type = {}, result_type = {}, acc_sat = {}, scope = <Subgroup>>"
        ).format(*self.sizes, *self.types, str(self.saturates).lower())


@dataclass(frozen=True)
class Features:
    api: str
    name: str
    spirv_version: tuple[int, int]
    capabilities: set[str]  # Without those of the float modes.
    float_modes: set[tuple[str, int]]  # An execution mode and a width that it can be set for.
    subgroup_size: int | None  # None where it depends on the kernel.
    max_workgroup_size: tuple[int, ...]
    max_workgroup_invocations: int
    max_workgroup_memory: int
    max_grid: tuple[int, ...]
    max_buffers: int
    max_buffer_bytes: int
    offset_alignment: int
    faults: tuple[Fault, ...]
    subgroup_size_range: tuple[int, int] | None = None
    matrix_products: tuple[MatrixProduct, ...] = ()
    reports_subnormals: bool = False  # That f32 keeps them with no mode, as only OpenCL can say.
    max_binding_bytes: int | None = None  # A larger buffer is reached by its address.

    def target_capabilities(self) -> set[str]:
        """Return what the compiler may use, by the device's own report."""
        # A target names a float mode without a width, so it must hold wherever the compiler asks.
        wide = [32, 64] if "Float64" in self.capabilities else [32]
        asked = {"SignedZeroInfNanPreserve": wide, "RoundingModeRTE": wide, "DenormPreserve": [16]}
        capabilities = self.capabilities | {
            mode
            for mode, widths in asked.items()
            if all((mode, width) in self.float_modes for width in widths)
        }
        # The compiler can do without Float16, so it is Float16 that gives way.
        if any(
            mode in capabilities and (mode, 16) not in self.float_modes
            for mode in ("SignedZeroInfNanPreserve", "RoundingModeRTE")
        ):
            capabilities -= {"Float16"}
        if self.reports_subnormals:
            capabilities.add("DenormPreserve")
        if ("DenormPreserve", 32) in self.float_modes:
            capabilities.add("DenormPreserveF32")
        return capabilities - {
            name for name, needs in _PREREQUISITES.items() if needs - capabilities
        }

    def target(self, keeps_subnormals: Callable[[], bool] = lambda: False) -> str:
        """Spell a `#spirv.target_env`. `keeps_subnormals` is asked if the report does not say."""
        capabilities = self.target_capabilities()
        if self.api == "vulkan" and "DenormPreserveF32" not in capabilities and keeps_subnormals():
            capabilities.add("BasicOpsKeepSubnormals")
        known = (*_CAPABILITY_NAMES.values(), *_FACTS)
        names = ", ".join(name for name in known if name in capabilities)
        extensions = ", ".join(sorted(_extensions(capabilities)))
        limits = [
            f"max_compute_shared_memory_size = {self.max_workgroup_memory}",
            f"max_compute_workgroup_invocations = {self.max_workgroup_invocations}",
            f"max_compute_workgroup_size = {list(self.max_workgroup_size)}",
        ]
        if self.subgroup_size:
            limits.append(f"subgroup_size = {self.subgroup_size}")
        if self.subgroup_size_range:
            least, most = self.subgroup_size_range
            limits += [f"min_subgroup_size = {least}", f"max_subgroup_size = {most}"]
        if self.matrix_products:
            products = ", ".join(product.spell() for product in self.matrix_products)
            limits.append(f"cooperative_matrix_properties_khr = [{products}]")
        major, minor = self.spirv_version
        return (
            f"#spirv.target_env<#spirv.vce<v{major}.{minor}, [{names}], [{extensions}]>, "
            f"api={_API_NAMES[self.api]}, #spirv.resource_limits<{', '.join(limits)}>>"
        )

    def check(self, program: Program, keeps_subnormals: Callable[[], bool]) -> None:
        """Raise, naming all that is lacking, unless the device can run the program."""
        if program.api != self.api:
            raise DeviceError(
                f"the program is compiled for {program.api}, but {self.name} is open through "
                f"{self.api}; compile with target=device.target"
            )
        lacking = list(dict.fromkeys(self._lacking(program)))
        for need in program._description.needs:
            if need != "f32_subnormals":
                lacking.append(
                    f"{need!r}, which this runtime does not know (upgrade mlir-spirv-ext)"
                )
            elif not keeps_subnormals():
                lacking.append("f32 arithmetic that keeps subnormals (compile for device.target)")
        self.refuse_if_lacking(lacking)

    def refuse_if_lacking(self, lacking: Sequence[str]) -> None:
        if lacking:
            raise UnfitDeviceError(
                f"{self.name} lacks what the program needs: {'; '.join(lacking)}"
            )

    def _lacking_for_matrices(self, entry: EntryPoint, name: str) -> Iterator[str]:
        if entry.subgroup_size not in (None, self.subgroup_size):
            yield f"subgroups of {entry.subgroup_size} for {name!r} (it has {self.subgroup_size})"
        offered = {
            (*each.sizes, *each.types[:3])
            for each in self.matrix_products
            if each.types[2] == each.types[3] and not each.saturates
        }
        for product in entry.matrix_products:
            if product not in offered:
                yield f"matrix units for {product} in {name!r}"

    def _lacking(self, program: Program) -> Iterator[str]:
        needs = program._preamble
        if needs.version > self.spirv_version:
            yield "SPIR-V {}.{} (it has {}.{})".format(*needs.version, *self.spirv_version)
        offered = self.capabilities | {mode for mode, _ in self.float_modes}
        for number in sorted(needs.capabilities):
            if _CAPABILITY_NAMES.get(number) not in offered:
                yield f"capability {_CAPABILITY_NAMES.get(number, number)}"
        for extension in sorted(needs.extensions - _extensions(offered)):
            yield f"extension {extension}"
        for mode, width in sorted(needs.float_modes - self.float_modes):
            yield f"{mode} for f{width}"

        for name, kernel in program._description.kernels.items():
            if kernel.max_bindings > self.max_buffers:
                yield f"{kernel.max_bindings} buffers for {name!r} (it has {self.max_buffers})"
            lanes = max((entry.least_subgroup_size for entry in kernel.entry_points), default=1)
            if self.subgroup_size and lanes > self.subgroup_size:
                yield f"subgroups of {lanes} lanes for {name!r} (it has {self.subgroup_size})"
            for entry in kernel.entry_points:
                yield from self._lacking_for_matrices(entry, name)
            for _, size, memory, *_ in kernel.entry_points:
                if math.prod(size) > self.max_workgroup_invocations or any(
                    wanted > limit
                    for wanted, limit in zip(size, self.max_workgroup_size, strict=True)
                ):
                    yield (
                        f"workgroups of {size} for {name!r} (it has {self.max_workgroup_size}, "
                        f"and {self.max_workgroup_invocations} threads in all)"
                    )
                if memory > self.max_workgroup_memory:
                    yield (
                        f"{memory} bytes of workgroup memory for {name!r} "
                        f"(it has {self.max_workgroup_memory})"
                    )
