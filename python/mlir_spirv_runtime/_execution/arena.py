"""The memory in which all calls of one kernel keep their temporaries."""

from typing import NamedTuple

from .._drivers.commands import Copy, Launch, Resource
from .cache import BoundedCache
from .connection import Connection
from .placement import Lifetime, Placement, place
from .resources import Lease


class MemoryUse(NamedTuple):
    reserved: int
    live_peak: int  # The most bytes of temporaries that any call has had live at once.


class Arena:
    """Blocks that only ever grow. Its user holds the connection's lock."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.alignment = connection.alignment
        self.block_limit = connection.max_array_bytes
        self._blocks: dict[int, Lease] = {}
        self.generation = 0  # It changes whenever a block is replaced.
        self._live_peak = 0
        # A new value of a scalar seldom changes any size.
        self._placements: BoundedCache[Placement] = BoundedCache()

    @property
    def use(self) -> MemoryUse:
        reserved = sum(lease.resource.size for lease in self._blocks.values())
        return MemoryUse(reserved, self._live_peak)

    def place(self, lifetimes: tuple[Lifetime, ...]) -> Placement:
        return self._placements.get(lifetimes) or self._placements.add(
            lifetimes, place(lifetimes, self.block_limit), len(lifetimes)
        )

    def reserve(self, placement: Placement, *, keep_content: bool) -> list[Resource]:
        """Return blocks that are large enough for a placement."""
        self._live_peak = max(self._live_peak, placement.live_peak)
        blocks = []
        for number, size in enumerate(placement.block_sizes):
            if number not in self._blocks or self._blocks[number].resource.size < size:
                self._grow(number, size, keep_content=keep_content)
            blocks.append(self._blocks[number].resource)
        return blocks

    def _grow(self, number: int, size: int, *, keep_content: bool) -> None:
        self.generation += 1
        old = self._blocks.pop(number, None)
        old_size = old.resource.size if old else 0
        if not keep_content:
            old = None  # The device need not hold both.
        # By an eighth at least, so that sizes that creep up do not allocate at every call.
        ample = old_size + old_size // 8 // self.alignment * self.alignment
        size = min(max(size, ample, self.alignment), self.block_limit)
        new = self._blocks[number] = self._connection.allocate(size)
        if old:
            regions = [(old.resource, 0, old_size), (new.resource, 0, old_size)]
            self._connection.driver().run(Launch([Copy(0, 1)], regions), [])
