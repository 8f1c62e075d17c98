"""Tensors on the device. Each storage owns one array, which a kernel's result may replace."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch

from .. import _runtime
from .._layouts import Form, Shape, form_of, row_major
from . import internals

Storage: TypeAlias = Any
"""A `torch.UntypedStorage`. Its `array` has all its bytes, and is shaped for its `layout`, if any."""


@lru_cache(1)
def device() -> Any:
    return torch.device(internals.NAME, 0)


def is_here(tensor: Any) -> bool:
    return bool(tensor.device.type == internals.NAME)


def holding(array: _runtime.Array, size: int, shaped: "Layout | None" = None) -> Storage:
    storage = internals.new_storage(size, device())
    storage.array, storage.layout = array, shaped
    return storage


def take_over(storage: Storage, new: Storage) -> None:
    """Give a storage, and so all its views, the content of another that is then dropped."""
    storage.layout = None  # An interrupt must not leave it with the wrong array.
    storage.array, storage.layout = new.array, new.layout


def allocate(count: int, dtype: Any = torch.uint8) -> Storage:
    return holding(_runtime.allocate(count, dtype), count * dtype.itemsize)


def bytes_in(storage: Any) -> Any:
    """All of a storage, as a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def flattened_storage(tensor: Any) -> Any:
    """All of a tensor's storage as a vector of its dtype, or None if bytes would be left over."""
    count, rest = divmod((storage := tensor.untyped_storage()).nbytes(), tensor.itemsize)
    return None if rest else internals.new_tensor(storage, tensor.dtype, 0, [count], [1])


def byte_by_byte(tensor: Any) -> Any:
    return tensor.unsqueeze(-1).view(torch.uint8)


class Layout:
    """The shape and dtype of a tensor, and the form in which a kernel has it."""

    def __init__(self, shape: Shape, dtype: Any, form: Form) -> None:
        self.shape, self.dtype, self.form = shape, dtype, form
        self.strides, self.stored = tuple(form.strides(shape)), form.stored(shape)
        self.size: int = math.prod(self.stored) * dtype.itemsize
        self.array_dtype = _runtime.array_dtype(dtype)

    def tensor(self, storage: Storage) -> Any:
        return internals.new_tensor(storage, self.dtype, 0, self.shape, self.strides)

    def array(self, storage: Storage) -> _runtime.Array:
        if storage.layout is not self:
            storage.layout = None
            storage.array = storage.array.reinterpret(self.stored, self.array_dtype)
            storage.layout = self
        return storage.array  # type: ignore[no-any-return]


# Equal layouts are one object, which is quick to compare and to hash.
layout = lru_cache(8192)(Layout)


@lru_cache(8192)
def _nearest(shape: Shape, strides: Shape, dtype: Any, form: Form | None) -> tuple[Layout, bool]:
    form = form or form_of(shape, strides)
    return layout(tuple(shape), dtype, form), form.describes(shape, strides)


def locate(tensor: Any, form: Form | None = None) -> tuple[Layout, Storage | None]:
    """Give a tensor's layout, and its storage if that holds just the tensor, in that layout."""
    found, is_exact = _nearest(tensor.shape, tensor.stride(), tensor.dtype, form)
    storage = tensor.untyped_storage()
    is_plain = not (tensor.is_cpu or tensor.is_conj() or tensor.is_neg())
    return found, storage if is_exact and is_plain and storage.nbytes() == found.size else None


def empty_strided(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    if min((*shape, *strides), default=0) < 0 or len(shape) != len(strides):
        raise RuntimeError(f"a tensor cannot have the shape {shape} and the strides {strides}")
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    storage = allocate(0 if 0 in shape else last + 1, dtype)
    return internals.new_tensor(storage, dtype, 0, shape, strides)


def contiguous(array: _runtime.Array, dtype: Any) -> Any:
    made = layout(array.shape, dtype, row_major(len(array.shape)))
    return made.tensor(holding(array, made.size))


def upload(host: Any, wanted: Layout) -> Storage:
    """`host` has the layout's shape and dtype, and any strides."""
    once = tuple(slice(1 if dim in wanted.form.expanded else None) for dim in range(host.dim()))
    return holding(_runtime.upload(host[once].permute(wanted.form.order)), wanted.size)


def download(storage: Storage, found: Layout) -> Any:
    return _runtime.download(found.array(storage), found.dtype).as_strided(
        found.shape, found.strides
    )
