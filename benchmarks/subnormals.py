"""What it costs to keep the subnormals of f32, in a kernel that is bound by arithmetic."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import mlir_spirv_ext
from examples.catalog import source
from mlir_spirv_runtime import Device

from .programs import FLAG_SETS
from .report import Settings, Table
from .timing import Case, launcher
from .workloads import polynomial

_CHECKED = 256


def _cases(device: Device, target: str, count: int) -> list[Case]:
    host = np.random.default_rng(0).uniform(-0.5, 0.5, count).astype(np.float32)
    arguments = device.to_device(host), np.float32(0.25), np.float32(0.125)
    expected = polynomial(host[-_CHECKED:], *arguments[1:])

    def case(name: str, flags: str, **options: Any) -> Case:
        text = source("polynomial", flags=f"#arith.fastmath<{flags}>")
        kernel = device.load(mlir_spirv_ext.compile(text, target, **options))["iterate"]
        out = kernel(*arguments)
        error = float(np.abs(out.numpy()[-_CHECKED:] / expected - 1).max())
        is_right = error <= (1e-6 if flags in ("contract", "fast") else 0)
        return Case(name, 0, launcher(kernel, *arguments, out=out), error=error, is_right=is_right)

    flagged = [case(flags, flags) for flags in FLAG_SETS if flags != "none"]
    return [
        case('denormals="flush"', "none", denormals="flush"),
        case("no options", "none"),
        *flagged,
    ]


def tables(device: Device, settings: Settings, shrink: int) -> Iterator[Table]:
    for name, target in ("device.target", device.target), ("vulkan1.2", "vulkan1.2"):
        if settings.chooses(name):
            yield f"Polynomial, {name}", partial(_cases, device, target, (1 << 22) // shrink)
