"""Points this process at the test drivers in .tools/, and runs the SPIR-V tools among them."""

import ctypes
import os
import runpy
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
DRIVERS = runpy.run_path(str(ROOT / "tools" / "with_drivers.py"))
VULKAN = DRIVERS["VULKAN"]
IS_WIDE = "16-lanes" in DRIVERS["chosen_variants"]()
IS_SMALL = "small" in DRIVERS["chosen_variants"]()

os.environ.update(DRIVERS["driver_environment"]())
# This process has already read its library path. The validation layer also needs its own
# libstdc++, which must load before NumPy or MLIR brings the system's.
for library in ("libstdc++.so.6", "libvulkan.so.1"):
    ctypes.CDLL(str(VULKAN / "lib" / library))


def is_opencl(target):
    return target == "opencl" or "Kernel" in target


def validate(binary, target):
    preset = target if target.startswith("vulkan") else "vulkan1.4"
    environment = "opencl2.2" if is_opencl(target) else preset
    command = [VULKAN / "bin/spirv-val", "--target-env", environment, "-"]
    validation = subprocess.run(command, input=binary, capture_output=True, check=False)
    assert validation.returncode == 0, (validation.stdout + validation.stderr).decode()


def spirv_tool(name, *arguments, given):
    command = [VULKAN / "bin" / name, *arguments, "-"]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
