"""Moves bytes between the host and buffers, through a buffer that both can reach."""

from contextlib import ExitStack

from ..._format.values import Bytes
from ..commands import Resource
from .api import ffi, lib
from .commands import HOST, TRANSFER, record_barrier
from .memory import Allocator
from .queue import Queue

_HALF_BYTES = 8 << 20
_ALIGNMENT = 256


class Staging:
    """The host fills one half of the buffer while the device may still use the other."""

    def __init__(self, cleanup: ExitStack, allocator: Allocator, queue: Queue) -> None:
        self._queue = queue
        self._buffer, self._bytes = allocator.create_mapped_buffer(cleanup, 2 * _HALF_BYTES)
        # The next free byte, the end of its half, and the last batch that uses the other half.
        self._state = 0, _HALF_BYTES, 0
        self._copy = ffi.new("VkBufferCopy*")

    def write(self, target: Resource, offset: int, source: Bytes) -> None:
        queue, copy = self._queue, self._copy
        for done in range(0, source.size, _HALF_BYTES):
            piece = source[done : done + _HALF_BYTES]
            start = self._take(piece.size)
            self._bytes[start : start + piece.size] = piece
            copy[0] = start, offset + done, piece.size
            queue.start_group(TRANSFER)
            commands = queue.batch_for(piece.size).commands
            lib.vkCmdCopyBuffer(commands, self._buffer, target.handle, 1, copy)
        queue.flush_if_full()

    def read(self, source: Resource, offset: int, destination: Bytes) -> None:
        queue, copy = self._queue, self._copy
        for done in range(0, destination.size, _HALF_BYTES):
            piece = destination[done : done + _HALF_BYTES]
            start = self._take(piece.size)
            copy[0] = offset + done, start, piece.size
            queue.start_group(TRANSFER)
            batch = queue.batch_for(piece.size)
            lib.vkCmdCopyBuffer(batch.commands, source.handle, self._buffer, 1, copy)
            record_barrier(batch.commands, TRANSFER, HOST)
            batch.landings.append((piece, self._bytes[start : start + piece.size]))

    def _take(self, size: int) -> int:
        start, end, serial = self._state
        queue = self._queue
        if queue.is_done(queue.serial):  # The same few bytes stay in the processor's cache.
            start, end = 0, _HALF_BYTES
        elif start + size > end:
            queue.flush()
            queue.wait_for(serial)
            start = end % (2 * _HALF_BYTES)
            end, serial = start + _HALF_BYTES, queue.serial
        self._state = start + -(-size // _ALIGNMENT) * _ALIGNMENT, end, serial
        return start
