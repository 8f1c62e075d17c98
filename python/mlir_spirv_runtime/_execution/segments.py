"""Gathers dispatches into segments: launches whose temporaries have their places in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._drivers import copy_kernel
from .._drivers.commands import Dispatch, Launch, Memory, Region
from .._format.description import MAX_DIRECT_PARAMETERS, EntryPoint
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
    """After the slots of the call come those of `carried`, of the blocks, and of two tables.

    One table has parameters, and the other addresses.
    """

    launch: Launch
    carried: Sequence[Storage]
    block_sizes: Sequence[int]  # The other temporaries lie in these.
    addressed: Sequence[Region]  # Those that are too large to bind.
    live_peak: int  # The most bytes that the blocks hold at once.


class Draft(NamedTuple):
    """A dispatch whose storages have no places yet."""

    entry_point: EntryPoint
    storages: Sequence[Storage]
    words: Terms
    grid: Terms
    place: str | None = None


class _Table:
    """Hands out the rows of a buffer that the host fills before each run."""

    def __init__(self, slot: int, alignment: int) -> None:
        self.rows: dict[Any, Region] = {}  # By what they hold.
        self._slot = slot
        self._alignment = alignment
        self._size = 0

    def row(self, content: object, words: int) -> Region:
        if content not in self.rows:
            size = 4 * words + -4 * words % self._alignment
            self.rows[content] = Region(self._slot, self._size, size)
            self._size += size
        return self.rows[content]


class SegmentBuilder:
    """With `has_headroom`, temporaries whose sizes vary are given room to grow."""

    def __init__(self, module: Module, tape: Tape, call_slots: int, *, has_headroom: bool) -> None:
        self._module = module
        self._connection = module.connection
        self._tape = tape
        self._call_slots = call_slots
        self._has_headroom = has_headroom
        self.drafts: list[Draft] = []

    def finish(
        self, kept: Iterable[Storage]
    ) -> tuple[Segment, tuple[tuple[Terms, Terms], ...], tuple[Terms, ...]]:
        """Return the segment, its settings, and the rows of its table of parameters.

        Later segments may use the storages that are `kept`. The builder is then empty again.
        """
        drafts, self.drafts = self.drafts, []
        for storage in kept:
            storage.outlives_segment = True
        regions, carried, block_sizes, live_peak = self._place(drafts)
        connection, slot = self._connection, self._call_slots + len(carried) + len(block_sizes)
        parameters, addresses = (_Table(slot + n, connection.alignment) for n in range(2))
        loose_scalars = self._loose_scalars(drafts)
        settings: dict[tuple[Terms, Terms], int] = {}
        dispatches = []
        for entry_point, storages, words, grid, source in drafts:
            used, variant, direct = tuple([regions[each] for each in storages]), entry_point, words
            is_wide = len(words) > MAX_DIRECT_PARAMETERS
            has_room = len(used) < connection.features.max_buffers
            if is_wide or (loose_scalars and has_room and scalars_of(*words) & loose_scalars):
                used, direct = (*used, parameters.row(words, len(words))), ()
                variant = variant._replace(
                    bindings=len(used), direct_parameters=0, has_moved_parameters=not is_wide
                )
            bound, limit = used, connection.max_binding_bytes
            if large := [at for at, each in enumerate(storages) if value_of(each.size) > limit]:
                variant = variant._replace(addressed_bindings=tuple(large))
                bound = tuple(
                    addresses.row(each, 2) if at in large else each for at, each in enumerate(used)
                )
            is_copy = entry_point is copy_kernel.ENTRY_POINT
            pipeline = (connection.driver().copier if is_copy else self._module.pipeline)(variant)
            setting = settings.setdefault((direct, grid), len(settings))
            dispatches.append(Dispatch(pipeline, used, bound, setting, source))
        self._module.compile({each.pipeline for each in dispatches})
        segment = Segment(Launch(dispatches), carried, block_sizes, [*addresses.rows], live_peak)
        return segment, tuple(settings), tuple(parameters.rows)

    def _loose_scalars(self, drafts: Sequence[Draft]) -> int:
        """Return the scalars, such as a seed, that can change without a new recording."""
        if not self._connection.driver().keeps_recording(len(drafts)):
            return 0
        return ~scalars_of(*(term for draft in drafts for term in draft.grid))

    def _place(
        self, drafts: Sequence[Draft]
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
        limit = max(self._connection.max_binding_bytes, *(each.size for each in lifetimes))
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
        connection = self._connection
        is_bound = value_of(size) <= connection.max_binding_bytes
        limit = connection.max_binding_bytes if is_bound else connection.max_array_bytes
        room = min(room + -room % connection.alignment, limit)
        # A much smaller call is traced again too, or it would take the memory of this one.
        self._tape.assume_between(room // 4 - (1 << 16), size, room)
        return room
