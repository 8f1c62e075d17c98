"""The state behind random ops. Each element is a hash of a seed, a count of ops, and its index."""

import threading
from typing import Any

import torch

_WORD = 2**32


def _words(seed: int, count: int) -> list[int]:
    return [seed % _WORD, seed // _WORD % _WORD, count % _WORD, count // _WORD % _WORD]


class Generator:
    def __init__(self, seed: int) -> None:
        self._lock = threading.Lock()
        self.set_state(seed, 0)

    def set_state(self, seed: int, count: int) -> None:
        with self._lock:
            self.seed, self.count = seed % _WORD**2, count

    def take(self, draws: int) -> list[int]:
        """Return the key for a kernel with so many random ops."""
        with self._lock:
            self.count += draws
            return _words(self.seed, self.count - draws)


def key_from_cpu(generator: Any = None) -> list[int]:
    """A key from a generator of PyTorch's, whose state then decides the result."""
    return _words(int(torch.randint(2**63 - 1, (), generator=generator, device="cpu")), 0)


default = Generator(0)
