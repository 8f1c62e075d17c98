"""The memory that all arrays and temporaries of a device share.

The pool takes blocks from the driver, and gives out the smallest gap in them that fits. Gaps that
touch are joined, so the choice depends only on what is live, and a loop settles on the same
addresses. A range is free as soon as its `Memory` is collected, even if queued work still uses it:
whatever gets it next comes later in the stream.
"""

import weakref
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple, TypeAlias

from .._drivers.commands import Memory
from .._drivers.driver import OutOfMemoryError
from .resources import Lease, Resources

# Small, medium and large ranges lie in separate blocks, so that a small one pins no large block.
_TIER_LIMITS = 1 << 20, 32 << 20
_BLOCK_BYTES = 8 << 20, 64 << 20, 2 << 20  # For each tier. A large block is a multiple of the last.
_PROMPT_BYTES = 64 << 20
_OFFSET_BITS = 48  # An address is a block's number and an offset.
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1

_Gaps: TypeAlias = list[tuple[int, int]]  # The size and address of each, in order.


class MemoryUse(NamedTuple):
    """`Device.memory`, in bytes."""

    in_use: int
    peak: int
    reserved: int


class _Block(NamedTuple):
    lease: Lease
    gaps: _Gaps  # Of its whole tier.


class Pool:
    """Its user holds the lock. After Ctrl-C, the gaps are derived again from blocks and claims."""

    def __init__(
        self, resources: Resources, alignment: int, max_block_bytes: int, max_binding_bytes: int
    ) -> None:
        self.keeps_large_arrays = False  # Else the block of one goes back to the driver with it.
        self.epoch = 0  # While it stays, no free range has become an array's, or the driver's.
        self._resources = resources
        self._alignment = alignment
        self._max_block_bytes = max_block_bytes
        self._max_binding_bytes = max_binding_bytes
        self._numbers = count()
        self._blocks: dict[int, _Block] = {}
        self._claims: dict[weakref.ref[Memory], tuple[int, int]] = {}  # An address and its end.
        self._returned: deque[weakref.ref[Memory]] = deque()
        self._give_back = self._returned.append
        self._tiers: list[_Gaps] = [[] for _ in _BLOCK_BYTES]
        self._gap_ends: dict[int, int] = {}  # By their starts,
        self._gap_starts: dict[int, int] = {}  # and the reverse.
        self._in_use = self._peak = 0
        self._is_changing = False

    def allocate(self, size: int, *, is_array: bool = True) -> Memory:
        if self._returned or self._is_changing:
            self._settle()
        size += -size % self._alignment
        gaps = self._tiers[bisect_left(_TIER_LIMITS, size)]
        position = bisect_left(gaps, (size,))
        if position == len(gaps):
            gaps = self._make_room(size)
            position = bisect_left(gaps, (size,))

        self._is_changing = True
        self.epoch += is_array
        room, start = gaps.pop(position)
        end, gap_end = start + size, self._gap_ends.pop(start)
        if room > size:
            insort(gaps, (room - size, end))
            self._gap_ends[end], self._gap_starts[gap_end] = gap_end, end
        else:
            del self._gap_starts[gap_end]
        buffer = self._blocks[start >> _OFFSET_BITS].lease.resource
        memory = Memory(buffer, start & _OFFSET_MASK, size, min(size, self._max_binding_bytes))
        is_prompt = size > _PROMPT_BYTES and is_array and not self.keeps_large_arrays
        give_back = self._release_promptly if is_prompt else self._give_back
        self._claims[weakref.ref(memory, give_back)] = start, end
        self._in_use += size
        if self._in_use > self._peak:  # noqa: PLR1730  # `max` takes twice as long.
            self._peak = self._in_use
        self._is_changing = False
        return memory

    def use(self) -> MemoryUse:
        self._settle()
        reserved = sum(block.lease.resource.size for block in self._blocks.values())
        return MemoryUse(self._in_use, self._peak, reserved)

    def reset_peak(self) -> None:
        self._settle()
        self._peak = self._in_use

    def release(self, is_chosen: Callable[[int], bool] = lambda _: True) -> bool:
        """Give the driver the empty blocks whose numbers are chosen. Tell whether there were any."""
        self._settle()
        self._is_changing = True
        chosen = [each for each in self._blocks if is_chosen(each) and self._is_empty(each)]
        self.epoch += len(chosen)
        for number in chosen:
            self._remove_gap(self._blocks.pop(number).gaps, number << _OFFSET_BITS)
        self._is_changing = False
        self._resources.settle()
        return bool(chosen)

    def _release_promptly(self, claim: weakref.ref[Memory]) -> None:
        """The garbage collector calls this anywhere, even under the lock."""
        (start, _), resources = self._claims.get(claim, (0, 0)), self._resources
        self._give_back(claim)
        if not (resources.closed or resources.lock.locked()):
            with resources.lock:
                if not resources.closed:
                    self.release(lambda number: number == start >> _OFFSET_BITS)

    def _make_room(self, size: int) -> _Gaps:
        """Return a tier in which the size fits."""
        tier = bisect_left(_TIER_LIMITS, size)
        gaps, ample = self._tiers[tier], size
        # The empty blocks of this tier are too small. If there are any, sizes may be creeping up.
        if self.release(lambda number: self._blocks[number].gaps is gaps):
            ample += size // 8
        ample = max(size, min(ample + -ample % _BLOCK_BYTES[tier], self._max_block_bytes))
        with suppress(OutOfMemoryError):
            return self._add_block(gaps, ample)
        self.release()
        self._resources.driver.finish()  # Which destroys all that is retired.
        with suppress(OutOfMemoryError):
            return self._add_block(gaps, ample)
        roomy = [each for each in self._tiers if each and each[-1][0] >= size]
        return roomy[0] if roomy else self._add_block(gaps, size)

    def _add_block(self, gaps: _Gaps, size: int) -> _Gaps:
        buffer = self._resources.driver.create_buffer(size)
        number = next(self._numbers)
        self._is_changing = True
        self._blocks[number] = _Block(self._resources.adopt(buffer), gaps)
        self._add_gap(number << _OFFSET_BITS, (number << _OFFSET_BITS) + buffer.size)
        self._is_changing = False
        return gaps

    def _is_empty(self, number: int) -> bool:
        start = number << _OFFSET_BITS
        return self._gap_ends.get(start) == start + self._blocks[number].lease.resource.size

    def _settle(self) -> None:
        if self._is_changing:
            self._rebuild()
        self._is_changing = True
        while self._returned:
            start, end = self._claims.pop(self._returned.popleft(), (0, 0))
            if end:  # Or `_rebuild` has seen to it.
                self._in_use -= end - start
                self._add_gap(start, end)
        self._is_changing = False

    def _add_gap(self, start: int, end: int) -> None:
        gaps = self._blocks[start >> _OFFSET_BITS].gaps
        if end in self._gap_ends:
            end = self._remove_gap(gaps, end)
        if start in self._gap_starts:
            start = self._gap_starts[start]
            self._remove_gap(gaps, start)
        insort(gaps, (end - start, start))
        self._gap_ends[start], self._gap_starts[end] = end, start

    def _remove_gap(self, gaps: _Gaps, start: int) -> int:
        """Return its end."""
        end = self._gap_ends.pop(start)
        del self._gap_starts[end], gaps[bisect_left(gaps, (end - start, start))]
        return end

    def _rebuild(self) -> None:
        self._claims = {claim: ends for claim, ends in self._claims.items() if claim()}
        self._gap_ends, self._gap_starts = {}, {}
        for gaps in self._tiers:
            gaps.clear()
        edges = [edge for ends in self._claims.values() for edge in ends]
        for number, block in self._blocks.items():
            start = number << _OFFSET_BITS
            edges += start, start + block.lease.resource.size
        edges.sort()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if start < end:
                self._add_gap(start, end)
        self._in_use = sum(end - start for start, end in self._claims.values())
