"""Vulkan's C functions and structures.

The `vulkan` package supplies the declarations. Its wrappers cost tens of microseconds a call and
drop nested temporaries early, so the functions are called directly.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import vulkan  # type: ignore[import-untyped, unused-ignore]

from ..._errors import DeviceError
from ..driver import OutOfMemoryError

vk: Any = vulkan  # The constants.
ffi: Any = vulkan.ffi
lib: Any = vulkan.lib


def check(result: int, action: str) -> None:
    """Raise if a VkResult is an error. `action` completes "Vulkan cannot ..."."""
    if result < 0:
        exhausted = result in (vk.VK_ERROR_OUT_OF_HOST_MEMORY, vk.VK_ERROR_OUT_OF_DEVICE_MEMORY)
        name = ffi.string(ffi.cast("VkResult", result))
        raise (OutOfMemoryError if exhausted else DeviceError)(f"Vulkan cannot {action}: {name}")


@cache
def _structure_types() -> dict[str, int]:
    constants = vars(vk).items()
    return {name.replace("_", ""): value for name, value in constants if "_STRUCTURE_TYPE_" in name}


def _structure_type(name: str) -> int | None:
    return _structure_types().get("VKSTRUCTURETYPE" + name.removeprefix("Vk").upper())


def structure(name: str, **fields: object) -> Any:
    """Allocate a structure and set its sType. The caller keeps alive what its fields point to."""
    return ffi.new(f"{name}*", {"sType": _structure_type(name), **fields})


def create(kind: str, parent: Any, **fields: object) -> Any:
    """Call vkCreate<kind> with a Vk<kind>CreateInfo of these fields, and return the handle."""
    handle = ffi.new(f"Vk{kind}*")
    info = structure(f"Vk{kind}CreateInfo", **fields)
    check(getattr(lib, f"vkCreate{kind}")(parent, info, ffi.NULL, handle), f"create a {kind}")
    return handle[0]


def destroy(kind: str, device: Any, handle: Any) -> None:
    getattr(lib, f"vkDestroy{kind}")(device, handle, ffi.NULL)


def create_for(cleanup: ExitStack, kind: str, device: Any, **fields: object) -> Any:
    """Create an object that `cleanup` destroys."""
    handle = create(kind, device, **fields)
    cleanup.callback(destroy, kind, device, handle)
    return handle


def enumerate_all(item_type: str, function: Callable[..., int | None], *arguments: object) -> Any:
    """Call a function twice: for the count of its items, and then for the items."""
    count = ffi.new("uint32_t*")
    check(function(*arguments, count, ffi.NULL) or 0, f"list each {item_type}")
    items = ffi.new(f"{item_type}[]", count[0])
    if stype := _structure_type(item_type):
        for item in items:
            item.sType = stype
    check(function(*arguments, count, items) or 0, f"list each {item_type}")
    return items


def extension_names(function: Callable[..., int], *arguments: object) -> set[str]:
    """Return the extensions that an instance or a device offers."""
    listed = enumerate_all("VkExtensionProperties", function, *arguments, ffi.NULL)
    return {ffi.string(extension.extensionName).decode() for extension in listed}
