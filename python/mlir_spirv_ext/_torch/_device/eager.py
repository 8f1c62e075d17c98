"""Runs an op outside a graph. What it finds out about a call, it keeps for the next one like it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from .. import _generator, _runtime
from .._layouts import Form
from .._ops.elementwise import POWERS
from .._ops.storage import read_view
from .._table import LEAVES, find
from . import internals, tensors
from .programs import AnyNumber, AnySize, AnyTensor, Constant, Program, compile_op
from .tensors import Layout, Storage

_MOST_LAUNCHES = 2048
_LARGE = 1 << 18
"""The bytes from which a matrix is taken for a weight, of which a model has few shapes."""
_USUAL_DEPTHS = {8, 16, 32, *range(64, 4097, 64)}
"""A product of a known depth up to 4,096 is one dispatch, where that of any depth is two."""
_FIRST = {0: 0}
_CPU = torch.device("cpu")
_Tensor = torch.Tensor


class Launch(NamedTuple):
    program: Program
    operands: list[Layout]
    sizes: list[int]
    like: Layout | None
    """If the operands were flattened, what the results stand for."""
    made: list[Any]
    """What `_layouts` gave at the first call, unless sizes come from data."""

    def results(self, arrays: Sequence[_runtime.Array]) -> list[Any]:
        if not (made := self.made):
            made = _layouts(self.program, arrays, self.like)
            if not self.program.has_sizes_from_data:
                self.made[:] = made
        return [
            each and (each[1], tensors.holding(arrays[each[0]], each[1].size, each[2]))
            for each in made
        ]


def _element_kind(formal: Any) -> str:
    kind = formal.real_type
    while hasattr(kind, "getElementType"):
        kind = kind.getElementType()
    return str(kind.kind())


def _layouts(program: Program, arrays: Sequence[Any], like: Layout | None) -> list[Any]:
    """For each result: the number of its array, its layout, and the layout that the array has."""
    layouts, numbered = list[Any](), enumerate(arrays)
    for result in program.results:
        if result is None:
            layouts.append(None)
            continue
        (number, array), (dtype, form) = next(numbered), result
        shaped = tensors.layout(tuple(array.shape[dim] for dim in form.inverse), dtype, form)
        meant = tensors.layout(like.shape, dtype, like.form) if like else shaped
        layouts.append((number, meant, shaped if array.dtype == shaped.array_dtype else None))
    return layouts


class Operator:
    """An op that returns new tensors, and changes none."""

    def __init__(self, op: Any) -> None:
        self._op, self._formals = op, internals.schema(op).arguments
        self._name: str = op.overloadpacket.__name__
        self._names = [formal.name for formal in self._formals]
        kinds = dict(zip(self._names, map(_element_kind, self._formals), strict=True))
        is_range = self._name == "arange"  # Its numbers decide a size.
        self._size_names = {
            name for name, kind in kinds.items() if kind == "SymIntType" or is_range
        }
        # PyTorch's decompositions branch on numbers. The rules of leaves do not.
        self._number_names = {
            name
            for name, kind in kinds.items()
            if kind in ("NumberType", "TensorType") and find(LEAVES, op) and not is_range
        }
        self._launches: dict[tuple[Any, ...], Launch] = {}
        self._programs: defaultdict[Any, list[Program]] = defaultdict(list)

    def __call__(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [each and each[0].tensor(each[1]) for each in self.run(args, kwargs)]

    def run(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], replaces: bool = False
    ) -> list[Any]:
        """Give each result's layout and storage, or None where the op leaves one out.

        If it `replaces`, the first result may take the first tensor's memory.
        """
        launch, arguments, storages = self.prepare(args, kwargs)
        replaces = replaces and storages.count(storages[0]) == 1
        return launch.results(launch.program.function(arguments, _FIRST if replaces else None))

    def prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Launch, list[Any], list[Storage]]:
        """Give what to launch, its arguments, and the storages that those read."""
        key: list[Any] = [torch.get_default_dtype(), _runtime.home(), *kwargs]
        storages: list[Storage] = []
        numbers: list[Any] = []
        self._sort(zip(self._names, args), key, storages, numbers)
        if kwargs:
            self._sort(kwargs.items(), key, storages, numbers)
        launch = self._launches.get(whole_key := tuple(key))
        if launch is None:
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches.clear()
            launch = self._launches[whole_key] = self._plan(
                self._by_name(args, kwargs), key, numbers
            )

        program, operands, sizes, _, _ = launch
        arguments = [*map(Layout.array, operands, storages), *sizes, *numbers]
        if program.draws:
            own = self._by_name(args, kwargs).get("generator")
            arguments += (
                _generator.key_from_cpu(own) if own else _generator.default.take(program.draws)
            )
        return launch, arguments, storages

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self._names, args, strict=False)), **kwargs}

    def _sort(
        self, given: Iterable[Any], key: list[Any], storages: list[Storage], numbers: list[Any]
    ) -> None:
        """Sort named arguments into what chooses the launch, and what changes freely."""
        for name, value in given:
            if isinstance(value, _Tensor):
                if value.is_cpu and value.dim() and name != "indices":
                    raise RuntimeError(
                        f"Expected all tensors to be on the same device, but {name} of "
                        f"{self._op.overloadpacket} is on cpu, and another on {tensors.device()}"
                    )
                found, storage = tensors.locate(value)
                key.append(found)
                storages.append(resident(value)[1] if storage is None else storage)
            elif (kind := type(value)) is list or kind is tuple:
                key.append(len(value))
                self._sort([(name, each) for each in value], key, storages, numbers)
            elif self._is_free(name, value):
                key.append(kind)
                numbers.append(value)
            elif kind is not torch.Generator:
                key.append(repr(value))

    def _is_free(self, name: str, value: Any) -> bool:
        """Whether a number is passed at run time. That depends on no earlier call, so no bit does."""
        if type(value) not in (int, float) or name not in self._number_names:
            return False
        if name in ("alpha", "beta"):
            return value not in (0, 1)
        return name != "exponent" or not (value in POWERS or value < 0)

    def _plan(self, given: Mapping[str, Any], key: list[Any], numbers: list[Any]) -> Launch:
        operands = [each for each in key if isinstance(each, Layout)]
        keeps_form = given.get("memory_format") in (None, torch.preserve_format)
        like = self._common_layout(operands) if keeps_form else None
        if like:
            flat, form = (math.prod(like.shape),), Form((0,))
            operands = [tensors.layout(flat, x.dtype, form) if x.shape else x for x in operands]
        remaining, sizes = iter(operands), list[int]()

        def abstract_size(size: int) -> Any:
            if not 1 < size < 2**31:
                return size
            sizes.append(size)
            return AnySize

        def abstract(name: str, value: Any) -> Any:
            if isinstance(value, _Tensor):
                found = next(remaining)
                fixed = self._fixed_dims(name, found, operands)
                shape = tuple(
                    n if d in fixed else abstract_size(n) for d, n in enumerate(found.shape)
                )
                return AnyTensor(shape, found.dtype, found.form)
            if isinstance(value, list | tuple):
                return tuple(abstract(name, each) for each in value)
            if name in given and self._is_free(name, value):
                return AnyNumber(type(value))
            if name in self._size_names and type(value) is int and abstract_size(value) is AnySize:
                return AnySize
            value = {"device": _CPU, "generator": None}.get(name, value)
            return Constant(value, repr(value))

        pattern = tuple(abstract(x.name, given.get(x.name, x.default_value)) for x in self._formals)
        programs = self._programs[pattern, key[0], key[1]]
        program = next((each for each in programs if each.accepts(sizes)), None)
        if program is None:
            programs.append(program := compile_op(self._op, pattern, sizes, numbers))
        return Launch(program, operands, [sizes[i] for i in program.passed_sizes], like, [])

    def _fixed_dims(self, name: str, found: Layout, operands: list[Layout]) -> Sequence[int]:
        """The sizes of an operand that are part of the program, for speed."""
        if name == "weight" and "convolution" in self._name:
            return range(2, len(found.shape))
        if "_flash_attention_" in self._name:  # The heads, and their depth.
            return (1,) if name == "attn_mask" else (1, 3)
        if name != "mat2" or self._name not in ("mm", "addmm") or len(found.shape) != 2:
            return ()
        if operands[-2].shape[:1] == (1,) and found.size >= _LARGE:
            return 0, 1
        return (0,) if found.shape[0] in _USUAL_DEPTHS else ()

    def _common_layout(self, operands: list[Layout]) -> Layout | None:
        """Elementwise, tensors that are laid out alike are vectors: one program serves any rank."""
        is_elementwise = torch.Tag.pointwise in self._op.tags or self._name in ("copy", "fill")
        shaped = [each for each in operands if each.shape]
        if is_elementwise and len({(each.shape, each.form) for each in shaped}) == 1:
            return None if shaped[0].form.expanded else shaped[0]
        return None


operator = cache(Operator)


def resident(tensor: Any, form: Form | None = None) -> tuple[Layout, Storage]:
    """Give a storage on the device that holds just this tensor. It is a copy only if it must be."""
    found, storage = tensors.locate(tensor, form)
    if storage is not None:
        return found, storage
    if tensor.is_cpu:
        return found, tensors.upload(tensor, found)
    if tensor.is_conj():
        return resident(tensor.conj().conj_physical(), form)
    if (flat := tensors.flattened_storage(tensor)) is None:
        in_bytes = Form((*found.form.order, tensor.dim()), found.form.expanded)
        return found, resident(tensors.byte_by_byte(tensor), in_bytes)[1]
    strides = [tensor.stride(dim) for dim in found.form.order]
    (copy,) = operator(read_view)(flat, found.stored, strides, tensor.storage_offset())
    return found, (-copy if tensor.is_neg() else copy).untyped_storage()
