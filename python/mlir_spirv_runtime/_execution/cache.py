"""A cache whose entries differ greatly in size."""

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")
_MAX_ENTRIES = 64
_MAX_COST = 1 << 16


class BoundedCache(dict[Hashable, _T]):
    """Drops its oldest entries when they are too many, or cost too much together."""

    def __init__(self) -> None:
        self._costs: dict[Hashable, int] = {}
        self._budget = _MAX_COST

    def add(self, key: Hashable, value: _T, cost: int) -> _T:
        """Keep and return a value whose key is not there yet."""
        self._budget -= cost
        while self and (self._budget < 0 or len(self) >= _MAX_ENTRIES):
            oldest = next(iter(self))
            self._budget += self._costs.pop(oldest)
            del self[oldest]
        self[key], self._costs[key] = value, cost
        return value
