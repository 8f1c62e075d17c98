"""Tensors, and the ops of the `tensor` dialect."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .function import Function
from .scalars import Scalar
from .sizes import is_same, plain
from .types import INDEX, Dtype, Size, spell


class Tensor:
    """A value in the program. It has no strides: views are computed as any other op is."""

    def __init__(self, name: str, shape: Iterable[Size], dtype: Dtype) -> None:
        self.name, self.shape, self.dtype = name, [plain(size) for size in shape], dtype
        self.rank = len(self.shape)
        self.traced: Any = None
        """The fake tensor that it stands for, if any."""
        self.reshaped: Tensor | None = None
        """The traced tensor whose elements it has, in the same order, if it is a reshape."""
        self.checked: dict[Any, Tensor] = {}
        """What `gathers.checked` made of it, by the settings of that call."""
        self.span: tuple[Size, Size] | None = None
        """Bounds on its elements, if it holds indices that need no check."""
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        self.type = f"tensor<{sizes}{spell(dtype)}>"

    @property
    def count(self) -> Size:
        return math.prod(self.shape)


def _common_groups(old: Sequence[Size], new: Sequence[Size]) -> tuple[list[Any], list[Any]]:
    """Cut two shapes into the most runs that hold equally many elements."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        for j in range(cuts[-1][1] + 1, len(new)):
            if is_same(math.prod(old[cuts[-1][0] : i]), math.prod(new[cuts[-1][1] : j])):
                cuts.append((i, j))
                break
    runs = list(zip(cuts, [*cuts[1:], (len(old), len(new))], strict=True))
    return [[*range(a[0], b[0])] for a, b in runs], [[*range(a[1], b[1])] for a, b in runs]


class TensorFunction(Function):
    def tensor(self, op: str, shape: Iterable[Size], dtype: Dtype) -> Tensor:
        """Emit an op whose text ends in the type of its result."""
        result = Tensor("", shape, dtype)
        result.name = self.emit(f"{op} {result.type}")
        return result

    def _dynamic(self, shape: Iterable[Size]) -> str:
        return ", ".join(self.index(s) for s in map(plain, shape) if not isinstance(s, int))

    def _mixed(self, sizes: Iterable[Size]) -> str:
        texts = (str(s) if isinstance(s, int) else self.index(s) for s in map(plain, sizes))
        return f"[{', '.join(texts)}]"

    def empty(self, shape: Sequence[Size], dtype: Dtype) -> Tensor:
        return self.tensor(f"tensor.empty({self._dynamic(shape)}) :", shape, dtype)

    def constant(self, data: Any) -> Tensor:
        """Put the elements of a real tensor into the program."""
        if data.dtype == torch.bool:
            codes = self.constant(data.view(torch.uint8))
            return self.tensor(
                f"arith.trunci {codes.name} : {codes.type} to", data.shape, data.dtype
            )
        if not data.numel():
            return self.empty(data.shape, data.dtype)
        text = bytes_of(data).hex()
        table = self.tensor(f'arith.constant dense<"0x{text}"> :', data.shape, data.dtype)
        table.span = (int(data.min()), int(data.max())) if data.dtype == torch.int64 else None
        return table

    def dim(self, x: Tensor, dim: int) -> Scalar:
        return Scalar(self, self.emit(f"tensor.dim {x.name}, {self.index(dim)} : {x.type}"), INDEX)

    def extract(self, x: Tensor, at: Iterable[Any]) -> Scalar:
        indices = ", ".join(map(self.index, at))
        return Scalar(self, self.emit(f"tensor.extract {x.name}[{indices}] : {x.type}"), x.dtype)

    def _restate(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """Name the same sizes in another way."""
        result = Tensor(x.name, shape, x.dtype)
        if result.type == x.type:
            return result
        return self.tensor(f"tensor.cast {x.name} : {x.type} to", shape, x.dtype)

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """Only the dimensions that must be are merged, so the compiler can follow the others."""
        shape = [plain(size) for size in shape]
        if x.rank == len(shape) and all(map(is_same, x.shape, shape)):
            return self._restate(x, shape)
        if is_same(x.count, 0):
            return self.empty(shape, x.dtype)
        if not shape or not x.rank:
            x = self._restate(x, [1] * x.rank)
        merged, split = _common_groups(x.shape, shape) if shape and x.rank else ([], [])

        def sizes(of: Sequence[Size], groups: list[Any]) -> list[Size]:
            return [math.prod(of[dim] for dim in group) for group in groups]

        if len(merged) < x.rank:
            op = f"tensor.collapse_shape {x.name} {merged} : {x.type} into"
            x = self.tensor(op, sizes(x.shape, merged), x.dtype)
        x = self._restate(x, sizes(shape, split))
        if len(split) == len(shape):
            return x
        op = f"tensor.expand_shape {x.name} {split} output_shape {self._mixed(shape)}"
        return self.tensor(f"{op} : {x.type} into", shape, x.dtype)

    def _window(self, shape: Sequence[Size], starts: dict[int, Any], steps: dict[int, Any]) -> str:
        dims = range(len(shape))
        lists = [starts.get(d, 0) for d in dims], shape, [steps.get(d, 1) for d in dims]
        return " ".join(map(self._mixed, lists))

    def slice(self, x: Tensor, dim: int, start: Size, size: Size, step: Size = 1) -> Tensor:
        shape = [*x.shape[:dim], size, *x.shape[dim + 1 :]]
        if is_same(math.prod(shape), 0):
            return self.empty(shape, x.dtype)
        window = self._window(shape, {dim: start}, {dim: step})
        return self.tensor(f"tensor.extract_slice {x.name}{window} : {x.type} to", shape, x.dtype)

    def insert(
        self, part: Tensor, whole: Tensor, starts: dict[int, Size], steps: dict[int, Size]
    ) -> Tensor:
        if is_same(part.count, 0):
            return whole
        window = self._window(part.shape, starts, steps)
        op = f"tensor.insert_slice {part.name} into {whole.name}{window} : {part.type} into"
        return self.tensor(op, whole.shape, whole.dtype)

    def concatenate(self, parts: Sequence[Tensor], dim: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[dim] = sum(part.shape[dim] for part in parts)
        names, types = ", ".join(x.name for x in parts), ", ".join(x.type for x in parts)
        return self.tensor(
            f"tensor.concat dim({dim}) {names} : ({types}) ->", shape, parts[0].dtype
        )

    def pad(self, x: Tensor, low: Sequence[Size], high: Sequence[Size], value: Any) -> Tensor:
        """Pad the last dimensions. A negative amount crops."""
        if all(is_same(amount, 0) for amount in (*low, *high)):
            return x
        low, high = ([*[0] * (x.rank - len(side)), *side] for side in (low, high))
        filler = self.scalar(value, x.dtype)
        arguments = ", ".join(f"{self.name()}: index" for _ in x.shape)
        op = (
            f"tensor.pad {x.name} low{self._mixed(low)} high{self._mixed(high)} "
            f"{{ ^bb0({arguments}): tensor.yield {filler.name} : {filler.type} }} : {x.type} to"
        )
        return self.tensor(op, map(sum, zip(low, x.shape, high, strict=True)), x.dtype)


def bytes_of(data: Any) -> memoryview:
    """The elements of a real tensor, in row-major order, and with no copy if they lie so."""
    flat = data.detach().resolve_conj().resolve_neg().contiguous()
    # `Tensor.numpy` would forbid resizing the tensor for ever after.
    return np.from_dlpack(flat.as_strided([flat.numel()], [1]).view(torch.uint8)).data
