"""Interprets a kernel's steps for one call, and turns them into segments of dispatches."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from .._drivers import copy_kernel
from .._drivers.commands import Settings
from .._errors import ArgumentValueError, ProgramError
from .._format import steps
from .._format.description import KernelDescription
from .._format.elements import INDEX_LIMIT, Element
from .._format.expressions import Expression, signed
from .._format.values import DTYPES, Shape, storage_bits
from .connection import PADDING
from .grid import chosen_grid, covering_grid, exact_grid
from .module import Module
from .segments import Draft, Segment, SegmentBuilder, Storage, Terms
from .tape import Call, Formula, Tape, Term, value_of, values_of

MAX_SEGMENT_DISPATCHES = 1 << 14  # A long loop runs in pieces, so that its memory is bounded.
_VARIABLE_LIMIT = 1 << 1024  # A loop that squares a variable would fill the host's memory.


class Numbers(NamedTuple):
    """What a segment needs to run, and may differ from call to call."""

    settings: Settings
    rows: Sequence[tuple[int, ...]]  # Of the table of parameters.
    result_sizes: Sequence[tuple[int, int]]  # The slot and bytes of each that is allocated so far.
    result_shapes: Sequence[Shape]  # After the last segment.


# Runs a segment. It is also given any storage whose first bytes it must then return.
Submit = Callable[[Segment, Numbers, Storage | None], int]


class Trace:
    """The slots of a call are its buffers' numbers, up to the first temporary."""

    def __init__(
        self,
        module: Module,
        kernel: KernelDescription,
        call: Call,
        fixed_sizes: Sequence[int],
        submit: Submit,
        *,
        earlier_traces: int | None,
    ) -> None:
        """`fixed_sizes` are those of the constants, the weights and any flag.

        There is no formula if `earlier_traces` is None.
        """
        self._connection = module.connection
        self._kernel = kernel
        self._call = call
        self._submit = submit
        self._tape = Tape(kernel.arguments, call, is_recording=earlier_traces is not None)
        self._term = self._tape.term
        self._arrays = [at for at, value in enumerate(kernel.arguments) if value.shape is not None]
        self._results = range(len(self._arrays), len(self._arrays) + len(kernel.results))
        self._updated_slots = {
            self._results[result]: self._arrays.index(argument)
            for result, argument in kernel.updates
            if result in call.in_place
        }
        self._buffers = {slot: self._argument(slot) for slot in range(len(self._arrays))}
        for slot, size in enumerate(fixed_sizes, self._results.stop):
            self._buffers[slot] = Storage(size, slot)
        self._result_sizes: dict[int, Term] = {}
        self._temporaries: dict[int, Storage] = {}
        slots = self._results.stop + len(fixed_sizes)
        self._builder = SegmentBuilder(module, self._tape, slots, has_headroom=bool(earlier_traces))

    def run(self) -> tuple[Segment, Numbers, Formula | None]:
        """Submit all segments but the last, and return that one."""
        self._run(self._kernel.steps)
        shapes = tuple(map(self._result_shape, range(len(self._results))))
        segment, terms = self._end_segment((), shapes)
        return segment, Numbers(*values_of(terms)), self._tape.formula(terms)

    def _run(self, block: steps.Steps) -> None:
        for action, path in block:
            if len(self._builder.drafts) >= MAX_SEGMENT_DISPATCHES:
                self._flush(None)
            try:
                _HANDLERS[type(action)](self, action)
            except _UnallocatedError as error:
                raise ProgramError(
                    f"invalid launch description: {path} uses buffer {error}, which is not "
                    "allocated"
                ) from None

    def _flush(self, wanted: Storage | None) -> int:
        segment, terms = self._end_segment(self._temporaries.values(), ())
        return self._submit(segment, Numbers(*values_of(terms)), wanted)

    def _end_segment(
        self, kept: Iterable[Storage], shapes: tuple[Terms, ...]
    ) -> tuple[Segment, tuple[object, ...]]:
        segment, settings, rows = self._builder.finish(kept)
        return segment, (settings, rows, tuple(self._result_sizes.items()), shapes)

    def _argument(self, slot: int) -> Storage:
        position, rank = self._arrays[slot], len(self._call.shapes[slot])
        shape = tuple(self._term(("dim", position, axis)) for axis in range(rank))
        return Storage(self._buffer_size(shape, self._kernel.arguments[position].element), slot)

    def _storage(self, buffer: int) -> Storage:
        storage = self._temporaries.get(buffer) or self._buffers.get(buffer)
        if storage is None:
            raise _UnallocatedError(buffer)
        return storage

    def _define(self, buffer: int, size: Term) -> Storage:
        if buffer in self._results:
            self._result_sizes[buffer] = size
            slot = self._updated_slots.get(buffer, buffer)
            storage = self._buffers[buffer] = Storage(size, slot)
        else:
            storage = self._temporaries[buffer] = Storage(size)
        return storage

    def _buffer_size(self, shape: Terms, element: Element) -> Term:
        tape, connection, dtype = self._tape, self._connection, DTYPES[element.name][0]
        size = connection.buffer_size(values_of(shape), dtype)
        if all(isinstance(each, int) for each in shape):
            return size
        count = reduce(lambda x, y: tape.apply("mul", x, y), shape)
        for each in shape:
            if each is not count:
                tape.assume_between(0, each, INDEX_LIMIT - 1)
        bits = storage_bits(dtype)
        # Whether a kernel can bind the array decides which code it runs.
        bindable = 8 * connection.max_binding_bytes // bits
        least, most = 0, bindable
        if value_of(count) > bindable:
            least, most = bindable + 1, 8 * connection.max_array_bytes // bits
        tape.assume_between(least, count, min(most, INDEX_LIMIT - 1))
        units = tape.apply("ceildiv", count, 8 * PADDING // bits)
        return tape.apply("mul", tape.apply("max", units, 1), PADDING)

    def _result_shape(self, position: int) -> Terms:
        element, sizes, _ = self._kernel.results[position]
        shape = tuple(map(self._term, sizes or ()))
        needed = self._buffer_size(shape, element)
        size = self._result_sizes[self._results[position]]
        if value_of(needed) > value_of(size):
            raise ProgramError(
                f"invalid launch description: result {position} of {self._kernel.name!r} has "
                f"shape {values_of(shape)}, but only {value_of(size)} bytes"
            )
        if needed is not size:
            self._tape.assume(needed, "<=", size)
        return shape

    def _set(self, step: steps.Set) -> None:
        terms = {variable: self._term(value) for variable, value in step.assignments}
        for term in terms.values():
            magnitude = abs(value_of(term))
            if magnitude >= _VARIABLE_LIMIT:
                raise ArgumentValueError("a size is far past the 32-bit index type")
            most = max(magnitude, 1 << 64)
            self._tape.assume_between(-most, term, most)
        self._tape.variables.update(terms)

    def _check(self, step: steps.Check) -> None:
        left, right = self._term(step.left), self._term(step.right)
        x, y = value_of(left), value_of(right)
        if not steps.RELATIONS[step.relation](x, y):
            raise ArgumentValueError(f"{step.message} ({x} {step.relation} {y} is false)")
        self._tape.assume(left, step.relation, right)

    def _allocate(self, step: steps.Allocate) -> None:
        shape = tuple(map(self._term, step.shape))
        self._define(step.buffer, self._buffer_size(shape, step.element))

    def _copy(self, step: steps.Copy) -> None:
        source = self._storage(step.source)
        self._fill(self._define(step.target, source.size), source)

    def _overwrite(self, step: steps.Overwrite) -> None:
        source, target = self._storage(step.source), self._storage(step.target)
        if value_of(source.size) < value_of(target.size):
            raise ProgramError(
                f"invalid launch description: {self._kernel.name!r} copies buffer {step.source} "
                "to a larger argument"
            )
        self._tape.assume(target.size, "<=", source.size)
        self._fill(target, source)

    def _fill(self, target: Storage, source: Storage) -> None:
        tape = self._tape
        if source.slot is None or source.slot != target.slot:
            threads = tape.apply("floordiv", target.size, copy_kernel.THREAD_BYTES)
            workgroups = tape.apply("ceildiv", threads, copy_kernel.THREADS)
            grid = covering_grid(tape, workgroups, self._connection.features.max_grid)
            draft = Draft(copy_kernel.ENTRY_POINT, (source, target), (threads,), grid)
            self._builder.drafts.append(draft)

    def _free(self, step: steps.Free) -> None:
        self._temporaries.pop(step.buffer, None)

    def _move(self, step: steps.Move) -> None:
        moved = list(map(self._storage, step.sources))
        for source in step.sources:
            del self._temporaries[source]
        self._temporaries.update(zip(step.targets, moved, strict=True))

    def _dispatch(self, step: steps.Dispatch) -> None:
        max_grid = self._connection.features.max_grid
        entry_point = self._kernel.entry_points[step.entry_point]
        try:
            grid = tuple(map(self._term, step.grid))
            if len(grid) == 1:
                grid = covering_grid(self._tape, grid[0], max_grid)
            else:
                grid = grid or chosen_grid(self._call.grid, self._kernel.known_grid)
                grid = exact_grid(self._tape, grid, entry_point.workgroup_size, max_grid)
        except ArgumentValueError as error:
            raise step.error(str(error)) from None
        if 0 not in grid:
            words = tuple(self._word(step, each) for each in step.parameters)
            storages = list(map(self._storage, step.buffers))
            self._builder.drafts.append(Draft(entry_point, storages, words, grid, step.place))

    def _word(self, step: steps.Dispatch, parameter: Expression) -> Term:
        term = self._term(parameter)
        if isinstance(parameter, tuple) and parameter[0] in ("bits", "dim"):  # These always fit.
            return term
        if not -INDEX_LIMIT <= value_of(term) < 2 * INDEX_LIMIT:
            raise step.error(f"a size of {value_of(term)} is past the 32-bit index type")
        self._tape.assume_between(-INDEX_LIMIT, term, 2 * INDEX_LIMIT - 1)
        return self._tape.apply("mod", term, 1 << 32)

    def _read(self, step: steps.Read) -> None:
        code, bits = self._flush(self._storage(step.buffer)), step.element.bits
        self._tape.variables[step.variable] = code & 1 if bits == 1 else signed(code, bits)

    def _if(self, step: steps.If) -> None:
        self._run(step.then if self._tape.is_true(self._term(step.condition)) else step.otherwise)

    def _loop(self, step: steps.Loop) -> None:
        self._run(step.before)
        while self._tape.is_true(self._term(step.condition)):
            self._run(step.body)
            self._run(step.before)


class _UnallocatedError(Exception):
    """A step uses a temporary that is freed or moved, or that only another branch allocates."""


_HANDLERS: dict[type, Callable[[Trace, Any], None]] = {
    steps.Set: Trace._set,
    steps.Check: Trace._check,
    steps.Allocate: Trace._allocate,
    steps.Copy: Trace._copy,
    steps.Overwrite: Trace._overwrite,
    steps.Free: Trace._free,
    steps.Move: Trace._move,
    steps.Dispatch: Trace._dispatch,
    steps.Read: Trace._read,
    steps.If: Trace._if,
    steps.Loop: Trace._loop,
}
