"""The little that differs between Vulkan and OpenCL. Everything else is built on this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._errors import DeviceError
from .._format.description import EntryPoint
from .._format.values import Bytes
from .commands import Launch, Memory, Pipeline, Resource, Settings
from .features import Features


class OutOfMemoryError(DeviceError):
    """An allocation failed, and may succeed once memory is freed."""


class Driver(ABC):
    """An open device, with one stream of work in which each piece sees the writes of those before.

    `write`, `read` and `submit` add to the stream, and wait only if much is queued already. Calls
    are made one at a time, except for `create_pipeline` if `compiles_in_parallel`.

    Ctrl-C may end a call between any two lines, and ends any wait. So state changes in an order
    that leaves it sound at each step. Earlier work is never lost, and the worst outcome is an
    object that lives until the device is closed.
    """

    features: Features
    compiles_in_parallel = False
    is_lost = False  # Whether the device has failed for good.

    def keeps_recording(self, dispatches: int) -> bool:
        """Tell whether so long a launch is much quicker to submit if its settings repeat."""
        return False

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
    def copier(self, variant: EntryPoint) -> Pipeline:
        """Return a pipeline that does what `copy_kernel` does, for a variant of its entry point."""

    @abstractmethod
    def retire(self, resource: Resource) -> None:
        """Destroy a resource, as soon as no work that was submitted so far can use it."""

    @abstractmethod
    def write(self, memory: Memory, offset: int, source: Bytes) -> None:
        """The caller may change `source` as soon as this returns."""

    @abstractmethod
    def read(self, memory: Memory, offset: int, destination: Bytes) -> None:
        """`destination` is filled by the time that `finish` returns."""

    @abstractmethod
    def submit(self, launch: Launch, settings: Settings, memories: Sequence[Memory]) -> None: ...

    @abstractmethod
    def time(
        self, launch: Launch, settings: Settings, memories: Sequence[Memory], repeat: int
    ) -> list[float]:
        """Run `repeat` times, back to back, and return the seconds that each run took."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all work."""

    @abstractmethod
    def close(self) -> None:
        """Release the device. It is finished or lost, and every resource is retired."""


class Candidate(NamedTuple):
    """A device that can be opened."""

    rank: int  # Lower is faster: a GPU comes before a CPU.
    name: str
    open: Callable[[], Driver]
