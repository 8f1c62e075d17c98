"""Command buffers, and the dispatches and barriers that are written into them."""

import struct
from functools import cache
from typing import Any, NamedTuple

from ..._format.description import MAX_DIRECT_PARAMETERS
from .api import check, ffi, lib, structure, vk

# A kind of work is known by its stage.
COMPUTE: int = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
TRANSFER: int = vk.VK_PIPELINE_STAGE_TRANSFER_BIT
HOST: int = vk.VK_PIPELINE_STAGE_HOST_BIT
# How each reads and writes. Wider bits flush more caches.
_ACCESSES = {
    COMPUTE: (vk.VK_ACCESS_SHADER_READ_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT),
    TRANSFER: (vk.VK_ACCESS_TRANSFER_READ_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT),
    HOST: (vk.VK_ACCESS_HOST_READ_BIT, 0),
}
_PACKERS = [struct.Struct(f"<{count}I").pack for count in range(MAX_DIRECT_PARAMETERS + 1)]
_BIND_POINT, _STAGE = vk.VK_PIPELINE_BIND_POINT_COMPUTE, vk.VK_SHADER_STAGE_COMPUTE_BIT
_BEGIN, _NULL = structure("VkCommandBufferBeginInfo"), ffi.NULL


class CommandBuffer(NamedTuple):
    handle: Any
    submission: Any  # A VkSubmitInfo.
    pointer: Any  # What that points to.


def allocate_commands(device: Any, pool: Any) -> CommandBuffer:
    info = structure("VkCommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
    pointer = ffi.new("VkCommandBuffer*")
    check(lib.vkAllocateCommandBuffers(device, info, pointer), "allocate commands")
    submission = structure("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=pointer)
    return CommandBuffer(pointer[0], submission, pointer)


def begin(commands: Any) -> None:
    check(lib.vkBeginCommandBuffer(commands, _BEGIN), "record commands")


@cache
def _memory_barrier(before: int, after: int) -> Any:
    written, used = _ACCESSES[before][1], sum(_ACCESSES[after])
    return structure("VkMemoryBarrier", srcAccessMask=written, dstAccessMask=used)


def record_barrier(commands: Any, before: int, after: int) -> None:
    """Each barrier joins two neighbouring groups. Their chain orders the more distant ones."""
    memory = _memory_barrier(before, after)
    lib.vkCmdPipelineBarrier(commands, before, after, 0, 1, memory, 0, _NULL, 0, _NULL)


def record_dispatch(
    commands: Any, pipeline: Any, bound: Any, words: tuple[int, ...], grid: tuple[int, ...]
) -> None:
    lib.vkCmdBindPipeline(commands, _BIND_POINT, pipeline.compiled)
    lib.vkCmdBindDescriptorSets(commands, _BIND_POINT, pipeline.layout, 0, 1, bound, 0, _NULL)
    if words:
        packed = _PACKERS[len(words)](*words)
        lib.vkCmdPushConstants(commands, pipeline.layout, _STAGE, 0, len(packed), packed)
    lib.vkCmdDispatch(commands, *grid)
