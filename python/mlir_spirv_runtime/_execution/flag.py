"""The buffer in which a kernel's dispatches report an assertion that fails, and print."""

from collections.abc import Iterator

import numpy as np

from .._drivers.commands import Memory
from .._drivers.driver import Driver
from .._format.description import KernelDescription
from .._format.elements import Element
from .._format.values import DTYPES

_NO_FAILURE = 0xFFFFFFFF
# The least number of an assertion that failed, and the count of the printed words that follow.
_CLEAR_HEADER = np.array([_NO_FAILURE, 0], np.uint32)
PRINTING_FLAG_BYTES = 1 << 20
_ROOM = PRINTING_FLAG_BYTES // 4 - len(_CLEAR_HEADER)


class Flag:
    """Reports stay in it until it is cleared, so one look covers any number of calls."""

    def __init__(self, memory: Memory, kernel: KernelDescription) -> None:
        self.memory = memory
        self.kernel = kernel
        self._header = _CLEAR_HEADER

    def clear(self, driver: Driver) -> None:
        driver.write(self.memory, 0, _CLEAR_HEADER.view(np.uint8))

    def fetch(self, driver: Driver) -> None:
        """The rest of this class tells what was fetched, once the driver has finished."""
        self._header = _CLEAR_HEADER.copy()  # A fetch that Ctrl-C left behind keeps the old array.
        driver.read(self.memory, 0, self._header.view(np.uint8))

    @property
    def has_reports(self) -> bool:
        return self._header.tobytes() != _CLEAR_HEADER.tobytes()

    @property
    def has_lost_output(self) -> bool:
        return bool(self.kernel.prints) and self._header[1] > _ROOM

    def failure(self) -> str | None:
        number, messages = self._header[0], self.kernel.assertions
        if number == _NO_FAILURE:
            return None
        message = messages[number] if number < len(messages) else "an assertion failed"
        return f"{self.kernel.name}: {message}"

    def output(self, driver: Driver) -> str:
        """Fetch the records of the prints too, and return their text."""
        prints = self.kernel.prints
        records = np.empty(min(self._header[1], _ROOM) if prints else 0, np.uint32)
        if records.size:
            driver.read(self.memory, _CLEAR_HEADER.nbytes, records.view(np.uint8))
            driver.finish()
        pieces, words = [], iter(records.tolist())
        for number in words:
            if number >= len(prints):  # A kernel has written outside its arrays.
                break
            try:
                values = [_value(each, words) for each in prints[number].elements]
            except StopIteration:  # The last record is cut.
                break
            pieces.append(prints[number].fill(values))
        return b"".join(pieces).decode(errors="replace")


def _value(element: Element, words: Iterator[int]) -> int | float:
    bits = next(words)
    if element.bits > 32:
        bits |= next(words) << 32
    if element.integers is not None:
        return bits
    dtype = DTYPES[element.name][0]
    return float(np.frombuffer(bits.to_bytes(8, "little"), dtype, 1)[0])
