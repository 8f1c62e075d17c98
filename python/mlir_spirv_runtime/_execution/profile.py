"""Times a launch one dispatch at a time."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from .._drivers.commands import Dispatch, Launch, Resource
from .._drivers.driver import Driver


class DispatchTime(NamedTuple):
    """One row of `Kernel.profile`."""

    name: str
    place: str | None
    seconds: float


def profile(driver: Driver, launch: Launch, buffers: Sequence[Resource]) -> list[DispatchTime]:
    """Have the same effect as `driver.run`."""
    times = []
    for _, group in groupby(launch.commands, lambda command: isinstance(command, Dispatch)):
        commands = list(group)
        if not isinstance(commands[0], Dispatch):
            driver.run(Launch(commands, launch.regions), buffers)
        for command in commands:
            if isinstance(command, Dispatch):
                (seconds,) = driver.time(Launch([command], launch.regions), buffers, 1)
                name = command.pipeline.entry_point.name
                times.append(DispatchTime(name, command.place, seconds))
    return times
