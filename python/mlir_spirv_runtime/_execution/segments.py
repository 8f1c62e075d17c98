"""Gathers dispatches into segments: launches whose temporaries have their places in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .._drivers.commands import Dispatch, Launch, Memory, Pipeline, Region
from .._format.description import MAX_DIRECT_PARAMETERS
from .module import Module
from .placement import Lifetime, place
from .tape import Tape, Term, scalars_of, value_of

Terms: TypeAlias = tuple[Term, ...]


@dataclass(eq=False, slots=True)
class Storage:
    """The memory behind a buffer number."""

    size: Term
    slot: int | None = None  # None for a temporary.
    outlives_segment: bool = False  # Such a temporary has memory of its own.
    memory: Memory | None = None


class Segment(NamedTuple):
    """After the slots of the call come those of `carried`, of the blocks, and of any table."""

    launch: Launch
    carried: Sequence[Storage]
    block_sizes: Sequence[int]  # The other temporaries lie in these.
    live_peak: int  # The most bytes that those have at once.


class _Draft(NamedTuple):
    pipeline: Pipeline
    storages: Sequence[Storage]
    words: Terms
    grid: Terms
    place: str | None


class SegmentBuilder:
    """With `has_headroom`, temporaries whose sizes vary are given room to grow."""

    def __init__(self, module: Module, tape: Tape, call_slots: int, *, has_headroom: bool) -> None:
        self._module = module
        self._connection = module.connection
        self._tape = tape
        self._call_slots = call_slots
        self._has_headroom = has_headroom
        self._drafts: list[_Draft] = []

    def __len__(self) -> int:
        return len(self._drafts)

    def add(
        self,
        pipeline: Pipeline,
        storages: Sequence[Storage],
        words: Terms,
        grid: Terms,
        place: str | None = None,
    ) -> None:
        self._drafts.append(_Draft(pipeline, storages, words, grid, place))

    def finish(
        self, kept: Iterable[Storage]
    ) -> tuple[Segment, tuple[tuple[Terms, Terms], ...], tuple[Terms, ...]]:
        """Return the segment, its settings, and the rows of its table of parameters.

        Later segments may use the storages that are `kept`. The builder is then empty again.
        """
        drafts, self._drafts = self._drafts, []
        for storage in kept:
            storage.outlives_segment = True
        regions, carried, block_sizes, live_peak = self._place(drafts)
        table = self._call_slots + len(carried) + len(block_sizes)
        loose_scalars = self._loose_scalars(drafts)
        settings: dict[tuple[Terms, Terms], int] = {}
        rows: dict[Terms, Region] = {}
        dispatches, table_size = [], 0
        for pipeline, storages, words, grid, source in drafts:
            bound, entry_point = [regions[each] for each in storages], pipeline.entry_point
            is_wide = len(words) > MAX_DIRECT_PARAMETERS
            has_room = len(bound) < self._connection.features.max_buffers
            is_loose = loose_scalars and scalars_of(*words) & loose_scalars
            is_moved = is_loose and has_room and not is_wide and self._module.owns(pipeline)
            if is_wide or is_moved:
                if words not in rows:
                    rows[words] = Region(table, table_size, self._aligned(4 * len(words)))
                    table_size += rows[words].size
                bound.append(rows[words])
            if is_moved:
                entry_point = entry_point._replace(
                    bindings=len(bound), direct_parameters=0, has_moved_parameters=True
                )
            setting = settings.setdefault(
                (() if is_wide or is_moved else words, grid), len(settings)
            )
            chosen = self._module.pipeline(entry_point) if is_moved else pipeline
            dispatches.append(Dispatch(chosen, tuple(bound), setting, source))
        self._module.compile({each.pipeline for each in dispatches})
        segment = Segment(Launch(dispatches), carried, block_sizes, live_peak)
        return segment, tuple(settings), tuple(rows)

    def _loose_scalars(self, drafts: Sequence[_Draft]) -> int:
        """Return the scalars, such as a seed, that can change without a new recording."""
        if not self._connection.driver().keeps_recording(len(drafts)):
            return 0
        return ~scalars_of(*(term for draft in drafts for term in draft.grid))

    def _place(
        self, drafts: Sequence[_Draft]
    ) -> tuple[dict[Storage, Region], list[Storage], Sequence[int], int]:
        """A temporary is live from the first dispatch that uses it to the last."""
        regions: dict[Storage, Region] = {}
        carried: list[Storage] = []
        first_uses: dict[Storage, int] = {}
        last_uses: dict[Storage, int] = {}
        for now, draft in enumerate(drafts):
            for storage in draft.storages:
                if storage.slot is not None:
                    regions[storage] = Region(storage.slot)
                elif not storage.outlives_segment:
                    first_uses.setdefault(storage, now)
                    last_uses[storage] = now
                elif storage not in regions:
                    regions[storage] = Region(self._call_slots + len(carried))
                    carried.append(storage)
        if not first_uses:
            return regions, carried, (), 0
        lifetimes = [
            Lifetime(self._capacity(storage.size), first, last_uses[storage])
            for storage, first in first_uses.items()
        ]
        limit = self._connection.max_array_bytes
        addresses, block_sizes, live_peak = place(lifetimes, limit)
        for storage, address, lifetime in zip(first_uses, addresses, lifetimes, strict=True):
            block, offset = divmod(address, limit)
            regions[storage] = Region(
                self._call_slots + len(carried) + block, offset, lifetime.size
            )
        return regions, carried, block_sizes, live_peak

    def _capacity(self, size: Term) -> int:
        room = value_of(size)
        if self._has_headroom and not isinstance(size, int):
            room += min(room, 1 << 20) + room // 8
        room = min(self._aligned(room), self._connection.max_array_bytes)
        # A much smaller call is traced again too, or it would take the memory of this one.
        self._tape.assume_between(room // 4 - (1 << 16), size, room)
        return room

    def _aligned(self, size: int) -> int:
        return size + -size % self._connection.alignment
