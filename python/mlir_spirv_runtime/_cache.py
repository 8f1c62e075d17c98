"""A cache whose entries differ greatly in size."""

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")


class BoundedCache(dict[Hashable, _T]):
    """Drops its oldest entries when they are too many, or cost too much together."""

    def __init__(self, max_entries: int = 64, max_cost: int = 1 << 16) -> None:
        self._max_entries = max_entries
        self._costs: dict[Hashable, int] = {}
        self._budget = max_cost

    def add(self, key: Hashable, value: _T, cost: int) -> _T:
        """Keep and return a value whose key is not there yet."""
        self._budget -= cost
        while self and (self._budget < 0 or len(self) >= self._max_entries):
            oldest = next(iter(self))
            self._budget += self._costs.pop(oldest)
            del self[oldest]
        self[key], self._costs[key] = value, cost
        return value
