"""Names the ways in which a device is known to give wrong results."""

import re

_LAVAPIPE = 13  # VK_DRIVER_ID_MESA_LLVMPIPE.
# Each fault of release 22.3, with the first release that was seen to be free of it.
_LAVAPIPE_FAULTS = [
    ((25, 0), "it ends every loop after 65,535 trips, so a long sum comes out short"),
    ((25, 0), "it folds x * 0 to 0, even where x is NaN, infinite or negative"),
    ((26, 1), "it folds x + 0 to x, even where x is -0"),
]
_WIDE_LAVAPIPE_FAULT = (
    "with 16 lanes it rounds ties away from zero, unless the processor has AVX-512 "
    "(unset LP_NATIVE_VECTOR_WIDTH)"
)
_CL_FP_INF_NAN = 1 << 1
_CL_FP_ROUND_TO_NEAREST = 1 << 2
_CL_DEVICE_ATOMIC_SCOPE_DEVICE = 1 << 5


def vulkan_faults(driver_id: int, driver_info: str, subgroup_size: int) -> tuple[str, ...]:
    # Old releases of lavapipe state their version only in this text.
    release = re.match(r"Mesa (\d+)\.(\d+)", driver_info)
    if driver_id != _LAVAPIPE or not release:
        return ()
    faults = tuple(
        f"{fault} (Mesa {major}.{minor} does not)"
        for (major, minor), fault in _LAVAPIPE_FAULTS
        if (int(release[1]), int(release[2])) < (major, minor)
    )
    return (*faults, _WIDE_LAVAPIPE_FAULT) if subgroup_size > 8 else faults


def vulkan_unusable(driver_id: int, subgroup_size: int) -> set[str]:
    """The capabilities that a driver offers, but on which it aborts the process."""
    if driver_id != _LAVAPIPE or subgroup_size <= 8:
        return set()
    return {"Int64", "Int64Atomics", "Float64", "AtomicFloat64AddEXT", "CooperativeMatrixKHR"}


def opencl_faults(single_fp_config: int, atomic_capabilities: int | None) -> tuple[str, ...]:
    """What every OpenCL binary counts on, but the embedded profile or OpenCL 3.0 may leave out."""
    faults = []
    if not single_fp_config & _CL_FP_ROUND_TO_NEAREST:
        faults.append("its f32 arithmetic rounds toward zero, not to nearest")
    if not single_fp_config & _CL_FP_INF_NAN:
        faults.append("its f32 arithmetic has no infinity or NaN")
    if atomic_capabilities is not None and not atomic_capabilities & _CL_DEVICE_ATOMIC_SCOPE_DEVICE:
        faults.append(
            "its atomics hold only within a workgroup, so atomic ops and stores of less than a "
            "byte may be lost"
        )
    return tuple(faults)
