"""Run a command with the test drivers in .tools/: lavapipe, PoCL and the SPIR-V tools.

Usage: python tools/with_drivers.py COMMAND [ARGUMENT...]

TEST_DRIVERS may list variants, which `make test-drivers` installs: see docs/drivers.md.
"""

import contextlib
import os
import platform
import sys
import tempfile
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
VULKAN = TOOLS / "vulkan"
OPENCL = TOOLS / "opencl"
INTEL = TOOLS / "intel"
DEBIAN = TOOLS / "debian"
LAVAPIPE_MANIFEST = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"


def _joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def _debian(driver: str) -> dict[str, str]:
    machine = platform.machine()
    return {
        "LD_LIBRARY_PATH": str(DEBIAN / f"usr/lib/{machine}-linux-gnu"),
        "VK_DRIVER_FILES": str(DEBIAN / f"usr/share/vulkan/icd.d/{driver}_icd.{machine}.json"),
    }


VARIANTS: dict[str, dict[str, str]] = {
    "4-lanes": {"LP_NATIVE_VECTOR_WIDTH": "128"},
    "16-lanes": {"LP_NATIVE_VECTOR_WIDTH": "512"},
    "intel": {
        "OCL_ICD_VENDORS": str(INTEL / "etc/OpenCL/vendors"),
        "LD_PRELOAD": str(INTEL / "lib/libstdc++.so.6"),
    },
    "small": {},  # The tests lower the limits themselves.
    "lavapipe-25": {
        "VK_DRIVER_FILES": str(TOOLS / "lavapipe-25" / LAVAPIPE_MANIFEST),
        # This build keeps the device's memory in a file there, and crashes without it.
        "XDG_RUNTIME_DIR": tempfile.gettempdir(),
    },
    "old-lavapipe": _debian("lvp"),
    "navi21": _debian("radeon") | {"RADV_FORCE_FAMILY": "navi21"},
    "polaris10": _debian("radeon") | {"RADV_FORCE_FAMILY": "polaris10"},
}


def chosen_variants() -> list[str]:
    names = os.environ.get("TEST_DRIVERS", "").split()
    if unknown := set(names) - VARIANTS.keys():
        sys.exit(f"TEST_DRIVERS has {min(unknown)!r}; the variants are {', '.join(VARIANTS)}")
    return names


def driver_environment() -> dict[str, str]:
    """Return the variables that make a process find these drivers and no others."""
    # Only the loader goes on the library path. Its neighbours would replace the system's zlib,
    # libffi and more in every child process.
    loader = VULKAN / "loader" / "libvulkan.so.1"
    loader.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        loader.symlink_to("../lib/libvulkan.so.1")
    environment = {
        # Subgroups of 8 lanes, on any processor.
        "LP_NATIVE_VECTOR_WIDTH": os.environ.get("LP_NATIVE_VECTOR_WIDTH", "256"),
        "MLIR_SPIRV_CACHE_DIR": os.environ.get("MLIR_SPIRV_CACHE_DIR", str(TOOLS / "cache")),
        "OCL_ICD_VENDORS": str(OPENCL / "etc/OpenCL/vendors"),
        "PATH": _joined(os.environ.get("PATH"), VULKAN / "bin"),
        "VK_DRIVER_FILES": str(VULKAN / LAVAPIPE_MANIFEST),
    }
    for name in chosen_variants():
        environment |= VARIANTS[name]
    libraries = environment.get("LD_LIBRARY_PATH"), os.environ.get("LD_LIBRARY_PATH")
    return environment | {"LD_LIBRARY_PATH": _joined(loader.parent, *libraries)}


def main(command: list[str]) -> None:
    if not command:
        sys.exit(__doc__)
    if not VULKAN.is_dir():
        sys.exit(f"{VULKAN} is missing: `make demo` and `make test` install the drivers")
    try:
        os.execvpe(command[0], command, os.environ | driver_environment())
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
