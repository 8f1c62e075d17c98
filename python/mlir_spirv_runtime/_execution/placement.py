"""Gives temporaries addresses, so that those that are never live together share memory.

The largest is placed first, and each takes the lowest address that is free for its whole life.
Small ones thus fill the gaps between large ones, and the total stays near the live peak.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Lifetime(NamedTuple):
    size: int
    first: int  # The first and the last dispatch during which the temporary is live.
    last: int


class Placement(NamedTuple):
    addresses: Sequence[int]  # Address `a` is offset `a % block_limit` in block `a // block_limit`.
    block_sizes: Sequence[int]
    live_peak: int


def place(lifetimes: Sequence[Lifetime], block_limit: int) -> Placement:
    order = sorted(range(len(lifetimes)), key=lambda index: -lifetimes[index].size)
    addresses = [0] * len(lifetimes)
    block_sizes: list[int] = []
    starts, ends, firsts, lasts = np.empty((4, len(lifetimes)), np.int64)
    for count, index in enumerate(order):
        size, first, last = lifetimes[index]
        (rivals,) = ((firsts[:count] <= last) & (lasts[:count] >= first)).nonzero()
        rivals = rivals[starts[rivals].argsort(kind="stable")]
        # The start of the gap below each rival, and then of the free space above them all.
        gaps = np.zeros(len(rivals) + 1, np.int64)
        np.maximum.accumulate(ends[rivals], out=gaps[1:])
        # A temporary that would cross into the next block starts there.
        gaps = np.maximum(gaps, (gaps + (size - 1)) // block_limit * block_limit)
        (fitting,) = (gaps[:-1] + size <= starts[rivals]).nonzero()
        address = int(gaps[fitting[0] if len(fitting) else -1])
        starts[count], ends[count] = address, address + size
        firsts[count], lasts[count] = first, last
        addresses[index] = address
        block, offset = divmod(address, block_limit)
        block_sizes += [0] * (block + 1 - len(block_sizes))
        block_sizes[block] = max(block_sizes[block], offset + size)
    return Placement(addresses, block_sizes, _live_peak(lifetimes))


def _live_peak(lifetimes: Sequence[Lifetime]) -> int:
    changes = [(first, size) for size, first, _ in lifetimes]
    changes += [(last + 1, -size) for size, _, last in lifetimes]
    live = peak = 0
    for _, change in sorted(changes):
        live += change
        peak = max(peak, live)
    return peak
