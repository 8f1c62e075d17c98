"""The ways in which a device is known to give wrong results, and that the compiler cannot avoid."""

import re
from collections.abc import Callable
from typing import NamedTuple

from .._format.binary import uses_atomics, uses_round_even
from .probes import ROUNDS_TIES_TO_EVEN, Probe


class Fault(NamedTuple):
    description: str
    remedy: str
    touches: Callable[[bytes], bool] | None = None  # Which binaries it can touch; None for any.
    probe: Probe | None = None  # A device that passes it is free of the fault.

    def __str__(self) -> str:
        return f"{self.description} ({self.remedy})"


_LAVAPIPE = 13  # VK_DRIVER_ID_MESA_LLVMPIPE.
_OLD_LAVAPIPE = Fault(
    "it ends every loop after 65,535 trips, and folds x * 0 to 0 even where x is NaN",
    "install Mesa 25.0 or later",
)
# It depends on the processor, and on the variables that hide the processor's features.
_WIDE_LAVAPIPE = Fault(
    "with 16 lanes and no AVX-512, its RoundEven rounds ties away from zero",
    "unset LP_NATIVE_VECTOR_WIDTH",
    uses_round_even,
    ROUNDS_TIES_TO_EVEN,
)
_FULL_PROFILE = "install a driver with OpenCL's full profile, or use Vulkan"
_CL_FP_INF_NAN = 1 << 1
_CL_FP_ROUND_TO_NEAREST = 1 << 2
_CL_DEVICE_ATOMIC_SCOPE_DEVICE = 1 << 5


def vulkan_faults(driver_id: int, driver_info: str, subgroup_size: int) -> tuple[Fault, ...]:
    if driver_id != _LAVAPIPE:
        return ()
    # Old releases of lavapipe state their version only in this text.
    release = re.match(r"Mesa (\d+)\.", driver_info)
    faults = (_OLD_LAVAPIPE,) if release and int(release[1]) < 25 else ()
    return (*faults, _WIDE_LAVAPIPE) if subgroup_size > 8 else faults


def vulkan_unusable(driver_id: int, subgroup_size: int) -> set[str]:
    """The capabilities that a driver offers, but on which it aborts the process."""
    if driver_id != _LAVAPIPE or subgroup_size <= 8:
        return set()
    return {"Int64", "Int64Atomics", "Float64", "AtomicFloat64AddEXT", "CooperativeMatrixKHR"}


def opencl_faults(single_fp_config: int, atomic_capabilities: int | None) -> tuple[Fault, ...]:
    """What OpenCL binaries count on, but the embedded profile or OpenCL 3.0 may leave out."""
    faults = []
    if not single_fp_config & _CL_FP_ROUND_TO_NEAREST:
        faults.append(Fault("its f32 arithmetic rounds toward zero", _FULL_PROFILE))
    if not single_fp_config & _CL_FP_INF_NAN:
        faults.append(Fault("its f32 arithmetic has no infinity or NaN", _FULL_PROFILE))
    if atomic_capabilities is not None and not atomic_capabilities & _CL_DEVICE_ATOMIC_SCOPE_DEVICE:
        remedy = "install a driver with atomics of device scope, or use Vulkan"
        faults.append(Fault("its atomics hold only within a workgroup", remedy, uses_atomics))
    return tuple(faults)
