"""The ops on lists of tensors that eager optimisers use, with many tensors to a launch."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from . import copies, internals, tensors
from .eager import operator
from .programs import repeated

_aten = torch.ops.aten
_ANY = "Scalar", "ScalarList", "List", "Tensor"
# The op for one tensor, and the overloads on lists that are a loop of it.
_OPS = {
    **dict.fromkeys((_aten.add.Tensor, _aten.mul.Tensor, _aten.div.Tensor), _ANY),
    **dict.fromkeys((_aten.addcmul.default, _aten.addcdiv.default, _aten.lerp.Scalar), _ANY[:2]),
    _aten.sqrt.default: ("default",),
}
_BATCH = 16
_kernels = torch.library.Library("aten", "IMPL")


def _rows(name: str, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any]]:
    if any(type(each) is list and len(each) != len(args[0]) for each in args):
        raise RuntimeError(f"the lists of aten._foreach_{name} must have the same length")
    columns = [each if type(each) is list else [each] * len(args[0]) for each in args]
    for row in zip(*columns, strict=True):
        # Only `addcmul` and `addcdiv` have a fourth argument, which they take by name.
        yield (row[:3], {"value": row[3]}) if row[3:] else (row, kwargs)


def _is_plain(row: Any) -> bool:
    """Whether the result is like the first tensor, as in an optimiser."""
    first = row[0]
    for each in row:
        if isinstance(each, torch.Tensor):
            if each.dtype != first.dtype or (each.shape != first.shape and each.dim()):
                return False
        elif type(each) is complex:
            return False
    return first.is_floating_point() and not first.is_cpu


def _are_apart(prepared: list[Any], rows: list[Any]) -> bool:
    """Whether each row writes a whole storage that no other row uses, so that order is free."""
    uses = Counter([id(x) for _, _, storages in prepared for x in set(storages)])
    return all(
        uses[id(storages[0])] == 1 and storages[0] is row[0].untyped_storage()
        for (_, _, storages), (row, _) in zip(prepared, rows, strict=True)
    )


def _launch(prepared: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each row's number and result."""
    by_function = defaultdict(list)
    for number, (launch, _, _) in enumerate(prepared):
        by_function[launch.program.function].append(number)
    for function, numbers in by_function.items():
        source = prepared[numbers[0]][0].program.source
        while numbers:
            count = _BATCH if len(numbers) >= _BATCH else 1
            batch, numbers = numbers[:count], numbers[count:]
            call = repeated(source, count, function.device) if count > 1 else function
            arrays = call([each for number in batch for each in prepared[number][1]])
            for number, array in zip(batch, arrays, strict=True):
                yield number, prepared[number][0].results((array,))[0]


@internals.opaque
def _each(op: Any, is_in_place: bool, *args: Any, **kwargs: Any) -> Any:
    name = op.overloadpacket.__name__
    rows, prepare = list(_rows(name, args, kwargs)), operator(op).prepare
    if len(rows) >= _BATCH and all(_is_plain(row) for row, _ in rows):
        prepared = [prepare(*row) for row in rows]
        if not is_in_place:
            results = dict(_launch(prepared))
            return [results[i][0].tensor(results[i][1]) for i in range(len(rows))]
        if _are_apart(prepared, rows):
            for number, (made, storage) in _launch(prepared):
                launch, _, (own, *_) = prepared[number]
                if made is launch.like:
                    tensors.take_over(own, storage)
                else:
                    copies.assign(rows[number][0][0], made, storage)
            return None
    one = getattr(torch.Tensor, name + "_" * is_in_place)
    looped = [one(*row, **named) for row, named in rows]
    return None if is_in_place else looped


def register() -> None:
    for op, overloads in _OPS.items():
        for suffix in "", "_":
            packet = getattr(_aten, f"_foreach_{op.overloadpacket.__name__}{suffix}")
            for overload in overloads:
                kernel = partial(_each, op, bool(suffix))
                _kernels.impl(getattr(packet, overload), kernel, "PrivateUse1")
