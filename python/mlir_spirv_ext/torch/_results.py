"""Gives a kernel's results the strides, offsets and aliasing that PyTorch traced and relies on."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ._builder.sizes import SYMBOLIC
from ._lowering import storage_of


class _Symbolic:
    """A symbolic number, which keeps nothing of the trace alive."""

    def __init__(self, number: Any) -> None:
        self.expression, self._type = number.node.expr, number.node.pytype

    def given(self, values: dict[Any, Any]) -> Any:
        return self._type(self.expression.subs(values))


class _Layout(NamedTuple):
    dtype: Any
    storage: int
    storage_bytes: int
    strides: Sequence[int]
    offset: int


class _InputView(NamedTuple):
    position: int
    shape: Sequence[int]
    strides: Sequence[int]
    distance: int
    """From the input's own offset."""


def _from_numpy(array: Any, dtype: Any) -> Any:
    is_native = array.dtype.isbuiltin == 1
    tensor = torch.from_numpy(array if is_native else array.view(f"u{array.itemsize}"))
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


class Results:
    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.wanted: list[Any] = []
        """What the kernel must return: traced tensors, and then numbers."""
        owners = {storage_of(x): i for i, x in enumerate(inputs) if torch.is_tensor(x)}
        plans = []
        for out in outputs:
            if not torch.is_tensor(out):
                plans.append(out)
                continue
            position, offset = owners.get(storage := storage_of(out)), out.storage_offset()
            source = None if position is None else inputs[position]
            if source is not None and _is_plain_view(out, source):
                distance = offset - source.storage_offset()
                plans.append(_InputView(position or 0, [*out.shape], [*out.stride()], distance))
            else:
                self.wanted.append(out)
                size = out.untyped_storage().nbytes()
                plans.append(_Layout(out.dtype, storage, size, [*out.stride()], offset))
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
        self._count = len(self.wanted)

    def rebuild(self, inputs: Sequence[Any], returned: Any) -> list[Any]:
        returned = [returned] if self._count == 1 else returned or []
        arrays = map(np.asarray, returned[: self._array_count])
        numbers = [each.item() for each in returned[self._array_count :]]
        storages: dict[int, Any] = {}
        results = []
        for plan in self._evaluate(*numbers, *(inputs[i] for i in self._positions)):
            if isinstance(plan, _InputView):
                source = inputs[plan.position]
                offset = source.storage_offset() + plan.distance
                plan = source.as_strided(plan.shape, plan.strides, offset)
            elif isinstance(plan, _Layout):
                plan = self._lay_out(_from_numpy(next(arrays), plan.dtype), plan, storages)
            results.append(plan)
        return results

    def _lay_out(self, tensor: Any, layout: _Layout, storages: dict[int, Any]) -> Any:
        is_as_traced = [*tensor.stride()] == layout.strides and not layout.offset
        if is_as_traced and self._sharers[layout.storage] == 1:
            return tensor
        if layout.storage not in storages:
            storages[layout.storage] = torch.zeros(layout.storage_bytes, dtype=torch.uint8)
        storage = storages[layout.storage].untyped_storage()
        result = tensor.new_empty(0).set_(storage, layout.offset, tensor.shape, layout.strides)
        # An expanded dimension is written once.
        once = tuple(slice(None if stride else 1) for stride in layout.strides)
        result[once].copy_(tensor[once])
        return result


def _is_plain_view(view: Any, source: Any) -> bool:
    return len({(x.dtype, x.is_conj(), x.is_neg()) for x in (view, source)}) == 1
