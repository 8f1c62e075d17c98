"""Gathers commands into segments: launches whose temporaries have their places in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._drivers.commands import Command, Launch, OpenRegion, Resource
from .arena import Arena
from .placement import Lifetime, Placement


@dataclass(eq=False, slots=True)
class Storage:
    """The memory behind a buffer number."""

    size: int
    buffer: Resource | int | None = None  # As in an `OpenRegion`; None for a temporary.
    address: int | None = None  # Of a temporary in the arena, once a segment has used it.


class Segment(NamedTuple):
    launch: Launch  # Its slots are the array arguments, the results and the arena's blocks.
    placement: Placement | None  # None without temporaries.
    result_sizes: Mapping[int, int]  # Of the results that are allocated so far, by slot.


class SegmentBuilder:
    """A temporary is live from the first command that uses it to the last."""

    def __init__(self, arena: Arena, first_block_slot: int) -> None:
        self._arena = arena
        self._first_block_slot = first_block_slot
        self.commands: list[Command] = []
        self._regions: dict[Storage, int] = {}
        self._first_use: dict[Storage, int] = {}
        self._last_use: dict[Storage, int] = {}

    def use(self, storage: Storage) -> int:
        """Return the region by which the next command names a storage."""
        if storage.buffer is None:
            now = self._last_use[storage] = len(self.commands)
            self._first_use.setdefault(storage, now)
        return self._regions.setdefault(storage, len(self._regions))

    def finish(self, kept: Iterable[Storage], result_sizes: Mapping[int, int]) -> Segment:
        """End the segment. Later ones may use the storages that are `kept`."""
        for storage in kept:
            if storage in self._last_use or storage.address is not None:
                self._last_use[storage] = len(self.commands)
        placement = self._place() if self._last_use else None
        launch = Launch(self.commands, list(map(self._region, self._regions)))
        return Segment(launch, placement, dict(result_sizes))

    def _place(self) -> Placement:
        alignment = self._arena.alignment
        lifetimes = tuple(
            Lifetime(
                -(-storage.size // alignment) * alignment,
                self._first_use[storage] if storage.address is None else 0,
                last,
                storage.address,
            )
            for storage, last in self._last_use.items()
        )
        placement = self._arena.place(lifetimes)
        for storage, address in zip(self._last_use, placement.addresses, strict=True):
            storage.address = address
        return placement

    def _region(self, storage: Storage) -> OpenRegion:
        if storage.buffer is not None:
            return storage.buffer, 0, storage.size
        block, offset = divmod(storage.address or 0, self._arena.block_limit)
        return self._first_block_slot + block, offset, storage.size
