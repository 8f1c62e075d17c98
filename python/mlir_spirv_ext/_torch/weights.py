"""Keeps a model's weights on a device, and notices when they change.

A tensor's version counter would miss a write through `.data`, which is common. So each weight has a
snapshot. Where PyTorch owns the memory, that is a copy-on-write clone, which costs nothing and
shares the weight's address until either is written. Other memory has to be compared.
"""

from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from mlir_spirv_runtime import Device, DeviceArray


class _Upload(NamedTuple):
    array: DeviceArray
    layout: object
    snapshot: Any

    def is_current(self, weight: Any) -> bool:
        if self.layout != _layout(weight):
            return False
        if isinstance(self.snapshot, bytearray):
            return self.snapshot == _bytes(weight)
        return bool(self.snapshot.const_data_ptr() == weight.const_data_ptr())


def _layout(weight: Any) -> object:
    return weight.dtype, weight.shape, weight.stride()


def _bytes(weight: Any) -> memoryview:
    return memoryview(weight.detach().contiguous().view(-1).view(torch.uint8).numpy())


class ResidentWeights:
    """The weights on one device, which all graphs share. Each is released with its tensor."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploads = WeakIdKeyDictionary()

    def __getitem__(self, weight: Any) -> DeviceArray:
        upload: _Upload | None = self._uploads.get(weight)
        if upload is None or not upload.is_current(weight):
            plain = weight.detach()
            # Memory that is mapped from a file, or shared with NumPy, cannot be resized.
            storage = plain.untyped_storage()
            is_owned = storage.resizable() and not storage.is_shared()
            snapshot = torch._lazy_clone(plain) if is_owned else bytearray(_bytes(plain))
            # Exporting the weight itself would count as a write.
            array = self._device.to_device(plain.clone())
            upload = self._uploads[weight] = _Upload(array, _layout(weight), snapshot)
        return upload.array
