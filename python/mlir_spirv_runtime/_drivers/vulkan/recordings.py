"""Command buffers that hold a launch, and are submitted again and again.

Python takes microseconds to record a dispatch. So a recording is made again only if the settings
change. Other memories just go into its descriptor sets, where the device allows that.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

from ..commands import Launch, Memory, Settings
from .api import check, create_for, ffi, lib, vk
from .commands import (
    COMPUTE,
    CommandBuffer,
    allocate_commands,
    begin,
    record_barrier,
    record_dispatch,
)
from .descriptors import Descriptors, LaunchSets
from .ordering import independent_groups
from .physical_device import PhysicalDevice
from .queue import Queue

_MAX_COPIES = 4  # Of one launch. A recording cannot be changed, or submitted, while it runs.
_MAX_LAUNCHES, _MAX_DISPATCHES = 256, 1 << 15
_MAX_TIMED_LAUNCHES, _MAX_TIMED_DISPATCHES = 1024, 1 << 14  # In one recording.
# A driver resets a GPU that spends a few seconds on one submission. At the arithmetic of a large
# product, so many bytes take about half a second.
_SUBMITTED_BYTES, _SUBMITTED_BYTES_IF_DISCRETE = 256 << 20, 4 << 30
_SUBMITTED_DISPATCHES = 1024
_packed = attrgetter("packed")


class _Recording:
    def __init__(
        self, descriptors: Descriptors, family: int, max_bytes: int, launch: Launch
    ) -> None:
        self.serial = 0  # Of the last batch that ran it.
        self.settings: Settings | None = None  # None unless the commands are valid.
        self.submissions: list[Any] = []
        self._device = descriptors.device
        self._updates_after_bind = descriptors.updates_after_bind
        self._max_bytes = max_bytes
        self._launch = launch
        self._buffers: list[CommandBuffer] = []
        self._bound: bytes | None = None
        with ExitStack() as cleanup:
            self._pool = create_for(cleanup, "CommandPool", self._device, queueFamilyIndex=family)
            lists = list(dict.fromkeys(each.bound for each in launch.dispatches))
            self._sets = LaunchSets(cleanup, descriptors, lists)
            self.destroy = cleanup.pop_all().close

    def invalidate(self) -> None:
        self.settings = self._bound = None

    def bind(self, memories: Sequence[Memory]) -> None:
        packed = b"".join(map(_packed, memories))
        if packed != self._bound:
            self._bound = None
            if not self._updates_after_bind:
                self.settings = None
            self._sets.bind(packed)
            self._bound = packed

    def record(
        self, settings: Settings, memories: Sequence[Memory], timers: Any = None, repeat: int = 1
    ) -> None:
        """With a pool of `timers`, note the time before and after each repeat."""
        self.settings, self.submissions = None, []
        lib.vkResetCommandPool(self._device, self._pool, 0)
        commands, room, count = self._begin(), self._max_bytes, 0
        sets, finished = self._sets.by_regions, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        sizes = [memory.size for memory in memories]
        if timers:
            lib.vkCmdResetQueryPool(commands, timers, 0, repeat + 1)
            lib.vkCmdWriteTimestamp(commands, finished, timers, 0)
        for done in range(1, repeat + 1):
            for group in independent_groups(self._launch):
                if count:
                    record_barrier(commands, COMPUTE, COMPUTE)
                for pipeline, regions, bound, setting, _ in group:
                    touched = sum([size or sizes[slot] for slot, _, size in regions])
                    if count and (touched > room or count == _SUBMITTED_DISPATCHES):
                        check(lib.vkEndCommandBuffer(commands), "record commands")
                        commands, room, count = self._begin(), self._max_bytes, 0
                    room, count = room - touched, count + 1
                    record_dispatch(commands, pipeline.handle, sets[bound], *settings[setting])
            if timers:
                lib.vkCmdWriteTimestamp(commands, finished, timers, done)
        check(lib.vkEndCommandBuffer(commands), "record commands")
        self.settings = settings

    def _begin(self) -> Any:
        """Start a submission. Barriers hold across them."""
        if len(self.submissions) == len(self._buffers):
            self._buffers.append(allocate_commands(self._device, self._pool))
        commands, submission, _ = self._buffers[len(self.submissions)]
        begin(commands)
        self.submissions.append(submission)
        return commands


class Recordings:
    def __init__(
        self, physical: PhysicalDevice, family: int, descriptors: Descriptors, queue: Queue
    ) -> None:
        self._device = descriptors.device
        self._family = family
        self._descriptors = descriptors
        self._queue = queue
        self._max_bytes = _SUBMITTED_BYTES_IF_DISCRETE if physical.is_discrete else _SUBMITTED_BYTES
        self._kept: dict[Launch, list[_Recording]] = {}

    def is_busy(self, launch: Launch) -> bool:
        """Tell whether `submit` would wait, since all copies of the launch are under way."""
        copies = self._kept.get(launch, ())
        if len(copies) < _MAX_COPIES:
            return False
        self._queue.poll()
        return not self._queue.is_done(min(each.serial for each in copies))

    def submit(self, launch: Launch, settings: Settings, memories: Sequence[Memory]) -> None:
        recording = self._idle_recording(launch)
        recording.bind(memories)
        if recording.settings != settings:
            recording.record(settings, memories)
        self._run(recording)

    def time(
        self, launch: Launch, settings: Settings, memories: Sequence[Memory], repeat: int
    ) -> list[int]:
        """Return the difference of the timestamps around each run."""
        most = min(_MAX_TIMED_LAUNCHES, 1 + _MAX_TIMED_DISPATCHES // (1 + len(launch.dispatches)))
        differences: list[int] = []
        cleanup = ExitStack()
        try:
            recording = _Recording(self._descriptors, self._family, self._max_bytes, launch)
            cleanup.callback(recording.destroy)
            kind = vk.VK_QUERY_TYPE_TIMESTAMP
            timers = create_for(
                cleanup, "QueryPool", self._device, queryType=kind, queryCount=most + 1
            )
            self._queue.finish()  # The first run must not be charged for earlier work.
            recording.bind(memories)
            while count := min(repeat - len(differences), most):
                recording.record(settings, memories, timers, count)
                self._run(recording)
                self._queue.finish()
                ticks = ffi.new("uint64_t[]", count + 1)
                flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
                result = lib.vkGetQueryPoolResults(
                    self._device, timers, 0, count + 1, ffi.sizeof(ticks), ticks, 8, flags
                )
                check(result, "read the timers")
                differences += [end - start for start, end in pairwise(ticks)]
        finally:
            self._queue.retire(cleanup.close)
        return differences

    def invalidate(self) -> None:
        """A buffer is about to go. That spoils the commands that bind it, and frees its handle."""
        for copies in self._kept.values():
            for recording in copies:
                recording.invalidate()

    def clear(self) -> None:
        while self._kept:
            self._drop_oldest()

    def _run(self, recording: _Recording) -> None:
        self._queue.run(recording.submissions, partial(setattr, recording, "serial"))

    def _idle_recording(self, launch: Launch) -> _Recording:
        queue, copies = self._queue, self._kept.get(launch) or self._add(launch)
        queue.poll()
        for recording in copies:
            if queue.is_done(recording.serial):
                return recording
        if len(copies) < _MAX_COPIES:
            copies.append(_Recording(self._descriptors, self._family, self._max_bytes, launch))
            return copies[-1]
        oldest = min(copies, key=attrgetter("serial"))
        queue.wait_for(oldest.serial)
        return oldest

    def _add(self, launch: Launch) -> list[_Recording]:
        kept = self._kept
        while kept and (
            len(kept) >= _MAX_LAUNCHES
            or sum([len(each.dispatches) for each in (launch, *kept)]) > _MAX_DISPATCHES
        ):
            self._drop_oldest()
        return kept.setdefault(launch, [])

    def _drop_oldest(self) -> None:
        for recording in self._kept.pop(next(iter(self._kept))):
            self._queue.retire(recording.destroy)
