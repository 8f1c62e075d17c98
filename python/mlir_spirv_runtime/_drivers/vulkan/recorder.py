"""Writes commands, and the barriers between them, into command buffers."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from ..commands import (
    FETCH_BYTES,
    Command,
    Copy,
    Dispatch,
    Fetch,
    Launch,
    Pipeline,
    Region,
    Resource,
    Write,
)
from . import copy_kernel
from .api import check, create_for, ffi, lib, structure, vk
from .descriptors import DescriptorSets
from .ordering import independent_groups

_MAX_UPDATE_BYTES = 1 << 16  # The limit of vkCmdUpdateBuffer.
_MAX_SUBMITTED_COMMANDS = 1024
_BEGIN = structure("VkCommandBufferBeginInfo")
_COMPUTE, _TRANSFER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT


class _Host:
    """Stands among the kinds of commands for the host, which reads after the launch."""


# The stage of each kind of command, and how it reads and writes. Wider bits flush more caches.
_ACCESSES: dict[type, tuple[int, int, int]] = {
    Dispatch: (_COMPUTE, vk.VK_ACCESS_SHADER_READ_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT),
    Copy: (_TRANSFER, vk.VK_ACCESS_TRANSFER_READ_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT),
    Fetch: (_TRANSFER, vk.VK_ACCESS_TRANSFER_READ_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT),
    Write: (_TRANSFER, 0, vk.VK_ACCESS_TRANSFER_WRITE_BIT),
    _Host: (vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT, 0),
}


@cache
def _barrier_between(before: frozenset[type], after: frozenset[type]) -> tuple[int, int, Any]:
    memory, source, target = structure("VkMemoryBarrier"), 0, 0
    for stage, _, writes in map(_ACCESSES.__getitem__, before):
        source |= stage
        memory.srcAccessMask |= writes
    for stage, reads, writes in map(_ACCESSES.__getitem__, after):
        target |= stage
        memory.dstAccessMask |= reads | writes
    return source, target, memory


class _CommandBuffer(NamedTuple):
    pointer: Any
    submission: Any  # A VkSubmitInfo, which holds that pointer.


class CommandPool:
    """Hands out command buffers, and takes them back all at once."""

    def __init__(self, cleanup: ExitStack, device: Any, family: int) -> None:
        self._device = device
        self._pool = create_for(cleanup, "CommandPool", device, queueFamilyIndex=family)
        self._buffers: list[_CommandBuffer] = []
        self._taken = 0

    def take(self) -> _CommandBuffer:
        if self._taken == len(self._buffers):
            info = structure(
                "VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1
            )
            pointer = ffi.new("VkCommandBuffer*")
            check(lib.vkAllocateCommandBuffers(self._device, info, pointer), "allocate commands")
            submission = structure("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=pointer)
            self._buffers.append(_CommandBuffer(pointer, submission))
        self._taken += 1
        return self._buffers[self._taken - 1]

    def reset(self, *, release_memory: bool) -> None:
        flags = vk.VK_COMMAND_POOL_RESET_RELEASE_RESOURCES_BIT if release_memory else 0
        lib.vkResetCommandPool(self._device, self._pool, flags)
        self._taken = 0


class Recorder:
    """Makes the submissions of one run.

    A driver resets a GPU that spends a few seconds on one submission. So a new one begins before the
    commands would touch more than `max_bytes`, or be very many. Barriers hold across them.
    """

    def __init__(
        self,
        pool: CommandPool,
        sets: DescriptorSets,
        staging: Any,
        max_bytes: int,
        copier: Pipeline | None,
    ) -> None:
        self._pool = pool
        self._sets = sets
        self._staging = staging
        self._max_bytes = max_bytes
        self._copier = copier  # For large copies, unless the driver does them better.
        self._submissions: list[Any] = []
        self._last_kinds: frozenset[type] = frozenset()
        self._begin()

    def finish(self) -> list[Any]:
        check(lib.vkEndCommandBuffer(self.buffer), "record commands")
        return self._submissions

    def upload(self, target: Resource, offset: int, size: int) -> None:
        """Copy from the start of the staging buffer."""
        self._copy(self._staging, 0, target.handle, offset, size)

    def download(self, source: Resource, offset: int, size: int) -> None:
        """Copy to the start of the staging buffer, for the host to read."""
        self._start_group([Fetch])
        self._copy(source.handle, offset, self._staging, 0, size)
        self._start_group([_Host])

    def launch(self, launch: Launch, buffers: Sequence[Resource]) -> None:
        """Record a launch, which comes after any that is recorded already."""
        regions, commands = launch.resolve(buffers), launch.commands
        fetches = [position for position, each in enumerate(commands) if isinstance(each, Fetch)]
        for group in independent_groups(launch, regions):
            self._start_group([self._kind(commands[position], regions) for position in group])
            for position in group:
                command = commands[position]
                if isinstance(command, Dispatch):
                    self._dispatch(command, tuple(map(regions.__getitem__, command.regions)))
                elif isinstance(command, Copy):
                    self._copy_region(regions[command.source], regions[command.target])
                elif isinstance(command, Write):
                    self._write(regions[command.target], command.content)
                else:
                    source, start, _ = regions[command.source]
                    landing = FETCH_BYTES * fetches.index(position)
                    self._copy(source.handle, start, self._staging, landing, FETCH_BYTES)
        if fetches:
            self._barrier(frozenset([Fetch]), frozenset([_Host]))

    def _copier_of(self, source: Region) -> Pipeline | None:
        return self._copier if source.size >= copy_kernel.LEAST_BYTES else None

    def _kind(self, command: Command, regions: Sequence[Region]) -> type:
        is_kernel = isinstance(command, Copy) and self._copier_of(regions[command.source])
        return Dispatch if is_kernel else type(command)

    def _begin(self) -> None:
        pointer, submission = self._pool.take()
        self.buffer = pointer[0]
        self._bytes = self._commands = 0
        check(lib.vkBeginCommandBuffer(self.buffer, _BEGIN), "record commands")
        self._submissions.append(submission)

    def _make_room(self, size: int) -> None:
        is_full = self._commands >= _MAX_SUBMITTED_COMMANDS or self._bytes + size > self._max_bytes
        if is_full and self._commands:
            self.finish()
            self._begin()
        self._bytes += size
        self._commands += 1

    def _start_group(self, kinds: Iterable[type]) -> None:
        """Each barrier joins two neighbouring groups. Their chain orders the more distant ones."""
        before, self._last_kinds = self._last_kinds, frozenset(kinds)
        if before:
            self._barrier(before, self._last_kinds)

    def _barrier(self, before: frozenset[type], after: frozenset[type]) -> None:
        source, target, memory = _barrier_between(before, after)
        lib.vkCmdPipelineBarrier(
            self.buffer, source, target, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL
        )

    def _dispatch(self, dispatch: Dispatch, bound: tuple[Region, ...]) -> None:
        self._make_room(sum([region.size for region in bound]))
        commands, pipeline = self.buffer, dispatch.pipeline.handle
        compute, descriptors = (
            vk.VK_PIPELINE_BIND_POINT_COMPUTE,
            self._sets.get(dispatch.pipeline, bound),
        )
        lib.vkCmdBindPipeline(commands, compute, pipeline.compiled)
        lib.vkCmdBindDescriptorSets(
            commands, compute, pipeline.layout, 0, 1, descriptors, 0, ffi.NULL
        )
        if dispatch.words:
            words = ffi.new("uint32_t[]", dispatch.words)
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            lib.vkCmdPushConstants(commands, pipeline.layout, stage, 0, 4 * len(words), words)
        lib.vkCmdDispatch(commands, *dispatch.grid)

    def _copy_region(self, source: Region, target: Region) -> None:
        copier, size = self._copier_of(source), source.size
        if not copier:
            self._copy(
                source.buffer.handle, source.offset, target.buffer.handle, target.offset, size
            )
            return
        for start in range(0, size, copy_kernel.PIECE_BYTES):
            piece = min(size - start, copy_kernel.PIECE_BYTES)
            grid = -(-piece // copy_kernel.WORKGROUP_BYTES), 1, 1
            bound = (Region(each.buffer, each.offset + start, piece) for each in (source, target))
            self._dispatch(Dispatch(copier, (0, 1), (), grid, None), tuple(bound))

    def _copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        self._make_room(size)
        lib.vkCmdCopyBuffer(
            self.buffer, source, target, 1, ffi.new("VkBufferCopy*", [start, offset, size])
        )

    def _write(self, target: Region, content: bytes) -> None:
        self._make_room(len(content))
        for start in range(0, len(content), _MAX_UPDATE_BYTES):
            piece = ffi.from_buffer(content[start : start + _MAX_UPDATE_BYTES])
            offset = target.offset + start
            lib.vkCmdUpdateBuffer(self.buffer, target.buffer.handle, offset, len(piece), piece)
