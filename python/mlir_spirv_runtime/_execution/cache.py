"""A cache whose entries differ greatly in size."""

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")
_MAX_ENTRIES = 256
_MAX_COST = 1 << 16


class BoundedCache(dict[Hashable, _T]):
    """Drops its oldest entries when they are too many, or cost too much together."""

    def __init__(self) -> None:
        self._costs: dict[Hashable, int] = {}

    def add(self, key: Hashable, value: _T, cost: int) -> _T:
        """Keep and return a value. Wherever Ctrl-C ends this, each entry has a cost."""
        costs = self._costs
        while costs and (len(costs) >= _MAX_ENTRIES or sum(costs.values()) + cost > _MAX_COST):
            oldest = next(iter(costs))
            self.pop(oldest, None)
            del costs[oldest]
        costs[key] = cost
        self[key] = value
        return value
