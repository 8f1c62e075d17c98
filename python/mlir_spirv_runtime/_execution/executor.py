"""Plans the calls of one kernel, and submits them."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._drivers.commands import Launch, Memory, Resource, Settings
from .._errors import ArgumentValueError
from .._format.description import KernelDescription, count_arrays
from .._format.values import Shape
from .cache import BoundedCache
from .connection import PADDING
from .flag import PRINTING_FLAG_BYTES, Flag
from .module import Module
from .segments import Segment, Storage
from .tape import Call, Formula, value_of
from .trace import Numbers, Submit, Trace

Runner: TypeAlias = Callable[[Launch, Settings, Sequence[Memory]], object]
"""Stands in for `Driver.submit`."""

_MAX_TEMPLATES, _MAX_TEMPLATE_COST = 16, 1 << 16
_READ_BYTES = 8
_NOTHING = Memory(Resource(None, lambda: None), 0, 0, 0)  # For a slot that no dispatch uses.


class Plan(NamedTuple):
    call: Call
    segment: Segment | None  # All of the call, unless it must be traced again as it runs.
    numbers: Numbers | None  # Of its last segment. None if they may depend on data.

    @property
    def repeats(self) -> bool:
        """Whether it is one launch, for which the host writes no table."""
        segment, numbers = self.segment, self.numbers
        return bool(segment and numbers and not numbers.rows and not segment.addressed)


class _Template(NamedTuple):
    """A trace, for all calls with its grid and its results in place that fit its formula."""

    call: Call
    segment: Segment
    formula: Formula


class TemporaryUse(NamedTuple):
    """The most bytes that a segment has had for its temporaries, and live in them at once."""

    reserved: int
    live_peak: int


class Executor:
    """Its user holds the connection's lock."""

    def __init__(self, module: Module, description: KernelDescription) -> None:
        self.temporary_use = TemporaryUse(0, 0)
        self._module = module
        self._description = description
        self._connection = module.connection
        self._first_result = count_arrays(description.arguments)
        self._fixed: list[Memory] | None = None  # The constants and the weights.
        # A call that waits has a flag of its own, so that Ctrl-C leaves no failure for later.
        self._flags: dict[bool, Flag] = {}
        self._flag_bytes = (
            PRINTING_FLAG_BYTES if description.prints else PADDING * description.has_flag
        )
        self._templates: list[_Template] = []  # The newest first.
        # By content, so that the driver knows a segment that a loop or a later call repeats.
        self._launches: BoundedCache[Launch] = BoundedCache()

    def plan(self, call: Call) -> Plan:
        """Take every step that needs no data, so that a failed check launches nothing."""
        for traced, segment, formula in self._templates:
            if traced.in_place == call.in_place and traced.grid == call.grid:
                numbers = formula.evaluate(call.shapes, call.scalars)
                if numbers:
                    return Plan(call, segment, Numbers._make(numbers))
        return Plan(call, None, None) if self._description.has_reads else self._trace_whole(call)

    def flag(self, *, waits: bool) -> Flag | None:
        """Return the flag for a call. One that `waits` must pass it to that wait."""
        if not self._flag_bytes:
            return None
        kernel, connection = self._description, self._connection
        is_new = waits not in self._flags
        flag = self._flags.get(waits) or Flag(connection.allocate(self._flag_bytes), kernel)
        if waits or is_new:
            flag.clear(connection.driver())
            self._flags[waits] = flag
        if not waits:
            connection.unchecked[flag] = None
        return flag

    def run(
        self, plan: Plan, memories: list[Any], flag: Flag | None, runner: Runner
    ) -> Sequence[Shape]:
        """Submit a call, and return the shapes of its results.

        `memories` are those of its array arguments and then of its results. A result that is None
        is allocated here.
        """
        fixed = self._fixed_memories() if self._fixed is None else self._fixed
        others = [*fixed, flag.memory] if flag else fixed
        call, segment, numbers = plan
        if segment is None or numbers is None:
            return self._stream(call, memories, others, flag, runner)
        self._launch(segment, numbers, memories, others, runner)
        return numbers.result_shapes

    def _fixed_memories(self) -> list[Memory]:
        if self._fixed is None:
            kernel = self._description
            constants = (np.frombuffer(content, np.uint8) for content in kernel.constants)
            weights = (self._module.weights[name] for name, _ in kernel.weights)
            self._fixed = [*map(self._connection.upload, constants), *weights]
        return self._fixed

    def _trace(self, call: Call, submit: Submit, earlier_traces: int | None) -> Trace:
        kernel = self._description
        sizes = [each.size for each in self._fixed_memories()]
        sizes += [self._flag_bytes] * kernel.has_flag
        return Trace(self._module, kernel, call, sizes, submit, earlier_traces=earlier_traces)

    def _trace_whole(self, call: Call) -> Plan:
        is_whole = True

        def discard(*_: object) -> int:
            nonlocal is_whole
            is_whole = False
            return 0

        segment, numbers, formula = self._trace(call, discard, len(self._templates)).run()
        if not is_whole:
            return Plan(call, None, numbers)
        self._note_use(segment)
        if formula:
            templates = [_Template(call, segment, formula), *self._templates][:_MAX_TEMPLATES]
            costs = [len(each.segment.launch.dispatches) + len(each.formula) for each in templates]
            while sum(costs) > _MAX_TEMPLATE_COST and len(costs) > 1:
                costs.pop()
            self._templates = templates[: len(costs)]
        return Plan(call, segment, numbers)

    def _stream(
        self,
        call: Call,
        memories: list[Any],
        others: list[Memory],
        flag: Flag | None,
        runner: Runner,
    ) -> Sequence[Shape]:
        """Launch each segment as soon as it is traced."""
        connection = self._connection

        def submit(segment: Segment, numbers: Numbers, wanted: Storage | None) -> int:
            key = tuple(segment.launch.dispatches)
            launch = self._launches.get(key) or self._launches.add(key, segment.launch, len(key))
            self._note_use(segment)
            self._launch(segment._replace(launch=launch), numbers, memories, others, runner)
            if wanted is None:
                return 0
            slot, fetched = wanted.slot, np.zeros(_READ_BYTES, np.uint8)
            memory = self._own_memory(wanted) if slot is None else [*memories, *others][slot]
            connection.driver().read(memory, 0, fetched)
            connection.wait(flag)  # So that a loop cannot spin on meaningless data.
            return int.from_bytes(fetched.tobytes(), "little")

        segment, numbers, _ = self._trace(call, submit, None).run()
        submit(segment, numbers, None)
        return numbers.result_shapes

    def _launch(
        self,
        segment: Segment,
        numbers: Numbers,
        memories: list[Any],
        others: list[Memory],
        runner: Runner,
    ) -> None:
        """The blocks and the table are free again on return: the stream keeps the order."""
        allocate = self._connection.pool.allocate
        launch, carried, block_sizes, addressed, _ = segment
        # They come first, so that no result cuts up the gap that they left in the last call.
        own = [allocate(size, is_array=False) for size in block_sizes] if block_sizes else []
        if carried:
            own[:0] = map(self._own_memory, carried)
        if numbers.rows or addressed:
            own.append(self._table(numbers.rows) if numbers.rows else _NOTHING)
        for slot, size in numbers.result_sizes:
            if memories[slot] is None:
                memories[slot] = allocate(size)
            elif memories[slot].size < size:
                position = slot - self._first_result
                raise ArgumentValueError(f"out is too small for result {position}, of {size} bytes")
        slots = memories + others + own
        if len(numbers.result_sizes) < len(memories) - self._first_result:
            slots = [each or _NOTHING for each in slots]  # A later segment makes that result.
        if addressed:
            places = (slots[at].buffer.address + slots[at].offset + by for at, by, _ in addressed)
            slots.append(self._table([(each & 0xFFFFFFFF, each >> 32) for each in places]))
        runner(launch, numbers.settings, slots)

    def _own_memory(self, storage: Storage) -> Memory:
        if storage.memory is None:
            storage.memory = self._connection.pool.allocate(value_of(storage.size), is_array=False)
        return storage.memory

    def _table(self, rows: Sequence[tuple[int, ...]]) -> Memory:
        alignment = self._connection.alignment
        content = b"".join(
            [struct.pack(f"<{len(row)}I{-4 * len(row) % alignment}x", *row) for row in rows]
        )
        table = self._connection.pool.allocate(len(content), is_array=False)
        self._connection.driver().write(table, 0, np.frombuffer(content, np.uint8))
        return table

    def _note_use(self, segment: Segment) -> None:
        carried = sum(value_of(storage.size) for storage in segment.carried)
        use = carried + sum(segment.block_sizes), carried + segment.live_peak
        self.temporary_use = TemporaryUse(*map(max, use, self.temporary_use))
