"""Timing kernels against one another."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

WARM_UP_SECONDS = 2
ROUNDS = 5
LAUNCHES = 20


@dataclass(frozen=True)
class Case:
    """A kernel, ready to launch."""

    name: str
    bytes_moved: int
    launch: Callable[[int], Sequence[float]]
    """Launches it so many times, back to back, and returns the seconds of each."""
    operations: int = 0
    error: float | None = None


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


def measure(cases: Sequence[Case]) -> list[Result]:
    """Take the cases in turn, several times, so that a drifting clock favours none."""
    for case in cases:
        case.launch(1)  # Compiling leaves the device idle, so it comes before the warm-up.
    end = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < end:
        for case in cases:
            case.launch(LAUNCHES)
    samples: list[list[float]] = [[] for _ in cases]
    for _ in range(ROUNDS):
        for case, seconds in zip(cases, samples, strict=True):
            seconds += case.launch(LAUNCHES)
    return [
        Result(case.name, case.bytes_moved, statistics.median(seconds), case.operations, case.error)
        for case, seconds in zip(cases, samples, strict=True)
    ]
