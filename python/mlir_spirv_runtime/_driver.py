"""The little that differs between Vulkan and OpenCL. Everything else is built on this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._description import KernelDescription
from ._errors import DeviceError
from ._features import Features
from ._values import Bytes, Shape


class OutOfMemoryError(DeviceError):
    """An allocation failed, and may succeed once memory is freed."""


@dataclass(eq=False, slots=True)
class Resource:
    """A driver's object. It compares by identity, since a driver reuses its handles."""

    handle: Any
    destroy: Callable[[], None]
    size: int = 0  # In bytes for a buffer, which is never empty.


@dataclass(eq=False, slots=True)
class Launch:
    """All of a launch but its buffers. It compares by identity, to make a quick cache key."""

    pipeline: Resource
    words: Sequence[int]  # The parameters that are passed directly.
    grids: Sequence[tuple[int, Shape]]  # The number and the grid of each dispatch that has work.


class Driver(ABC):
    """An open device. Calls are made one at a time, and return when their work is done.

    Only `Resource.destroy` may be called during another call, for a resource that it does not use.
    """

    features: Features

    @abstractmethod
    def create_buffer(self, size: int) -> Resource: ...

    @abstractmethod
    def create_module(self, spirv: bytes) -> Resource: ...

    @abstractmethod
    def create_pipeline(self, module: Resource, kernel: KernelDescription) -> Resource:
        """Compile every dispatch of a kernel."""

    @abstractmethod
    def write(self, buffer: Resource, source: Bytes) -> None: ...

    @abstractmethod
    def read(self, buffer: Resource, destination: Bytes) -> None: ...

    @abstractmethod
    def run(self, launch: Launch, buffers: Sequence[Resource]) -> None: ...

    @abstractmethod
    def time(self, launch: Launch, buffers: Sequence[Resource], repeat: int) -> list[float]:
        """Run `repeat` times, back to back, and return the seconds that each run took."""

    @abstractmethod
    def close(self) -> None:
        """Release the device. Every resource is already destroyed."""


class Candidate(NamedTuple):
    """A device that can be opened."""

    rank: int  # Lower is faster: a GPU comes before a CPU.
    name: str
    open: Callable[[], Driver]
