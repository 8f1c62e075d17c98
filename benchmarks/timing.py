"""Timing kernels against one another."""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

WARM_UP_SECONDS = 2
ROUNDS = 5
LAUNCHES = 20
TURN_SECONDS = 0.05
"""A kernel that is too slow for LAUNCHES in this time gets fewer, so that it holds up no other."""


@dataclass(frozen=True)
class Case:
    """A kernel, ready to launch."""

    name: str
    bytes_moved: int
    launch: Callable[[int], Sequence[float]]
    """Launches it so many times, back to back, and returns the seconds of each."""
    operations: int = 0
    error: float | None = None
    is_right: bool = True


@dataclass(frozen=True)
class Result:
    name: str
    bytes_moved: int
    seconds: float
    operations: int = 0
    error: float | None = None

    @property
    def bandwidth(self) -> float:
        return self.bytes_moved / self.seconds

    @property
    def rate(self) -> float:
        """Operations a second, or launches a second where operations are not counted."""
        return (self.operations or 1) / self.seconds


def launcher(kernel: Any, *arguments: Any, out: Any = None) -> Callable[[int], Sequence[float]]:
    """The `launch` of a `Case` for one of our kernels, by the device's timers."""
    return lambda count: kernel.time(*arguments, out=out, repeat=count)


def by_the_clock(work: Callable[[], object]) -> Callable[[int], Sequence[float]]:
    """The `launch` of a `Case` for work that waits for its device."""
    return lambda count: timeit.repeat(work, number=1, repeat=count)


def measure(cases: Sequence[Case], warm_up: float = WARM_UP_SECONDS) -> list[Result]:
    """Take the cases in turn, several times, so that a drifting clock favours none."""
    # Compiling leaves the device idle, so it comes before the warm-up.
    counts = [min(LAUNCHES, math.ceil(TURN_SECONDS / min(case.launch(2)))) for case in cases]
    end = time.monotonic() + warm_up
    while time.monotonic() < end:
        for case, count in zip(cases, counts, strict=True):
            case.launch(count)
    samples: list[list[float]] = [[] for _ in cases]
    for _ in range(ROUNDS):
        for case, count, seconds in zip(cases, counts, samples, strict=True):
            seconds += case.launch(count)
    return [
        Result(case.name, case.bytes_moved, statistics.median(seconds), case.operations, case.error)
        for case, seconds in zip(cases, samples, strict=True)
    ]
