"""Layers that PyTorch runs as one op on a CPU, and does not decompose."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from .._builder import Unsupported, opmath
from .._table import decomposition


@decomposition("_native_batch_norm_legit_no_training")
def _batch_norm(x: Any, *settings: Any) -> Any:
    """PyTorch's decomposition takes a root and divides, where one `rsqrt` does."""
    shape, dtype = [-1, *[1] * (x.dim() - 2)], opmath(x.dtype)
    gain, bias, mean, variance = (t if t is None else t.to(dtype).view(shape) for t in settings[:4])
    y = (x.to(dtype) - mean) * (variance + settings[5]).rsqrt()
    y = y if gain is None else y * gain
    return y if bias is None else y + bias, x.new_empty(0), x.new_empty(0)


@decomposition("soft_margin_loss.default")
def _soft_margin_loss(x: Any, target: Any, reduction: int) -> Any:
    """Eager PyTorch rounds each step to the input's type, so f16 overflows early."""
    losses = (-x * target).exp().log1p()
    return (losses.clone, losses.mean, losses.sum)[reduction]()


def _cubic(distance: Any) -> Any:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _antialiased(weigh: Any, x: Any, sizes: Any, aligns_corners: bool, *scales: Any) -> Any:
    """Each axis is resized by a product with a matrix, whose filter widens as the image shrinks."""
    if not x.is_floating_point():
        raise Unsupported(f"on {x.dtype}")
    y = x.to(opmath(x.dtype))
    for new, scale in zip(sizes[::-1], scales[::-1], strict=True):
        old = y.shape[-1]
        ratio = (
            (old - 1) / max(new - 1, 1) * (new > 1) if aligns_corners else 1 / (scale or new / old)
        )
        offsets = torch.arange(old)[:, None] + 0.5 - (torch.arange(new) + 0.5) * ratio
        weights = weigh(offsets.abs() / max(ratio, 1)).to(y.dtype)
        y = (y if new == old else y @ (weights / weights.sum(0))).mT
    return y


decomposition("_upsample_bicubic2d_aa.default")(partial(_antialiased, _cubic))
decomposition("_upsample_bilinear2d_aa.default")(
    partial(_antialiased, lambda far: (1 - far).relu())
)


@decomposition("mkldnn_rnn_layer")
def _lstm_layer(x: Any, *settings: Any) -> Any:
    """One layer in one direction, with time along the first dimension."""
    w_input, w_hidden, b_input, b_hidden, hidden, cell, is_reversed = settings[:7]
    has_biases, shape = settings[11], (-1, settings[9])
    inputs = F.linear(x, w_input, b_input + b_hidden if has_biases else None)
    hidden, cell = hidden.view(shape), cell.view(shape)
    outputs, order = [], -1 if is_reversed else 1
    for step in inputs.unbind()[::order]:
        enter, forget, new, leave = torch.addmm(step, hidden, w_hidden.t()).chunk(4, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
        outputs.append(hidden := leave.sigmoid() * cell.tanh())
    return torch.stack(outputs[::order]), hidden, cell, None


@decomposition("_embedding_bag_forward_only _embedding_bag")
def _embedding_bag(table: Any, indices: Any, offsets: Any, *settings: Any) -> Any:
    _, mode, _, weights, has_last_offset, padding = settings
    count = offsets.shape[0] - has_last_offset
    bags = torch.bucketize(torch.arange(indices.shape[0]), offsets[:count], right=True) - 1
    rows = F.embedding(indices, table).to(opmath(table.dtype))
    rows = rows if weights is None else rows * weights[:, None]
    # The padding goes to one more bag.
    bags = torch.where(indices == padding, count, bags)
    how, zeros = ("sum", "mean", "amax")[mode], rows.new_zeros(count + 1, rows.shape[1])
    result = (
        zeros.index_reduce(0, bags, rows, how, include_self=False)
        if mode
        else zeros.index_add(0, bags, rows)
    )
    return result[:count], None, None, None


@decomposition("_native_multi_head_attention")
def _multi_head_attention(q: Any, k: Any, v: Any, _width: int, heads: int, *settings: Any) -> Any:
    w_in, b_in, w_out, b_out, mask, gives_weights, averages, mask_kind = settings
    q, k, v = (
        F.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((q, k, v), w_in.chunk(3), b_in.chunk(3), strict=True)
    )
    if mask is not None:
        is_by_key = mask_kind == 1 and mask.dim() == 2
        mask = ~(mask[:, None, None] if is_by_key else mask).bool()
    if gives_weights:
        scores = q * q.shape[-1] ** -0.5 @ k.mT
        weights = (scores if mask is None else scores.where(mask, -torch.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if averages else weights
    else:
        attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        mixed, weights = attend(q, k, v, attn_mask=mask)[0], None
    return F.linear(mixed.transpose(1, 2).flatten(2), w_out, b_out), weights


@decomposition("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Any, width: int, heads: int, *settings: Any) -> Any:
    uses_gelu, norms_first, epsilon = settings[4:7]

    def attend(x: Any) -> Any:
        mask = settings[15], False, False, settings[16]
        return _multi_head_attention(x, x, x, width, heads, *settings[:4], *mask)[0]

    def feed(x: Any) -> Any:
        activation = F.gelu if uses_gelu else F.relu
        return F.linear(activation(F.linear(x, *settings[11:13])), *settings[13:15])

    for block, weights in (attend, settings[7:9]), (feed, settings[9:11]):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], *weights, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], *weights, epsilon)
    return x
