"""Run a command with the test drivers in .tools/: lavapipe, PoCL and the SPIR-V tools.

Usage: python tools/with_drivers.py COMMAND [ARGUMENT...]
"""

import contextlib
import os
import platform
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
VULKAN = TOOLS / "vulkan"
OPENCL = TOOLS / "opencl"


def _joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def driver_environment() -> dict[str, str]:
    """Return the variables that make a process find these drivers and no others."""
    # Only the loader goes on the library path. Its neighbours would replace the system's zlib,
    # libffi and more in every child process.
    loader = VULKAN / "loader" / "libvulkan.so.1"
    loader.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        loader.symlink_to("../lib/libvulkan.so.1")
    return {
        "LD_LIBRARY_PATH": _joined(loader.parent, os.environ.get("LD_LIBRARY_PATH")),
        "OCL_ICD_VENDORS": str(OPENCL / "etc/OpenCL/vendors"),
        "PATH": _joined(os.environ.get("PATH"), VULKAN / "bin"),
        "VK_DRIVER_FILES": str(VULKAN / f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"),
    }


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
