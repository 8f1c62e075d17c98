"""What a driver is given to do: a flat list of commands on regions of buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .._format.description import EntryPoint

FETCH_BYTES = 8


@dataclass(eq=False, slots=True)
class Resource:
    """A driver's object. It compares by identity, since a driver reuses its handles."""

    handle: Any
    destroy: Callable[[], None]
    size: int = 0  # In bytes for a buffer, which is never empty.


@dataclass(eq=False, slots=True)
class Pipeline:
    """An entry point as commands name it. It is compiled before the first of them is launched."""

    entry_point: EntryPoint
    handle: Any = None


class Region(NamedTuple):
    buffer: Resource
    offset: int
    size: int


# A region whose buffer may be a slot: a position among the buffers that come with each run.
OpenRegion: TypeAlias = tuple[Resource | int, int, int]


# Commands name regions by their positions in the launch.
class Dispatch(NamedTuple):
    pipeline: Pipeline
    regions: tuple[int, ...]
    words: tuple[int, ...]  # The parameters that are passed directly.
    grid: tuple[int, ...]
    place: str | None  # In the source, for profiles.


class Copy(NamedTuple):
    source: int
    target: int

    def is_in_place(self, regions: Sequence[Region]) -> bool:
        """Tell whether `out` is the argument that the result updates, so nothing has to move."""
        return regions[self.source] == regions[self.target]


class Write(NamedTuple):
    """Puts a few words at the start of a region."""

    target: int
    content: bytes


class Fetch(NamedTuple):
    """Brings the first `FETCH_BYTES` of a region to the host, as a part of the launch."""

    source: int


Command: TypeAlias = Dispatch | Copy | Write | Fetch


@dataclass(eq=False, slots=True)
class Launch:
    """Commands, each of which sees the writes of those before.

    It compares by identity, so that a cache key costs the same for one command as for thousands.
    """

    commands: Sequence[Command]
    regions: Sequence[OpenRegion]
    # The driver's, for what holds whatever the parameters are. Launches that differ in no more share it.
    notes: dict[object, Any] = field(default_factory=dict)

    def resolve(self, buffers: Sequence[Resource]) -> list[Region]:
        return [
            Region(buffers[buffer] if isinstance(buffer, int) else buffer, offset, size)
            for buffer, offset, size in self.regions
        ]
