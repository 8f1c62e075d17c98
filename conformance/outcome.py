"""How a kernel's results compare with the oracle's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mlir_spirv_runtime import UnfitDeviceError

from .formats import FORMATS, Array
from .oracle import Value

_EXAMPLES = 3


@dataclass
class Outcome:
    """Counts of results; the worst errors are those of ops that have a bound in ULP.

    Attributes:
        unpromised: Results that are poison, undefined or left to the device, and not checked.
        subnormal: Checked results of float arithmetic that met or gave an f32 or f64 subnormal.
        faults: A few wrong results, or what stopped the kernel from running.
        skipped: What the device lacks to hold the kernel, if anything.
    """

    checked: int = 0
    unpromised: int = 0
    subnormal: int = 0
    wrong: int = 0
    worst_ulp: float = 0
    worst_subnormal_ulp: float = 0
    faults: list[str] = field(default_factory=list)
    skipped: str = ""

    def add(self, other: "Outcome") -> None:
        self.checked += other.checked
        self.unpromised += other.unpromised
        self.subnormal += other.subnormal
        self.wrong += other.wrong
        self.worst_ulp = max(self.worst_ulp, other.worst_ulp)
        self.worst_subnormal_ulp = max(self.worst_subnormal_ulp, other.worst_subnormal_ulp)
        self.faults += other.faults
        self.skipped = self.skipped or other.skipped

    @property
    def verdict(self) -> str:
        return "FAILED" if self.faults else "skipped" if self.skipped else "passed"


def stopped(error: BaseException) -> Outcome:
    """The outcome of a kernel that did not run."""
    if isinstance(error, UnfitDeviceError):
        return Outcome(skipped=str(error))
    return Outcome(faults=[f"{type(error).__name__}: {error}"])


def judge(label: str, expected: Value, got: Array, target: str, inputs: Sequence[Array]) -> Outcome:
    """Compare one result; `inputs` only serve to describe a fault."""
    promised = expected.promised(target)
    subnormal = promised & expected.subnormal
    wrong = np.flatnonzero(expected.wrong(got, target))
    checked = int(np.count_nonzero(promised))
    outcome = Outcome(checked, len(got) - checked, int(np.count_nonzero(subnormal)), len(wrong))
    if expected.ulp:
        errors = expected.errors(got)
        if target == "vulkan1.1" and expected.from_f32:
            errors[(got == 0) & (expected.data == 0)] = 0
        outcome.worst_ulp = float(errors.max(initial=0, where=promised & ~subnormal))
        outcome.worst_subnormal_ulp = float(errors.max(initial=0, where=subnormal))
    if len(wrong):
        lines = [
            f"{label}: {len(wrong)} wrong, {np.count_nonzero(subnormal[wrong])} of them subnormal"
        ]
        right = expected.to_array()
        for i in np.unique(wrong[np.linspace(0, len(wrong) - 1, _EXAMPLES).astype(int)]):
            operands = ", ".join(_show(x, i) for x in inputs)
            lines.append(f"  {operands} gives {_show(got, i)}, not {_show(right, i)}")
        outcome.faults.append("\n".join(lines))
    return outcome


def _show(array: Array, i: int) -> str:
    element = array[i : i + 1]
    if not any(array.dtype == format.dtype for format in FORMATS.values()):
        return str(int(element[0]))
    return f"{float(element[0]):.9g} ({element.view(f'u{array.itemsize}')[0]:#x})"
