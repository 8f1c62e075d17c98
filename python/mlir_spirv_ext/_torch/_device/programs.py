"""Compiles one op for all arguments of a pattern: any sizes above 1, and any numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from ..._executable import CompileError
from .. import _runtime
from .._builder import Unsupported
from .._layouts import Form, traced_form
from .._lowering import Lowering
from . import internals


class UnsupportedOp(CompileError, NotImplementedError):
    """PyTorch raises the second for an op that a device lacks."""


class AnySize:
    """Stands for an integer above 1."""


class AnyNumber(NamedTuple):
    kind: type


class AnyTensor(NamedTuple):
    shape: tuple[Any, ...]
    dtype: Any
    form: Form


class Constant(NamedTuple):
    value: Any
    text: str
    """It tells 1 from 1.0, and 0.0 from -0.0."""


class Program(NamedTuple):
    """Its function takes the tensors, some of the sizes, the numbers, and a key if it draws."""

    function: _runtime.Function
    source: str
    accepts: Callable[[Sequence[int]], bool]
    passed_sizes: list[int]
    results: list[tuple[Any, Form] | None]
    """The dtype and the form of each tensor that the op returns."""
    has_sizes_from_data: bool
    draws: int


class _Trace:
    """The op on fake tensors of the CPU, so that it is lowered just as for those."""

    def __init__(self, sizes: Sequence[int], numbers: Sequence[Any], is_static: bool) -> None:
        self.tracer, self._is_static = internals.Tracer(), is_static
        self._sizes: Iterator[int] = iter(sizes)
        self._numbers = iter(numbers)
        self.tensors: list[tuple[Any, Form]] = []
        self.unknowns: list[Any] = []

    def build(self, pattern: Any) -> tuple[Any, Any]:
        """Give an argument twice. PyTorch sees the numbers of this call, and the rule symbols."""
        if isinstance(pattern, Constant):
            return pattern.value, pattern.value
        if isinstance(pattern, AnyNumber):
            self.unknowns.append(self.tracer.unknown(pattern.kind))
            return next(self._numbers), self.unknowns[-1]
        if isinstance(pattern, AnyTensor):
            shape = [self._size() if size is AnySize else size for size in pattern.shape]
            strides = pattern.form.strides(shape)
            fake = torch.empty_strided(shape, strides, dtype=pattern.dtype, device="cpu")
            self.tensors.append((fake, pattern.form))
            return fake, fake
        if pattern is AnySize:
            return (size := self._size()), size
        pairs = list(map(self.build, pattern))
        return [seen for seen, _ in pairs], [lowered for _, lowered in pairs]

    def _size(self) -> Any:
        return next(self._sizes) if self._is_static else self.tracer.size(next(self._sizes))


def _number_dtype(unknown: Any, tensors: list[Any], outputs: list[Any]) -> Any:
    """A float has 64 bits only where they count, since a device may lack them."""
    if isinstance(unknown, torch.SymInt):
        return torch.int64
    is_wide = any(x.dtype in (torch.float64, torch.complex128) for x in (*tensors, *outputs))
    is_whole = any(x.dtype in (torch.int32, torch.int64) for x in outputs)
    return torch.float64 if is_wide or is_whole else torch.float32


def _compile(op: Any, pattern: Any, trace: _Trace, sizes: Sequence[int]) -> Program:
    tracer, formals = trace.tracer, internals.schema(op).arguments

    def split(values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        pairs = list(zip(formals, values, strict=True))
        named = {formal.name: value for formal, value in pairs if formal.kwarg_only}
        return [value for formal, value in pairs if not formal.kwarg_only], named

    with tracer.tracing():
        with tracer.mode:
            seen, lowered = map(split, trace.build(pattern))
            traced = op(*seen[0], **seen[1])
        returned = [] if traced is None else tree_leaves(traced)
        outputs = [each for each in returned if each is not None]
        lowering = Lowering(tracer.mode)
        lowering.builder.move_to(op.overloadpacket)
        for fake, form in trace.tensors:
            lowering.add_argument(fake, form)
        passed = [i for i, size in enumerate(tracer.sizes) if lowering.lacks(size)]
        for position in passed:
            lowering.add_argument(tracer.sizes[position])
        for unknown in trace.unknowns:
            dtype = _number_dtype(unknown, [fake for fake, _ in trace.tensors], outputs)
            lowering.add_number(unknown, dtype)
        lowering.take_arguments()
        lowering.lower(op, *lowered, traced)
        results = [None if x is None else (x.dtype, Form(traced_form(x).order)) for x in returned]
        forms = [each[1] for each in results if each]
        source = lowering.finish(list(map(lowering.stored, outputs, forms)))
    accepts = tracer.guard() if tracer.sizes else list(sizes).__eq__
    function = _runtime.Function(source, {"device": _runtime.home()})
    is_from_data = any(map(free_unbacked_symbols, outputs))
    return Program(function, source, accepts, passed, results, is_from_data, lowering.builder.draws)


def compile_op(op: Any, pattern: Any, sizes: Sequence[int], numbers: Sequence[Any]) -> Program:
    """The program holds for these sizes, and for the others that it `accepts`."""
    if sizes:
        try:
            return _compile(op, pattern, _Trace(sizes, numbers, is_static=False), sizes)
        except Exception:  # noqa: BLE001, S110  # If the sizes are at fault, the next error shows them.
            pass
    try:
        return _compile(op, pattern, _Trace(sizes, numbers, is_static=True), sizes)
    except Unsupported as error:
        raise unsupported(op, str(error)) from None
    except internals.UNTRACEABLE:
        raise unsupported(op) from None


@lru_cache(256)
def repeated(source: str, count: int, device: Any) -> _runtime.Function:
    """A function of one result so many times over, each with arguments of its own."""
    signature, _, body = source.partition("\n")
    types, result = re.findall(r"%\d+: ([^,)]+)", signature), signature.split(" -> ")[1][1:-3]
    names = [[f"%a{row}_{i}" for i in range(len(types))] for row in range(count)]
    parameters = ", ".join(f"{x}: {t}" for row in names for x, t in zip(row, types, strict=True))
    results = ", ".join([result] * count)
    lines = [
        signature.replace("@main", "private @one"),
        body,
        f"func.func @main({parameters}) -> ({results}) {{",
        *(
            f"%r{i} = call @one({', '.join(row)}) : ({', '.join(types)}) -> {result}"
            for i, row in enumerate(names)
        ),
        f"return {', '.join(f'%r{i}' for i in range(count))} : {results}\n}}",
    ]
    return _runtime.Function("\n".join(lines), {"device": device})


def unsupported(op: Any, case: str = "") -> Exception:
    return UnsupportedOp(
        f"{f'{op.overloadpacket} is not supported {case}'.rstrip()}; "
        'to run it on the CPU, move its tensors from "spirv" with .cpu()'
    )
