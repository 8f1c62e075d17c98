"""Keeps a model's weights on a device, and notices when they change.

A version counter misses writes through `.data`, NumPy and DLPack, and a copy-on-write clone moves the
weight's memory from under such views. So each call compares each weight with a copy.
"""

from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary, proxy

import torch
from torch.utils.weak import WeakIdKeyDictionary

from mlir_spirv_runtime import Device, DeviceArray

from ._builder.tensors import bytes_of


def for_runtime(given: Any) -> Any:
    """An argument as a kernel takes it."""
    if not torch.is_tensor(given):
        return given
    tensor = given.detach()
    return tensor.view(torch.uint8) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor


class _Upload(NamedTuple):
    array: DeviceArray
    layout: object
    content: bytearray


class ResidentWeights:
    """The weights on one device, which all graphs share. Each is released with its tensor."""

    _by_device: ClassVar[WeakKeyDictionary[Device, "ResidentWeights"]] = WeakKeyDictionary()

    def __init__(self, device: Device) -> None:
        self._device = proxy(device)
        self._uploads = WeakIdKeyDictionary()

    @classmethod
    def on(cls, device: Device) -> "ResidentWeights":
        return cls._by_device.get(device) or cls._by_device.setdefault(device, cls(device))

    def __getitem__(self, weight: Any) -> DeviceArray:
        layout = weight.dtype, weight.shape, weight.stride()
        content = bytes_of(weight if weight.is_contiguous() else weight.permute(weight.dim_order()))
        upload: _Upload | None = self._uploads.get(weight)
        if upload is None or upload.layout != layout or upload.content != content:
            array = self._device.to_device(for_runtime(weight))
            upload = self._uploads[weight] = _Upload(array, layout, bytearray(content))
        return upload.array
