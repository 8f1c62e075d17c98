"""Writes into tensors on the device, and copies to and from the host."""

from typing import Any

import torch

from .. import _runtime
from .._layouts import Form, box_of
from .._ops.storage import write_box
from . import tensors
from .eager import operator, resident
from .tensors import Layout, Storage

_aten = torch.ops.aten


def to_host(tensor: Any) -> Any:
    found, storage = resident(tensor)
    return tensors.download(storage, found)


def assign(target: Any, made: Layout, storage: Storage) -> None:
    """Give `target` the values of a new storage, which nothing else uses."""
    found, own = tensors.locate(target)
    if own is not None and found is made and not found.form.expanded:
        tensors.take_over(own, storage)
    else:
        copy(target, made.tensor(storage))


def copy(target: Any, source: Any, _non_blocking: bool = False) -> Any:
    if not torch.is_tensor(source):  # PyTorch passes on a wrapped number as a number.
        return target.fill_(source)
    if not tensors.is_here(target):
        return target.copy_(to_host(source))
    is_from_host = not tensors.is_here(source)
    if is_from_host:
        source = source.detach().to("cpu", target.dtype)
    if source.shape != target.shape:
        source = source.expand(target.shape)
    found, own = tensors.locate(target)
    if found.form.expanded:
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to "
            "a single memory location. Please clone() the tensor before performing the operation."
        )
    if not found.size:
        return target
    if target.is_conj():
        copy(target.conj(), source.conj())
    elif target.is_neg():
        copy(_aten._neg_view(target), -source)
    elif own is None:
        _write_part(target, found.form, source.to(target.device, target.dtype))
    elif is_from_host:
        _runtime.write(found.array(own), source.permute(found.form.order))
    else:
        ((_, result),) = operator(_aten.copy.default).run((target, source), {})
        tensors.take_over(own, result)
    return target


def _write_part(target: Any, form: Form, source: Any) -> None:
    """Only the elements of the view are written, however large its storage is."""
    if (flat := tensors.flattened_storage(target)) is None:
        copy(tensors.byte_by_byte(target), tensors.byte_by_byte(source))
        return
    offset = target.storage_offset()
    if box := box_of(target.shape, target.stride(), offset, len(flat)):
        part = source.permute(form.order).reshape(box.sizes)
        arguments = flat.view(box.outer), part, box.starts
        ((_, result),) = operator(write_box).run(arguments, {}, replaces=True)
        tensors.take_over(flat.untyped_storage(), result)
        return
    places = torch.full([], offset, device=target.device)
    for size, stride in zip(target.shape, target.stride(), strict=True):
        places = places[..., None] + torch.arange(size, device=target.device) * stride
    flat.index_put_([places], source)
