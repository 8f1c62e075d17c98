"""The little that differs between Vulkan and OpenCL. Everything else is built on this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._errors import DeviceError
from .._format.description import EntryPoint
from .._format.values import Bytes
from .commands import Launch, Resource
from .features import Features

_MAX_RECORDINGS = 256
_MAX_RECORDED_COMMANDS = 1 << 15


class OutOfMemoryError(DeviceError):
    """An allocation failed, and may succeed once memory is freed."""


class Driver(ABC):
    """An open device. Calls are made one at a time, and return when their work is done.

    Two things may come during another call: `create_pipeline`, if `compiles_in_parallel`; and
    `Resource.destroy`, for a resource that the call does not use, but never during `create_buffer`.

    Ctrl-C may end a call between any two lines. So state changes in an order that leaves it sound
    at each step, and the worst outcome is an object that lives until the device is closed.
    """

    features: Features
    compiles_in_parallel = False

    def __init__(self) -> None:
        self._recordings: dict[tuple[object, ...], Any] = {}  # By launch and buffers.
        self._recorded_commands = 0

    @property
    @abstractmethod
    def is_lost(self) -> bool:
        """Whether the device has failed for good."""

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether work may still run, as it does after Ctrl-C, so that nothing may be destroyed."""

    @abstractmethod
    def finish(self) -> None:
        """Wait until the device is not busy."""

    @abstractmethod
    def create_buffer(self, size: int) -> Resource: ...

    @abstractmethod
    def create_module(self, spirv: bytes) -> Resource: ...

    def lacking_for(self, module: Resource, entry_point: EntryPoint) -> list[str]:
        """Name what the device lacks by the limits that it sets for one entry point."""
        return []

    @abstractmethod
    def create_pipeline(self, module: Resource, entry_point: EntryPoint) -> Resource: ...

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
    def fetched(self, index: int) -> int:
        """Return the unsigned value that a `Fetch` of the last launch brought to the host."""

    @abstractmethod
    def close(self) -> None:
        """Release the device. Every resource is already destroyed."""

    @abstractmethod
    def _record(self, launch: Launch, buffers: Sequence[Resource]) -> Any:
        """Do all the work of a launch that need not be done again when it is repeated."""

    @abstractmethod
    def _recycle(self) -> None:
        """Take back all that `_record` has made."""

    def _recording_of(self, launch: Launch, buffers: Sequence[Resource]) -> Any:
        key = (launch, *buffers)
        recording = self._recordings.get(key)
        if recording is None:
            self._recorded_commands += len(launch.commands)
            if (
                len(self._recordings) >= _MAX_RECORDINGS
                or self._recorded_commands > _MAX_RECORDED_COMMANDS
            ):
                # Starting afresh is rare, and a pool that is only ever reset cannot fragment.
                self._recordings.clear()
                self._recorded_commands = len(launch.commands)
                self._recycle()
            recording = self._recordings[key] = self._record(launch, buffers)
        return recording


class Candidate(NamedTuple):
    """A device that can be opened."""

    rank: int  # Lower is faster: a GPU comes before a CPU.
    name: str
    open: Callable[[], Driver]
