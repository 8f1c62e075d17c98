"""Ops that only move, repeat or convert elements."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true as is_known

from .._builder import Builder, Scalar, Size, Tensor, is_same
from .._builder.builder import Read
from .._builder.types import INDEX, SIGNED
from .._table import decomposition, leaf

# Every result is converted and reshaped to what was traced, which is all that these need.
_SAME_ELEMENTS = """alias clone detach lift_fresh lift_fresh_copy _to_copy view _unsafe_view squeeze
unsqueeze _reshape_alias view_copy prims::convert_element_type prims::clone prims::view_of
prims::reshape prims::squeeze prims::collapse_view prims::split_dim prims::device_put"""
leaf(_SAME_ELEMENTS)(lambda _b, _out, x, *_: x)
leaf("expand")(lambda b, out, x, *_: b.broadcast(x, out.shape))
leaf("permute prims::transpose")(
    lambda b, _out, x, order: b.permute(x, [d % x.rank for d in order])
)
leaf("t")(lambda b, _out, x: b.permute(x, range(x.rank)[::-1]))


@leaf("transpose")
def _transpose(b: Builder, _out: Any, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return b.permute(x, order)


@leaf("prims::broadcast_in_dim")
def _broadcast_in_dim(b: Builder, out: Any, x: Tensor, _shape: Any, dims: list[int]) -> Tensor:
    shape = [x.shape[dims.index(dim)] if dim in dims else 1 for dim in range(out.dim())]
    return b.broadcast(b.reshape(x, shape), out.shape)


@leaf("repeat")
def _repeat(b: Builder, _out: Any, x: Tensor, counts: list[Size]) -> Tensor:
    sizes = [*[1] * (len(counts) - x.rank), *x.shape]
    shape = [each for pair in zip(counts, sizes, strict=True) for each in pair]
    return b.view(shape, x, range(1, len(shape), 2)[len(counts) - x.rank :])


def _start(b: Builder, start: Size | None, size: Size) -> Any:
    """Where a slice begins. The program decides what tracing has not."""
    start = 0 if start is None else start
    if is_known(start >= 0) and is_known(start <= size):
        return start
    if isinstance(start, int) and isinstance(size, int):
        return slice(start, None).indices(size)[0]
    first = b.scalar(start, INDEX)
    return (first < 0).where((first + size).max(0), first.min(size))


def _learn_offset(b: Builder, out: Any, x: Tensor, dim: int, start: Any) -> None:
    source = x.traced
    b.learn(
        out.storage_offset(),
        lambda: b.scalar(start, INDEX) * source.stride(dim) + source.storage_offset(),
    )


@leaf("slice")
def _slice(b: Builder, out: Any, x: Tensor, dim: int, start: Any, end: Any, step: Size) -> Tensor:
    size, first = out.shape[dim], _start(b, start, x.shape[dim])
    if is_same(size, x.shape[dim]):
        return x

    def count() -> Scalar:
        last = b.scalar(_start(b, x.shape[dim] if end is None else end, x.shape[dim]), INDEX)
        return b.scalar(((last - first).max(0) + (step - 1)) // step, INDEX)

    b.learn(size, count)  # PyTorch gives it a new symbol if the bounds come from data.
    _learn_offset(b, out, x, dim, first)
    return b.slice(x, dim % x.rank, first, size, step)


@leaf("slice_scatter")
def _slice_scatter(
    b: Builder, _out: Any, x: Tensor, part: Tensor, dim: int, start: Any, _end: Any, step: Size
) -> Tensor:
    dim %= x.rank
    return b.insert(b.convert(part, x.dtype), x, {dim: _start(b, start, x.shape[dim])}, {dim: step})


def _chosen(b: Builder, index: Size, size: Size) -> Any:
    if isinstance(index, int):
        return index + size if index < 0 else index
    chosen = b.scalar(index, INDEX)
    return (chosen < 0).where(chosen + size, chosen)


@leaf("select")
def _select(b: Builder, out: Any, x: Tensor, dim: int, index: Size) -> Tensor:
    _learn_offset(b, out, x, dim, index := _chosen(b, index, x.shape[dim]))
    return b.slice(x, dim % x.rank, index, 1)


@leaf("select_scatter")
def _select_scatter(b: Builder, _out: Any, x: Tensor, part: Tensor, dim: int, at: Size) -> Tensor:
    dim %= x.rank
    part = b.reshape(b.convert(part, x.dtype), [*x.shape[:dim], 1, *x.shape[dim + 1 :]])
    return b.insert(part, x, {dim: _chosen(b, at, x.shape[dim])}, {})


@leaf("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(b: Builder, outs: Any, x: Tensor, _sizes: Any, dim: int) -> list[Tensor]:
    sizes = [out.shape[dim] for out in outs]
    return [b.slice(x, dim % x.rank, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


leaf("unbind")(lambda b, outs, x, dim: [_select(b, out, x, dim, i) for i, out in enumerate(outs)])


@leaf("cat prims::cat")
def _cat(b: Builder, out: Any, parts: list[Tensor], dim: int) -> Tensor:
    parts = [b.convert(part, out.dtype) for part in parts if not is_same(part.count, 0)]
    return b.concatenate(parts, dim % out.dim())


@leaf("constant_pad_nd")
def _pad(b: Builder, _out: Any, x: Tensor, amounts: list[Size], value: Any) -> Tensor:
    return b.pad(x, amounts[::2][::-1], amounts[1::2][::-1], value)


@leaf("flip prims::rev")
def flip(b: Builder, _out: Any, x: Tensor, dims: list[int]) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        last = {dim % x.rank: x.shape[dim] - 1 for dim in dims if x.rank}
        return b.extract(x, [i.like(last[d]) - i if d in last else i for d, i in enumerate(at)])

    return b.tabulate(x.shape, element)


@leaf("unfold")
def _unfold(b: Builder, out: Any, x: Tensor, dim: int, _size: Size, step: Size) -> Tensor:
    if not x.rank:
        return x
    indices: list[int | str] = list(range(x.rank))
    indices[dim] = f"d{dim % x.rank} * {int(step)} + d{x.rank}"
    return b.view(out.shape, x, indices)


@leaf("diagonal")
def _diagonal(b: Builder, out: Any, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    along = {first % x.rank: max(-offset, 0), second % x.rank: max(offset, 0)}
    others = iter(range(x.rank))
    for dim, start in along.items():
        x = b.slice(x, dim, start, out.shape[-1])
    return b.view(out.shape, x, [x.rank - 2 if d in along else next(others) for d in range(x.rank)])


@leaf("diagonal_scatter")
def _diagonal_scatter(
    b: Builder, _out: Any, x: Tensor, part: Tensor, offset: int, first: int, second: int
) -> Tensor:
    def element(old: Scalar) -> Scalar:
        row, column = b.position(first % x.rank), b.position(second % x.rank)
        others = (
            b.position(d) for d in range(x.rank) if d not in (first % x.rank, second % x.rank)
        )
        new = b.extract(part, [*others, row.min(column).min(part.shape[-1] - 1)])
        return (column - row).eq(offset).where(new.to(x.dtype), old)

    return x if is_same(part.count, 0) else b.map(x.shape, element, x)


@leaf("view_as_real")
def _as_real(b: Builder, _out: Any, x: Tensor) -> Tensor:
    def part(z: Scalar) -> Scalar:
        return b.position(x.rank).eq(0).where(z.part("re"), z.part("im"))

    return b.generic([*x.shape, 2], part, (x, range(x.rank)))


@leaf("view_as_complex")
def _as_complex(b: Builder, out: Any, x: Tensor) -> Tensor:
    parts: list[Read] = [(x, [*range(out.dim()), which]) for which in "01"]
    return b.generic(out.shape, Scalar.with_imaginary, *parts)


@leaf("view.dtype view_copy.dtype")
def _reinterpret(b: Builder, out: Any, x: Tensor, dtype: Any) -> Tensor:
    """A wide element is several narrow ones along the last dimension, the lowest first."""
    if x.dtype.is_complex:
        x = _as_real(b, None, x)
    wanted = dtype.to_real() if dtype.is_complex else dtype
    old, new = x.dtype.itemsize, wanted.itemsize

    def bits(element: Scalar) -> Scalar:
        return element.to(torch.int8) if x.dtype == torch.bool else element.bitcast()

    def finish(word: Scalar) -> Scalar:
        return word.ne(0) if dtype == torch.bool else word.bitcast(wanted)

    def piece(whole: Scalar) -> Scalar:
        return finish((bits(whole) >> b.position(1) * (8 * new)).to(SIGNED[new]))

    def joined(*pieces: Scalar) -> Scalar:
        words = [bits(each).to(SIGNED[new]) & (1 << 8 * old) - 1 for each in pieces]
        return finish(sum((word << 8 * old * i for i, word in enumerate(words) if i), words[0]))

    if old == new:
        x = b.map(x.shape, lambda element: finish(bits(element)), x)
    elif old > new:
        x = b.generic([x.count, old // new], piece, (b.reshape(x, [x.count]), [0]))
    else:
        x = b.reshape(x, [x.count // (new // old), new // old])
        pieces: list[Read] = [(x, [0, str(i)]) for i in range(new // old)]
        x = b.generic(x.shape[:1], joined, *pieces)
    return _as_complex(b, out, b.reshape(x, [*out.shape, 2])) if dtype.is_complex else x


decomposition("prims::real")(lambda z: torch.view_as_real(z)[..., 0])
decomposition("prims::imag")(lambda z: torch.view_as_real(z)[..., 1])
decomposition("prims::conj")(torch.conj_physical)
