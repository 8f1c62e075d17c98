"""Attention, and its gradients. Each operand has a batch, heads, queries or keys, and a depth."""

import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .._builder import Builder, Tensor, Unsupported, is_same, opmath
from .._layouts import traced_form
from .._table import decomposition, leaf, own_op
from .products import wide_product

_LEAST_POWER = math.log(2**-40)
"""A smaller weight counts as 0, as it does in the compiler's op."""
_MOST_SCORES = 1 << 27
"""A backward pass with more takes its heads in turns."""

_attention = own_op(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, Scalar scale)"
    " -> (Tensor, Tensor)",
    lambda q, *_: (q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)),
)


def _unexpanded(b: Builder, x: Tensor, dims: Any) -> Tensor:
    for dim in set(dims).intersection(traced_form(x.traced).expanded):
        x = b.slice(x, dim, 0, 1)
    return x


def _distinct_heads(b: Builder, x: Tensor) -> Tensor:
    """Many models repeat each head of the keys, once for each head of queries that shares it."""
    source = x
    while source.reshaped:
        source = source.reshaped
    others = zip([x.shape[0], *x.shape[2:]], [*source.shape[:1], *source.shape[3:]], strict=False)
    if source.rank != 5 or not all(is_same(*pair) for pair in others):
        return _unexpanded(b, x, [1])
    source = _unexpanded(b, source, [2])
    return b.reshape(source, [x.shape[0], source.shape[1] * source.shape[2], *x.shape[2:]])


@leaf("spirv_ext::attention")
def _emit(
    b: Builder, _outs: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *settings: Any
) -> list[Tensor]:
    keys, values = _distinct_heads(b, k), _distinct_heads(b, v)
    if is_same(keys.shape[1], values.shape[1]):
        k, v = keys, values
    return b.attention(q, k, v, mask and _unexpanded(b, mask, range(mask.rank)), *settings)


def _scale(q: Any, dropout: float, scale: Any) -> Any:
    if dropout:
        raise Unsupported("with dropout")
    return 1 / math.sqrt(int(q.shape[3])) if scale is None else scale


def _grouped(x: Any, k: Any) -> Any:
    """The heads that share keys are more rows."""
    return x.reshape(*k.shape[:2], x.shape[1] // k.shape[1] * x.shape[2], x.shape[3])


def _scores(q: Any, k: Any, mask: Any, is_causal: bool, scale: Any) -> Any:
    scores = wide_product(_grouped(q, k), k.mT).view(*q.shape[:3], k.shape[2]) * scale
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if is_causal:
        is_earlier = torch.arange(k.shape[2]) <= torch.arange(q.shape[2])[:, None]
        scores = scores.where(is_earlier, -math.inf)
    return scores


def _weights(scores: Any, log_sums: Any) -> Any:
    powers = scores - log_sums[..., None]
    least = -math.inf if scores.dtype == torch.float64 else _LEAST_POWER
    return torch.where((scores == -math.inf) | (powers < least), 0, powers.exp())


@decomposition("_scaled_dot_product_flash_attention_for_cpu")
def _forward(q: Any, k: Any, v: Any, dropout: float, is_causal: bool, mask: Any, scale: Any) -> Any:
    settings = mask, is_causal, _scale(q, dropout, scale)
    if q.dtype != torch.float64:
        return _attention(q, k, v, *settings)
    scores = _scores(q, k, *settings)
    weights = torch.ops.aten._safe_softmax(scores, 3)
    return (_grouped(weights, k) @ v).view(q.shape), scores.logsumexp(3)


def _gradients(tensors: list[Any], is_causal: bool, scale: Any) -> list[Any]:
    """The weights and their gradient are rounded to the operands' type, which matrix units take."""
    grad, q, k, v, out, log_sums, mask = tensors
    dims = [dim for dim in (1, 0) if isinstance(k.shape[dim], int) and k.shape[dim] > 1]
    if dims and guard_or_false(log_sums.numel() * k.shape[2] > _MOST_SCORES):
        dim, count = dims[0], k.shape[dims[0]]

        def part(x: Any, first: int, end: int) -> Any:
            if x is None or is_same(x.shape[dim], 1):
                return x
            share = x.shape[dim] // count
            return x.narrow(dim, first * share, (end - first) * share)

        halves = (
            _gradients([part(x, *ends) for x in tensors], is_causal, scale)
            for ends in ((0, count // 2), (count // 2, count))
        )
        return [torch.cat(pair, dim) for pair in zip(*halves, strict=True)]

    wide, grad = opmath(q.dtype), _grouped(grad, k)
    weights = _grouped(_weights(_scores(q, k, mask, is_causal, scale), log_sums).to(q.dtype), k)
    means = (grad.to(wide) * _grouped(out, k).to(wide)).sum(3, keepdim=True)
    changes = (weights * (wide_product(grad, v.mT) - means)).to(q.dtype)
    products = (
        (wide_product(changes, k) * scale).view(q.shape),
        wide_product(changes.mT, _grouped(q, k)) * scale,
        wide_product(weights.mT, grad),
    )
    return [each.to(q.dtype) for each in products]


@decomposition("_scaled_dot_product_flash_attention_for_cpu_backward")
def _backward(*arguments: Any) -> Any:
    *tensors, dropout, is_causal, mask, scale = arguments
    mask = None if mask is None else mask[(None,) * (4 - mask.dim())]
    return _gradients([*tensors, mask], is_causal, _scale(tensors[1], dropout, scale))
