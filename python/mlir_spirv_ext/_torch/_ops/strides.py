"""`as_strided`, which reads a tensor's storage where every other op reads its elements."""

from typing import Any

import torch
from torch._prims_common import compute_required_storage_length

from .._builder import Builder, Scalar, Size, Tensor, Unsupported
from .._table import decomposition, leaf


def _memory_order(traced: Any) -> list[int] | None:
    """The dimensions from the outermost in, if the elements fill a stretch of memory."""
    order = sorted(range(traced.dim()), key=traced.stride, reverse=True)
    expected = 1
    for dim in reversed(order):
        if traced.shape[dim] != 1 and traced.stride(dim) != expected:
            return None
        expected *= traced.shape[dim]
    return order


@leaf("as_strided prims::as_strided")
def read_storage(
    b: Builder, out: Any, aliases: list[Tensor], source: Any, offset: Size | None
) -> Tensor:
    """Read from any of the tensors in that storage which holds all that is asked for."""
    offset = source.storage_offset() if offset is None else offset
    end = compute_required_storage_length(out.shape, out.stride(), offset)
    for value in aliases:
        first = (traced := value.traced).storage_offset()
        holds_all = traced.dtype == out.dtype and first <= offset and end <= first + traced.numel()
        if holds_all and (order := _memory_order(traced)) is not None:
            break
    else:
        raise Unsupported("where it reads memory outside the tensors that the graph was given")
    flat = b.reshape(b.permute(value, order), [value.count])
    if (order := _memory_order(out)) is not None:
        stretch = b.slice(flat, 0, offset - first, out.numel())
        dense = b.reshape(stretch, [out.shape[dim] for dim in order])
        return b.permute(dense, [order.index(dim) for dim in range(out.dim())])

    def element(*at: Scalar) -> Scalar:
        steps = (index * stride for index, stride in zip(at, out.stride(), strict=True))
        return b.extract(flat, [sum(steps, at[0].like(offset - first))])

    return b.tabulate(out.shape, element)


@decomposition("as_strided_scatter prims::as_strided_scatter")
def _write_storage(x: Any, part: Any, shape: Any, strides: Any, offset: Size | None) -> Any:
    first = x.storage_offset()
    end = compute_required_storage_length(x.shape, x.stride(), first)
    offset = first if offset is None else offset
    end = max(end, compute_required_storage_length(shape, strides, offset))
    low = min(first, offset)
    places = torch.arange(end - low).as_strided(shape, strides, offset - low)
    flat = x.as_strided([end - low], [1], low).index_put([places], part.to(x.dtype))
    return flat.as_strided(x.shape, x.stride(), first - low)
