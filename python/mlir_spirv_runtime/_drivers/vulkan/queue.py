"""Submits command buffers and waits for them."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from .api import check, create_for, ffi, lib, vk

_GPU_POLLS = 4096  # A millisecond or two. Waking a thread takes as long as a short kernel.
_WAIT_NANOSECONDS = 100_000_000  # Python sees Ctrl-C only between waits.


class Queue:
    def __init__(self, cleanup: ExitStack, device: Any, family: int, *, is_cpu: bool) -> None:
        self.is_busy = False  # Still set after a `run` that was cut short.
        self.is_lost = False
        self._device = device
        self._polls = range(0 if is_cpu else _GPU_POLLS)  # A CPU driver needs the core itself.
        queue = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(device, family, 0, queue)
        self._queue = queue[0]
        # They take turns, so that one is reset while the device works, and not between two runs.
        self._fences = [ffi.new("VkFence*", create_for(cleanup, "Fence", device)) for _ in range(2)]

    def run(self, submissions: Sequence[Any]) -> None:
        """Submit each and wait for all, which makes their writes visible to later submissions."""
        if self.is_busy:
            self.finish()
        device, (current, idle) = self._device, self._fences
        fence, last = current[0], submissions[-1]
        self.is_busy = True
        for each in submissions:
            if result := lib.vkQueueSubmit(
                self._queue, 1, each, fence if each is last else ffi.NULL
            ):
                self._fail(result)
        lib.vkResetFences(device, 1, idle)
        self._fences.reverse()

        status, result = lib.vkGetFenceStatus, vk.VK_NOT_READY
        for _ in self._polls:
            if (result := status(device, fence)) <= 0:
                break
        # After a poll that finds the device lost, a wait could report success.
        while result > 0:
            result = lib.vkWaitForFences(device, 1, current, 1, _WAIT_NANOSECONDS)
        if result:
            self._fail(result)
        self.is_busy = False

    def finish(self) -> None:
        """Recover from a `run` that was cut short, wherever that was."""
        if self.is_busy:
            self.is_lost |= lib.vkQueueWaitIdle(self._queue) == vk.VK_ERROR_DEVICE_LOST
            for fence in self._fences:
                lib.vkResetFences(self._device, 1, fence)
            self.is_busy = False

    def _fail(self, result: int) -> None:
        self.is_lost |= result == vk.VK_ERROR_DEVICE_LOST
        self.finish()
        check(result, "run the kernel")
