"""The word in which a kernel's dispatches report an assertion that fails."""

from collections.abc import Sequence

import numpy as np

from .._drivers.commands import Memory
from .._drivers.driver import Driver

_NO_FAILURE = np.full(4, 0xFF, np.uint8)


class Flag:
    """A failure stays in it until it is cleared, so one look covers any number of calls."""

    def __init__(self, memory: Memory, kernel: str, messages: Sequence[str]) -> None:
        self.memory = memory
        self._kernel = kernel
        self._messages = messages
        self._fetched = _NO_FAILURE.copy()

    def clear(self, driver: Driver) -> None:
        driver.write(self.memory, 0, _NO_FAILURE)

    def fetch(self, driver: Driver) -> None:
        self._fetched = _NO_FAILURE.copy()  # A fetch that Ctrl-C left behind keeps the old array.
        driver.read(self.memory, 0, self._fetched)

    def failure(self) -> str | None:
        """Return the message of what was fetched, once the driver has finished."""
        number = int.from_bytes(self._fetched.tobytes(), "little")
        if number == 0xFFFFFFFF:
            return None
        is_known = number < len(self._messages)
        return f"{self._kernel}: {self._messages[number] if is_known else 'an assertion failed'}"
