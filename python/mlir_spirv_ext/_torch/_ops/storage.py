"""Reading and writing a view that is only a part of its storage, for the device's copies."""

from typing import Any

import torch

from .._builder import Builder, Scalar, Size, Tensor
from .._table import leaf, own_op

read_view = own_op(
    "read_view(Tensor flat, SymInt[] shape, Scalar[] strides, Scalar offset) -> Tensor",
    lambda flat, shape, *_: flat.new_empty(shape),
)
write_box = own_op(
    "write_box(Tensor whole, Tensor part, Scalar[] starts) -> Tensor",
    lambda whole, *_: torch.empty_like(whole),
)


@leaf("spirv_ext::read_view")
def _read(b: Builder, _out: Any, flat: Tensor, shape: Any, strides: Any, offset: Size) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        steps = (index.to(torch.int32) * stride for index, stride in zip(at, strides, strict=True))
        return b.extract(flat, [sum(steps, b.scalar(offset, torch.int32))])

    return b.tabulate(shape, element)


leaf("spirv_ext::write_box")(
    lambda b, _out, whole, part, starts: b.insert(part, whole, dict(enumerate(starts)), {})
)
