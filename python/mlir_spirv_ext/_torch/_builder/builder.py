"""Ops with a body: `linalg.generic` in its usual forms, and scans, sorts and scatters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from .function import header, typed
from .scalars import Scalar
from .sizes import is_same
from .tensors import Tensor, TensorFunction
from .types import INDEX, Dtype, Size

Body: TypeAlias = Callable[..., Scalar]
Read: TypeAlias = tuple[Tensor, Sequence[int | str]]
"""A tensor, and for each dimension the number of a loop or an affine expression: "d1 * 2 + d3"."""


class Builder(TensorFunction):
    def position(self, loop: int) -> Scalar:
        """The index of a loop of the `generic` whose body is being written."""
        return Scalar(self, self.emit(f"linalg.index {loop} : index"), INDEX)

    def generic(
        self,
        shape: Sequence[Size],
        body: Body,
        *reads: Read,
        over: Sequence[Size] = (),
        start: Scalar | None = None,
    ) -> Tensor:
        """Compute each element as `body(*elements)`.

        With `start` it is a reduction: the loops of `over` follow those of `shape`, and the body
        takes the running total first.
        """
        rank, loops = len(shape), range(len(shape) + len(over))
        dtypes = [x.dtype for x, _ in reads]
        if start is None:
            arguments, text, (result,) = self.region(dtypes, body, "linalg.yield")
            out = self.empty(shape, result.dtype)
            total = Scalar(self, self.name(), result.dtype)
        else:
            (total, *arguments), text, _ = self.region([start.dtype, *dtypes], body, "linalg.yield")
            out = self.full(shape, start, start.dtype)
        # Only an operand can tell the count of a loop.
        if set(loops[rank:]) - {index for _, indices in reads for index in indices}:
            reads = *reads, (self.empty(over, torch.float32), loops[rank:])
            arguments.append(Scalar(self, self.name(), torch.float32))

        def affine(indices: Sequence[int | str]) -> str:
            return ", ".join(f"d{each}" if isinstance(each, int) else each for each in indices)

        maps = [*(indices for _, indices in reads), loops[:rank]]
        listed = ", ".join(f"affine_map<({affine(loops)}) -> ({affine(each)})>" for each in maps)
        iterators = ", ".join(['"parallel"'] * rank + ['"reduction"'] * len(over))
        ins = f"ins({typed([x for x, _ in reads])}) " if reads else ""
        op = (
            f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{iterators}]}} {ins}"
            f"outs({typed([out])}) {{\n^bb0({header([*arguments, total])}):{text}}} ->"
        )
        return self.tensor(op, shape, out.dtype)

    def full(self, shape: Sequence[Size], value: Any, dtype: Dtype) -> Tensor:
        filler, out = self.scalar(value, dtype), self.empty(shape, dtype)
        op = f"linalg.fill ins({typed([filler])}) outs({typed([out])}) ->"
        return self.tensor(op, shape, dtype)

    def tabulate(self, shape: Sequence[Size], element: Body) -> Tensor:
        """Compute each element from its indices."""
        return self.generic(shape, lambda: element(*map(self.position, range(len(shape)))))

    def iota(self, shape: Sequence[Size], dim: int) -> Tensor:
        return self.generic(shape, lambda: self.position(dim).to(torch.int32))

    @staticmethod
    def spread(x: Tensor, shape: Sequence[Size]) -> Read:
        """Read `x` as broadcast to `shape`."""
        loops = range(len(shape) - x.rank, len(shape))
        pairs = zip(loops, x.shape, strict=True)
        return x, ["0" if is_same(n, 1) and not is_same(shape[d], 1) else d for d, n in pairs]

    def map(self, shape: Sequence[Size], function: Body, *operands: Any) -> Tensor:
        """Apply a function to broadcast tensors. Any other operand is passed on as it is."""

        def body(*elements: Scalar) -> Scalar:
            rest = iter(elements)
            return function(*(next(rest) if isinstance(x, Tensor) else x for x in operands))

        reads = (self.spread(x, shape) for x in operands if isinstance(x, Tensor))
        return self.generic(shape, body, *reads)

    def convert(self, x: Tensor, dtype: Dtype) -> Tensor:
        return x if x.dtype == dtype else self.map(x.shape, lambda each: each.to(dtype), x)

    def view(self, shape: Sequence[Size], x: Tensor, indices: Sequence[int | str]) -> Tensor:
        if list(indices) == [*range(len(shape))] and all(map(is_same, shape, x.shape)):
            return x
        return self.generic(shape, lambda element: element, (x, indices))

    def broadcast(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        return self.view(shape, *self.spread(x, shape))

    def permute(self, x: Tensor, order: Sequence[int]) -> Tensor:
        indices = [list(order).index(dim) for dim in range(x.rank)]
        return self.view([x.shape[dim] for dim in order], x, indices)

    def reduce(self, dims: Sequence[int], start: Scalar, step: Body, *operands: Tensor) -> Tensor:
        """Fold `step(total, *elements)` over dimensions of the first operand, which stay as 1."""
        shape = operands[0].shape
        kept = [dim for dim in range(len(shape)) if dim not in dims]
        order = [*kept, *sorted(dims)]
        reads = [
            (x, [order.index(each) if isinstance(each, int) else each for each in indices])
            for x, indices in (self.spread(x, shape) for x in operands)
        ]
        sizes, over = [shape[dim] for dim in kept], [shape[dim] for dim in sorted(dims)]
        if over:
            total = self.generic(sizes, step, *reads, over=over, start=start)
        else:
            total = self.generic(sizes, partial(step, start), *reads)
        return self.reshape(total, [1 if dim in dims else n for dim, n in enumerate(shape)])

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: Any
    ) -> list[Tensor]:
        """Give the output, and the logarithm of each row's sum. A mask of floats is added."""
        operands: list[Any] = [q, k, v, self.scalar(scale, torch.float32)]
        op = f"spirv_ext.attention {q.name}, {k.name}, {v.name} scale {operands[3].name}"
        if mask is not None:
            operands.append(self.reshape(mask, [1] * (q.rank - mask.rank) + mask.shape))
            op += f" {'mask' if mask.dtype == torch.bool else 'bias'} {operands[4].name}"
        rows = q.shape[:-1]
        outs = [Tensor("", [*rows, v.shape[-1]], q.dtype), Tensor("", rows, torch.float32)]
        given, made = (", ".join(each.type for each in side) for side in (operands, outs))
        name = self.emit(f"{op}{' causal' * is_causal} : ({given}) -> ({made})", 2)
        return [Tensor(f"{name}#{i}", out.shape, out.dtype) for i, out in enumerate(outs)]

    def _ordered(
        self, op: str, ins: list[Tensor], outs: list[Tensor], dtypes: list[Dtype], body: Body
    ) -> list[Tensor]:
        arguments, text, _ = self.region(dtypes, body, "tm_tensor.yield")
        operands = f"ins({typed(ins)}) " if ins else ""
        name = self.emit(
            f"tm_tensor.{op} {operands}outs({typed(outs)}) {{\n^bb0({header(arguments)}):{text}}}"
            f" -> {', '.join(out.type for out in outs)}",
            len(outs),
        )
        return [Tensor(f"{name}#{i}", out.shape, out.dtype) for i, out in enumerate(outs)]

    def scan(self, x: Tensor, dim: int, combine: Body) -> Tensor:
        outs = [self.empty(s, x.dtype) for s in (x.shape, x.shape[:dim] + x.shape[dim + 1 :])]
        op = f"scan dimension({dim}) inclusive(true)"
        return self._ordered(op, [x], outs, [x.dtype] * 2, combine)[0]

    def sort(self, x: Tensor, dim: int, is_before: Body) -> list[Tensor]:
        """Give the values in a stable order, and where each came from."""
        outs, dtypes = [x, self.iota(x.shape, dim)], [x.dtype] * 2 + [torch.int32] * 2
        op = f"sort dimension({dim})"
        return self._ordered(op, [], outs, dtypes, lambda x, y, *_: is_before(x, y))

    def top(self, x: Tensor, dim: int, count: Size, is_before: Body) -> list[Tensor]:
        """Give the start of what `sort` gives."""
        shape = [*x.shape[:dim], count, *x.shape[dim + 1 :]]
        outs = [self.empty(shape, dtype) for dtype in (x.dtype, torch.int32)]
        return self._ordered(f"topk dimension({dim})", [x], outs, [x.dtype] * 2, is_before)

    def scatter(
        self, x: Tensor, indices: dict[int, Tensor], updates: Tensor, combine: Body | None = None
    ) -> Tensor:
        """Apply updates in order, as `combine(old, new)`.

        `indices` has a tensor for some dimensions of `x`, all of one shape. `updates` has that
        shape, followed by the other dimensions.
        """
        count = next(iter(indices.values())).count
        places = self.concatenate([self.reshape(each, [count, 1]) for each in indices.values()], 1)
        window = [1 if dim in indices else size for dim, size in enumerate(x.shape)]
        ins = [self.reshape(self.convert(updates, x.dtype), [count, *window]), places]
        dims = ", ".join(map(str, indices))
        op = f"scatter {{dimension_map = array<i64: {dims}>}} unique_indices(false)"
        step = combine or (lambda _, new: new)
        return self._ordered(op, ins, [x], [x.dtype] * 2, lambda new, old: step(old, new))[0]
