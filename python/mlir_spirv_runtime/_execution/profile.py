"""Times a launch one dispatch at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from .._drivers.commands import Launch, Memory, Settings
from .._drivers.driver import Driver


class DispatchTime(NamedTuple):
    """One row of `Kernel.profile`."""

    name: str
    place: str | None
    seconds: float


def profile(
    driver: Driver, launch: Launch, settings: Settings, memories: Sequence[Memory]
) -> list[DispatchTime]:
    """Have the same effect as `driver.submit`."""
    times = []
    for dispatch in launch.dispatches:
        (seconds,) = driver.time(Launch([dispatch]), settings, memories, 1)
        if not dispatch.pipeline.is_copy:
            times.append(DispatchTime(dispatch.pipeline.entry_point.name, dispatch.place, seconds))
    return times
