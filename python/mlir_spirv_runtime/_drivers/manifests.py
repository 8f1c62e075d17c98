"""Finds the files through which the loaders of Vulkan and OpenCL know their drivers."""

import os
import re
import sys
from pathlib import Path

_WITHOUT_LLVM = re.compile(r"nvidia|MoltenVK|intel(_hasvk)?_icd")


def _listed(*variables: str) -> list[str]:
    return [each for name in variables for each in os.environ.get(name, "").split(":") if each]


def _vulkan_places() -> list[str]:
    if chosen := _listed("VK_DRIVER_FILES") or _listed("VK_ICD_FILENAMES"):
        return chosen
    roots = _listed("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "XDG_DATA_DIRS")
    roots += map(os.path.expanduser, ["~/.config", "~/.local/share"])
    roots += ["/etc", "/etc/xdg", "/usr/local/share", "/usr/share", f"{sys.prefix}/share"]
    return [*_listed("VK_ADD_DRIVER_FILES"), *(f"{root}/vulkan/icd.d" for root in roots)]


def _opencl_places() -> list[str]:
    # The wheels of drivers put their manifests beside pyopencl's own loader.
    bundled = Path(sys.modules["pyopencl"].__path__[0], ".libs")
    usual = ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]
    return [*(_listed("OCL_ICD_VENDORS") or usual), *_listed("OCL_ICD_FILENAMES"), str(bundled)]


def may_bring_llvm(api: str) -> bool:
    """A loader loads every driver, so one that is unknown to us is enough."""
    names = []
    for place in map(Path, _vulkan_places() if api == "vulkan" else _opencl_places()):
        if os.path.isdir(place):
            names += [path.name for path in place.glob("*.json" if api == "vulkan" else "*.icd")]
        elif os.path.isfile(place):
            names.append(place.name)
    return not names or not all(map(_WITHOUT_LLVM.search, names))
