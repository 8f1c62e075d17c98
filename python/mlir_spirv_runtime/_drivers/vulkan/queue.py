"""Gathers commands into batches, submits those, and knows which are done."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..._format.values import Bytes
from .api import check, create_for, ffi, lib, vk
from .commands import COMPUTE, allocate_commands, begin, record_barrier

# A submission costs the host as much as a few commands. A batch goes once it has so many of them,
# or enough bytes to keep a GPU busy for as long.
_BATCH_COMMANDS, _BATCH_BYTES = 32, 16 << 20
_BUSY_BATCHES, _BUSY_BATCH_BYTES = 8, 256 << 20  # With so many under way, the GPU is not idle.
_MAX_BATCHES = 128  # How far the host may run ahead.
_GPU_POLLS = 1 << 16  # About 20 ms. Waking a thread can take half a millisecond.
_WAIT_NANOSECONDS = 100_000_000  # Python sees Ctrl-C only between waits.


class Batch:
    """A command buffer that is recorded, submitted and reused, with the fence that follows it."""

    def __init__(self, cleanup: ExitStack, device: Any, family: int, number: int) -> None:
        self.pool = create_for(cleanup, "CommandPool", device, queueFamilyIndex=family)
        self.commands, self.submission, self._pointer = allocate_commands(device, self.pool)
        self.fence = ffi.new("VkFence*", create_for(cleanup, "Fence", device))
        # A place names one command of one batch. What only that command used is free with the batch.
        self.places = range(number * _BATCH_COMMANDS, (number + 1) * _BATCH_COMMANDS)
        self.place = 0  # That of the newest command.
        self.room = 0  # In bytes.
        self.serial = 0
        self.results: list[Any] = []  # Of the calls that submitted it.
        self.landings: list[tuple[Bytes, Bytes]] = []  # The host copies each second to each first.


class Queue:
    """Batches have rising serials. One that is done implies that all earlier ones are."""

    def __init__(self, device: Any, family: int, lose: Callable[[], None], *, is_cpu: bool) -> None:
        self.serial = 0  # That of the newest batch.
        self._device = device
        self._family = family
        self._lose = lose
        self._polls = range(0 if is_cpu else _GPU_POLLS)  # A CPU driver needs the core itself.
        queue = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(device, family, 0, queue)
        self._queue = queue[0]
        self._cleanup = ExitStack()
        self._batch_count = 0
        self._idle: list[Batch] = []
        self._open: Batch | None = None
        self._running: deque[Batch] = deque()
        self._retired: deque[tuple[int, Callable[[], None]]] = deque()
        self._last_kind = 0  # Of the newest group, unless the host has waited for that.

    def start_group(self, kind: int) -> None:
        """Make the commands that follow, which are all of one kind, wait for all before."""
        if self._last_kind:
            record_barrier((self._open or self._begin()).commands, self._last_kind, kind)
        self._last_kind = kind

    def batch_for(self, touched_bytes: int) -> Batch:
        """Return the batch in which to record one command."""
        self.flush_if_full()
        batch = self._open or self._begin()
        batch.place += 1
        batch.room -= touched_bytes
        return batch

    def flush_if_full(self) -> None:
        batch = self._open
        if batch and (batch.room <= 0 or batch.place + 1 == batch.places.stop):
            self.flush()

    @property
    def is_idle(self) -> bool:
        """Whether the host has waited for all commands."""
        return not (self._last_kind or self._open)

    def flush(self) -> None:
        batch = self._open or self._begin()
        self._submit(batch, [batch.submission], partial(lib.vkEndCommandBuffer, batch.commands))

    def run(self, recorded: Sequence[Any], note_serial: Callable[[int], None]) -> None:
        """Submit recordings of dispatches, as the end of a batch."""
        if self.is_idle:  # They need no barrier, and so the batch needs no commands.
            batch, self._last_kind = self._take(), COMPUTE
            note_serial(batch.serial)
            self._submit(batch, recorded)
            return
        batch = self.batch_for(0)
        self.start_group(COMPUTE)
        note_serial(batch.serial)
        end = partial(lib.vkEndCommandBuffer, batch.commands)
        self._submit(batch, [batch.submission, *recorded], end)

    def _submit(self, batch: Batch, submissions: Sequence[Any], *steps: "partial[Any]") -> None:
        *first, last = submissions
        for each in first:
            steps += (partial(lib.vkQueueSubmit, self._queue, 1, each, ffi.NULL),)
        steps += (
            partial(lib.vkQueueSubmit, self._queue, 1, last, batch.fence[0]),
            partial(self._running.append, batch),
            partial(setattr, self, "_open", None),
        )
        # No Python code runs between the steps, so Ctrl-C can neither lose work nor repeat it.
        batch.results.extend(map(partial.__call__, steps))
        self._check_submission(batch)

    def is_done(self, serial: int) -> bool:
        """Tell whether a batch is known to be."""
        oldest = self._running[0] if self._running else self._open
        return oldest is None or oldest.serial > serial

    def poll(self) -> None:
        """Find out which batches are done."""
        while self._running:
            result = lib.vkGetFenceStatus(self._device, self._running[0].fence[0])
            if result > 0:
                return
            self._complete_oldest(result)

    def wait_for(self, serial: int) -> None:
        if self._open and self._open.serial <= serial:
            self.flush()
        while not self.is_done(serial):
            self._wait_for_oldest()

    def finish(self) -> None:
        self.wait_for(self.serial)
        self._last_kind = 0  # A wait makes all writes visible to later submissions.

    def retire(self, destroy: Callable[[], None]) -> None:
        """Call this once all commands so far are done."""
        self._retired.append((self.serial, destroy))
        self._destroy_retired()

    def close(self) -> None:
        """For a queue that is finished or lost."""
        while self._retired:
            self._retired.popleft()[1]()
        self._cleanup.close()

    def _take(self) -> Batch:
        if not self._idle:
            self.poll()
        if len(self._running) >= _MAX_BATCHES:
            self._wait_for_oldest()
        if self._idle:
            batch = self._idle.pop()
        else:
            self._batch_count += 1
            batch = Batch(self._cleanup, self._device, self._family, self._batch_count)
        lib.vkResetFences(self._device, 1, batch.fence)
        batch.results = []
        self.serial = batch.serial = self.serial + 1
        return batch

    def _begin(self) -> Batch:
        batch = self._take()
        lib.vkResetCommandPool(self._device, batch.pool, 0)
        begin(batch.commands)
        batch.place = batch.places.start - 1
        batch.room = _BUSY_BATCH_BYTES if len(self._running) >= _BUSY_BATCHES else _BATCH_BYTES
        self._open = batch
        return batch

    def _wait_for_oldest(self) -> None:
        batch, device = self._running[0], self._device
        self._check_submission(batch)  # Or the fence would never be signalled.
        status, fence, result = lib.vkGetFenceStatus, batch.fence[0], vk.VK_NOT_READY
        for _ in self._polls:
            if (result := status(device, fence)) <= 0:
                break
        # After a poll that finds the device lost, a wait could report success.
        while result > 0:
            result = lib.vkWaitForFences(device, 1, batch.fence, 1, _WAIT_NANOSECONDS)
        self._complete_oldest(result)

    def _complete_oldest(self, result: int) -> None:
        if result:
            self._fail(result)
        landings = self._running[0].landings
        while landings:
            destination, source = landings[-1]
            destination[:] = source
            landings.pop()
        self._idle.append(self._running.popleft())
        self._destroy_retired()

    def _destroy_retired(self) -> None:
        while self._retired and self.is_done(self._retired[0][0]):
            self._retired.popleft()[1]()

    def _check_submission(self, batch: Batch) -> None:
        if any(batch.results):
            self._fail(min(filter(None, batch.results)))

    def _fail(self, result: int) -> None:
        """Whatever the cause, work that later work counts on may not have run."""
        self._lose()
        lib.vkQueueWaitIdle(self._queue)
        check(result, "run the kernel")
