"""Brings `scaled_dot_product_attention` to the one op that never stores its scores.

PyTorch has that op only for the CPU, picks it only for the plainest shapes, and first turns a
Boolean mask into numbers. Here it stands for attention on any device.
"""

import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false as holds
from torch.nn import functional as F

from ._device import internals

COMPOSITE = torch.ops.aten.scaled_dot_product_attention.default
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def _repeats_to(shape: Any, wanted: Any) -> bool:
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    return len(shape) <= len(wanted) and all(holds(n == 1) or holds(n == m) for n, m in pairs)


def _fits(q: Any, k: Any, v: Any, mask: Any, is_grouped: bool) -> bool:
    """All else is left to PyTorch, which also reports the errors."""
    if q.dtype not in _FLOATS or not (q.dtype == k.dtype == v.dtype):
        return False
    if any(x.is_nested or not 2 <= x.dim() <= q.dim() or holds(x.numel() == 0) for x in (q, k, v)):
        return False
    if mask is not None and not (
        mask.dtype in (torch.bool, torch.float32, q.dtype)
        and not (mask.requires_grad and torch.is_grad_enabled())
        and _repeats_to(mask.shape, [*q.shape[:-1], k.shape[-2]])
    ):
        return False
    heads = [*q.shape[:-2]]
    if is_grouped:
        if k.dim() < 3 or not holds(heads[-1] % k.shape[-3] == 0):
            return False
        heads[-1] = k.shape[-3]
    return (
        k.dim() == v.dim()
        and all(holds(n == m) for n, m in zip(k.shape[:-1], v.shape[:-1], strict=True))
        and _repeats_to(k.shape[:-2], heads)
        and holds(q.shape[-1] == k.shape[-1])
    )


def _in_four_dimensions(x: Any, batch: Any) -> Any:
    """Those before the heads become one."""
    for _ in range(x.dim(), 4):
        x = x.unsqueeze(0)
    if x.dim() == 4 and holds(x.shape[0] == math.prod(batch)):
        return x
    return x.expand(*batch, *x.shape[-3:]).flatten(0, -4)


def attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As `COMPOSITE`, also in the strides of its result."""
    mask = attn_mask
    is_wanted = torch.backends.cuda.flash_sdp_enabled() and not dropout_p
    if not is_wanted or (is_causal and mask is not None) or not _fits(q, k, v, mask, enable_gqa):
        return internals.decompose(
            COMPOSITE, q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    # A kernel for heads of any depth would be large, and get no matrix units.
    depth, columns, batch = int(q.shape[-1]), int(v.shape[-1]), q.shape[:-3]
    is_usual = (
        q.dim() == k.dim() == 4
        and depth == columns
        and holds(q.shape[0] == k.shape[0])
        and (enable_gqa or holds(q.shape[1] == k.shape[1]))
        and (mask is None or mask.dim() in (2, 4))
        and all(holds(x.stride(-1) == 1) for x in (q, k, v))
    )
    # The op has one depth. Zeros change no bit of a score.
    widest = max(depth, columns)
    operands = [
        x if x.shape[-1] == widest else F.pad(x, (0, widest - x.shape[-1])) for x in (q, k, v)
    ]
    if mask is not None:
        is_shared = all(holds(n == 1) for n in mask.shape[:-3])
        mask = _in_four_dimensions(mask, mask.shape[:-3] if is_shared else batch)
    result, _ = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *(_in_four_dimensions(x, batch) for x in operands),
        is_causal=is_causal,
        attn_mask=mask,
        scale=1 / math.sqrt(depth) if scale is None else scale,
    )
    if is_usual:
        return result
    return result[..., :columns].contiguous().view(*q.shape[:-1], columns)


def in_traces() -> AbstractContextManager[None]:
    """While this lasts, PyTorch traces `attention` in place of its own, also on the CPU."""
    return internals.replacing_composite(COMPOSITE, attention)
