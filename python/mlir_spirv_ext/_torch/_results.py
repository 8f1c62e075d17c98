"""Gives a kernel's results the strides, offsets and aliasing that PyTorch traced and relies on."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _runtime
from ._builder.sizes import SYMBOLIC
from ._device import internals, tensors
from ._layouts import Form, row_major, traced_form
from ._lowering import Lowering, storage_of


class _Symbolic:
    """A symbolic number, which keeps nothing of the trace alive."""

    def __init__(self, number: Any) -> None:
        self.expression, self._type = number.node.expr, number.node.pytype

    def given(self, values: dict[Any, Any]) -> Any:
        return self._type(self.expression.subs(values))


class _Layout(NamedTuple):
    """A tensor that the kernel returns in row-major order, and that is then copied into place."""

    array: int
    dtype: Any
    is_cpu: bool
    storage: int
    storage_bytes: int
    strides: Sequence[int]
    offset: int


class _View(NamedTuple):
    """A view of an array that the kernel returns, which is a whole storage on the device."""

    array: int
    dtype: Any
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int
    is_conj: bool


class _InputView(NamedTuple):
    position: int
    shape: Sequence[int]
    strides: Sequence[int]
    distance: int
    """From the input's own offset."""


class Results:
    def __init__(self, lowering: Lowering, inputs: Sequence[Any]) -> None:
        self.wanted: list[Any] = []
        """What the kernel must return: tensors, and then numbers."""
        self._whole: dict[int, int] = {}
        positions = {storage_of(x): i for i, x in enumerate(inputs) if torch.is_tensor(x)}
        plans = []
        for out in lowering.outputs:
            if torch.is_tensor(out):
                position = positions.get(storage_of(out))
                if position is not None and _is_plain_view(out, source := inputs[position]):
                    distance = out.storage_offset() - source.storage_offset()
                    out = _InputView(position, [*out.shape], [*out.stride()], distance)
                else:
                    out = self._plan(lowering, out)
            plans.append(out)
        self._sharers = Counter(plan.storage for plan in plans if isinstance(plan, _Layout))
        self._array_count = len(self.wanted)

        # A symbol is an argument of the graph, or else comes from the kernel.
        given = {x.node.expr: i for i, x in enumerate(inputs) if isinstance(x, SYMBOLIC)}
        numbers = [each for each in tree_leaves(plans) if isinstance(each, SYMBOLIC)]
        known = {s: given[s] for n in numbers for s in n.node.expr.free_symbols if s in given}
        unknown = {n.node.expr: n for n in numbers if n.node.expr.free_symbols - known.keys()}
        self.wanted += unknown.values()
        self._positions, keys = list(known.values()), [*unknown, *known]
        plans = tree_map_only(SYMBOLIC, _Symbolic, plans)

        @lru_cache(64)
        def evaluate(*values: Any) -> Any:
            by_key = dict(zip(keys, values, strict=True))
            return tree_map_only(_Symbolic, lambda number: number.given(by_key), plans)

        self._evaluate = evaluate
        self.count = len(self.wanted)

    def _plan(self, lowering: Lowering, out: Any) -> _View | _Layout:
        storage, place = storage_of(out), ([*out.stride()], out.storage_offset())
        owner = lowering.owner(out) if tensors.is_here(out) and not out.is_neg() else None
        if owner is None:
            self.wanted.append(lowering.stored(out, row_major(out.dim())))
            size = out.untyped_storage().nbytes()
            return _Layout(len(self.wanted) - 1, out.dtype, out.is_cpu, storage, size, *place)
        if storage not in self._whole:
            self._whole[storage] = len(self.wanted)
            self.wanted.append(lowering.stored(owner, Form(traced_form(owner).order)))
        return _View(self._whole[storage], out.dtype, [*out.shape], *place, out.is_conj())

    def rebuild(self, inputs: Sequence[Any], arrays: Sequence[_runtime.Array]) -> list[Any]:
        numbers = map(_runtime.number, arrays[self._array_count : self.count])
        whole = {at: tensors.holding(arrays[at], arrays[at].nbytes) for at in self._whole.values()}
        storages: dict[int, Any] = {}
        results = []
        for plan in self._evaluate(*numbers, *(inputs[i] for i in self._positions)):
            if isinstance(plan, _View):
                array, dtype, shape, strides, offset, is_conj = plan
                plan = internals.new_tensor(whole[array], dtype, offset, shape, strides)
                plan = plan.conj() if is_conj else plan
            elif isinstance(plan, _InputView):
                source = inputs[plan.position]
                offset = source.storage_offset() + plan.distance
                plan = source.as_strided(plan.shape, plan.strides, offset)
            elif isinstance(plan, _Layout):
                as_tensor = _runtime.download if plan.is_cpu else tensors.contiguous
                plan = self._lay_out(as_tensor(arrays[plan.array], plan.dtype), plan, storages)
            results.append(plan)
        return results

    def _lay_out(self, tensor: Any, layout: _Layout, storages: dict[int, Any]) -> Any:
        is_as_traced = [*tensor.stride()] == layout.strides and not layout.offset
        if is_as_traced and self._sharers[layout.storage] == 1:
            return tensor
        if layout.storage not in storages:
            storages[layout.storage] = tensor.new_zeros(layout.storage_bytes, dtype=torch.uint8)
        storage = storages[layout.storage].untyped_storage()
        result = tensor.new_empty(0).set_(storage, layout.offset, tensor.shape, layout.strides)
        # An expanded dimension is written once.
        once = tuple(slice(None if stride else 1) for stride in layout.strides)
        result[once].copy_(tensor[once])
        return result


def _is_plain_view(view: Any, source: Any) -> bool:
    return len({(x.dtype, x.is_conj(), x.is_neg()) for x in (view, source)}) == 1
