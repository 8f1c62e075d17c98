"""Interprets a kernel's steps for one call, and turns them into segments of commands."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._drivers import commands
from .._errors import ArgumentValueError, ProgramError
from .._format import steps
from .._format.description import MAX_DIRECT_PARAMETERS, KernelDescription
from .._format.elements import Value
from .._format.expressions import signed
from .._format.values import DTYPES, DType, Shape
from .arena import Arena
from .arithmetic import Arithmetic
from .connection import Connection
from .grid import chosen_grid, covering_grid
from .module import Module
from .replay import Tape
from .segments import Segment, SegmentBuilder, Storage

NO_FAILURE = 0xFFFFFFFF  # In the assertion flag.
MAX_SEGMENT_COMMANDS = 1 << 14  # A long loop runs in pieces, so that its memory is bounded.
_MAX_TAPE_STEPS = 1 << 16


class PreparedKernel(NamedTuple):
    """What all calls of a kernel share."""

    description: KernelDescription
    connection: Connection
    module: Module
    arena: Arena
    pipelines: Sequence[commands.Pipeline]  # By entry point.
    fixed: Mapping[int, Storage]  # The constants and the weights, by buffer number.


class Call(NamedTuple):
    """All that the steps can know of the arguments without the device."""

    facts: Sequence[Any]  # The shape of each array and the bits of each scalar.
    array_sizes: Sequence[int]  # Padded.
    grid: Shape | None


class Result(NamedTuple):
    shape: Shape
    dtype: DType
    is_scalar: bool


# Takes a segment. If that ends in a "read" step, it runs it and returns the bits fetched last.
Submit = Callable[[Segment], int]


class Trace:
    """A segment of a kernel with assertions fetches the flag, before the value of any "read"."""

    def __init__(self, kernel: PreparedKernel, call: Call, submit: Submit) -> None:
        self._kernel = kernel
        self._call = call
        self._submit = submit
        self._arithmetic = Arithmetic(call.facts)
        self._value = self._arithmetic.value
        self.tape: Tape | None = []  # None once it is too long to keep.
        self._buffers = dict(kernel.fixed)
        for slot, size in enumerate(call.array_sizes):
            self._buffers[slot] = Storage(size, slot)
        first_result = len(call.array_sizes)
        self._results = range(first_result, first_result + len(kernel.description.results))
        self._result_sizes: dict[int, int] = {}
        self._temporaries: dict[int, Storage] = {}
        self._builder = SegmentBuilder(kernel.arena, self._results.stop)
        self._dispatched: set[commands.Pipeline] = set()  # In this segment.
        self._flag: Storage | None = None
        if kernel.description.assertions:
            self._flag = self._written([NO_FAILURE])
            self._temporaries[self._results.stop + len(kernel.fixed)] = self._flag

    def run(self) -> tuple[Segment, list[Result]]:
        """Submit all segments but the last, and return that one with the results."""
        self._run(self._kernel.description.steps)
        values = enumerate(self._kernel.description.results)
        results = [self._result(position, value) for position, value in values]
        self._fetch(self._flag)
        return self._end_segment(()), results

    def _run(self, block: steps.Steps) -> None:
        for action, path in block:
            if len(self._builder.commands) >= MAX_SEGMENT_COMMANDS:
                self._flush()
            try:
                _HANDLERS[type(action)](self, action)
            except _UnallocatedError as error:
                raise ProgramError(
                    f"invalid launch description: {path} uses buffer {error}, which is not "
                    "allocated"
                ) from None

    def _flush(self, wanted: Storage | None = None) -> int:
        self._fetch(self._flag)
        self._fetch(wanted)
        segment = self._end_segment(self._temporaries.values())
        self._builder = SegmentBuilder(self._kernel.arena, self._results.stop)
        return self._submit(segment)

    def _end_segment(self, kept: Iterable[Storage]) -> Segment:
        self._kernel.module.compile(self._dispatched)
        self._dispatched.clear()
        return self._builder.finish(kept, self._result_sizes)

    def _note(self, step: steps.Set | steps.Check | steps.Dispatch) -> None:
        if self.tape is not None and len(self.tape) < _MAX_TAPE_STEPS:
            self.tape.append((step, len(self._builder.commands)))
        else:
            self.tape = None

    def _storage(self, buffer: int) -> Storage:
        storage = self._temporaries.get(buffer) or self._buffers.get(buffer)
        if storage is None:
            raise _UnallocatedError(buffer)
        return storage

    def _define(self, buffer: int, size: int) -> Storage:
        if buffer in self._results:
            self._result_sizes[buffer] = size
            storage = self._buffers[buffer] = Storage(size, buffer)
        else:
            storage = self._temporaries[buffer] = Storage(size)
        return storage

    def _written(self, words: Sequence[int]) -> Storage:
        """Return a new temporary that holds these words."""
        storage = Storage(self._kernel.connection.buffer_size((len(words),), DTYPES["ui32"][0]))
        content = struct.pack(f"<{len(words)}I", *words)
        self._builder.commands.append(commands.Write(self._builder.use(storage), content))
        return storage

    def _fetch(self, storage: Storage | None) -> None:
        if storage:
            self._builder.commands.append(commands.Fetch(self._builder.use(storage)))

    def _result(self, position: int, value: Value) -> Result:
        shape, dtype = tuple(map(self._value, value.shape or ())), DTYPES[value.element.name][0]
        size = self._result_sizes[self._results[position]]
        if self._kernel.connection.buffer_size(shape, dtype) > size:
            raise ProgramError(
                f"invalid launch description: result {position} of "
                f"{self._kernel.description.name!r} has shape {shape}, but only {size} bytes"
            )
        return Result(shape, dtype, value.shape is None)

    def _set(self, step: steps.Set) -> None:
        self._arithmetic.assign(step)
        self._note(step)

    def _check(self, step: steps.Check) -> None:
        self._arithmetic.check(step)
        self._note(step)

    def _allocate(self, step: steps.Allocate) -> None:
        shape, dtype = tuple(map(self._value, step.shape)), DTYPES[step.element.name][0]
        self._define(step.buffer, self._kernel.connection.buffer_size(shape, dtype))

    def _copy(self, step: steps.Copy) -> None:
        source = self._storage(step.source)
        target = self._define(step.target, source.size)
        builder = self._builder
        builder.commands.append(commands.Copy(builder.use(source), builder.use(target)))

    def _free(self, step: steps.Free) -> None:
        self._temporaries.pop(step.buffer, None)

    def _move(self, step: steps.Move) -> None:
        moved = list(map(self._storage, step.sources))
        for source in step.sources:
            del self._temporaries[source]
        self._temporaries.update(zip(step.targets, moved, strict=True))

    def _dispatch(self, step: steps.Dispatch) -> None:
        kernel, builder = self._kernel, self._builder
        max_grid = kernel.connection.features.max_grid
        try:
            if step.workgroups is None:
                grid = chosen_grid(self._call.grid, kernel.description, max_grid)
            else:
                grid = covering_grid(self._value(step.workgroups), max_grid)
        except ArgumentValueError as error:
            raise step.error(str(error)) from None
        if 0 in grid:
            return
        words = self._arithmetic.words(step)
        storages = list(map(self._storage, step.buffers))
        if len(words) > MAX_DIRECT_PARAMETERS:
            storages.append(self._written(words))
            words = ()
        elif words:
            self._note(step)
        regions = tuple(map(builder.use, storages))
        pipeline = kernel.pipelines[step.entry_point]
        self._dispatched.add(pipeline)
        builder.commands.append(commands.Dispatch(pipeline, regions, words, grid, step.place))

    def _read(self, step: steps.Read) -> None:
        code, bits = self._flush(self._storage(step.buffer)), step.element.bits
        self._arithmetic.variables[step.variable] = code & 1 if bits == 1 else signed(code, bits)

    def _if(self, step: steps.If) -> None:
        self._run(step.then if self._value(step.condition) else step.otherwise)

    def _loop(self, step: steps.Loop) -> None:
        self._run(step.before)
        while self._value(step.condition):
            self._run(step.body)
            self._run(step.before)


class _UnallocatedError(Exception):
    """A step uses a temporary that is freed or moved, or that only another branch allocates."""


_HANDLERS: dict[type, Callable[[Trace, Any], None]] = {
    steps.Set: Trace._set,
    steps.Check: Trace._check,
    steps.Allocate: Trace._allocate,
    steps.Copy: Trace._copy,
    steps.Free: Trace._free,
    steps.Move: Trace._move,
    steps.Dispatch: Trace._dispatch,
    steps.Read: Trace._read,
    steps.If: Trace._if,
    steps.Loop: Trace._loop,
}
