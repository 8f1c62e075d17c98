"""What a driver is given to do: dispatches on regions of memory."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._format.description import EntryPoint

pack_range = struct.Struct("QQQ").pack  # A buffer's number, an offset and a size.


@dataclass(eq=False, slots=True)
class Resource:
    """A driver's object. It compares by identity, since a driver reuses its handles."""

    handle: Any
    destroy: Callable[[], None]
    size: int = 0  # In bytes for a buffer, which is never empty.
    number: int = 0  # A buffer's handle as an integer, where it is one.
    address: int = 0  # Of a buffer that is too large to bind.


class Memory:
    """A range of a buffer. Its pool takes the range back when this is collected."""

    __slots__ = ("__weakref__", "buffer", "offset", "packed", "size")

    def __init__(self, buffer: Resource, offset: int, size: int, bound_size: int) -> None:
        self.buffer = buffer
        self.offset = offset
        self.size = size
        self.packed = pack_range(buffer.number, offset, bound_size)  # As Vulkan binds it.

    def unowned(self) -> "Memory":
        """The same range, which this does not keep from the pool."""
        twin = Memory(self.buffer, self.offset, self.size, 0)
        twin.packed = self.packed
        return twin


@dataclass(eq=False, slots=True)
class Pipeline:
    """An entry point as dispatches name it. It is compiled before the first is launched."""

    entry_point: EntryPoint
    handle: Any = None
    is_copy: bool = False


class Region(NamedTuple):
    """A part of one of the memories that come with each run of a launch."""

    slot: int
    offset: int = 0
    size: int = 0  # 0 for all of that memory.


class Dispatch(NamedTuple):
    pipeline: Pipeline
    regions: tuple[Region, ...]
    bound: tuple[Region, ...]  # The same, but for one that is too large: a place with its address.
    setting: int  # Its position among the settings that come with each run.
    place: str | None  # In the source, for profiles.


# For some dispatches, the parameters that are passed directly, and the grid.
Settings: TypeAlias = Sequence[tuple[tuple[int, ...], tuple[int, ...]]]


@dataclass(eq=False, slots=True)
class Launch:
    """Dispatches, each of which sees the writes of those before.

    It holds only what is the same in every run. If there are several dispatches, no two slots may
    have the same memory unless both are only read.
    """

    dispatches: Sequence[Dispatch]
    groups: Sequence[Sequence[Dispatch]] | None = None  # For a driver that sorts them.
    last_settings: Settings | None = None  # For a driver that notices repeats.
