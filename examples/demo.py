"""Compile demo.mlir, run its fp8 functions on a Vulkan device, and compare with ml_dtypes."""

import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import Device, DeviceError

FP8 = ml_dtypes.float8_e4m3fn


def count_differences(got: NDArray[Any], expected: NDArray[Any]) -> int:
    """Compare bits, but let any NaN stand for another."""
    bits = f"u{expected.itemsize}"
    same = (got.view(bits) == expected.view(bits)) | (np.isnan(got) & np.isnan(expected))
    return int(np.count_nonzero(~same))


def main() -> int:
    random = np.random.default_rng(0)
    floats = np.ldexp(random.normal(size=1 << 20), random.integers(-12, 10, 1 << 20))
    floats = floats.astype(np.float32)
    codes = np.arange(256, dtype=np.uint8).view(FP8)
    a, b, c = random.choice(codes, (3, 1 << 20))
    cases: dict[str, tuple[list[NDArray[Any]], NDArray[Any]]] = {
        "quantize": ([floats], floats.astype(FP8)),
        "dequantize": ([codes], codes.astype(np.float32)),
        "multiply_add": ([a, b, c], a * b + c),
    }

    with Device.open("vulkan") as device:
        program = spirv_ext.compile(Path(__file__).with_suffix(".mlir"), target=device.target)
        kernels = device.load(program)
        print(f"{len(program.spirv):,} bytes of SPIR-V, on {device.name}\n")

        samples = np.array([0.015, 0.3, -17, 464, 465, -0.0], np.float32)
        print("f32      " + "".join(f"{value:>10g}" for value in samples.tolist()))
        rounded = kernels["quantize"](samples)
        print("f8E4M3FN " + "".join(f"{value:>10g}" for value in rounded.tolist()) + "\n")

        wrong = 0
        for name, (arguments, expected) in cases.items():
            differences = count_differences(kernels[name](*arguments), expected)
            print(f"{name:<13}{expected.size:>10,} values, {differences} differ from ml_dtypes")
            wrong += differences
    return 1 if wrong else 0


if __name__ == "__main__":
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            sys.exit(main())
    except DeviceError as error:
        sys.exit(f"error: {error}")
