"""Work of real size as PyTorch functions: attention, language models, gradients and a convolution.

Every weight is an argument, so a source is small, and both sides get the same values.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

_FAST = {"matmul": "fast"}
_WEIGHT = 0.02


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any = torch.bfloat16
    spread: float = 1
    """Of a normal distribution. Integers lie from `least` to below this."""
    least: int = 0
    is_packed: bool = False
    """Whether our side gets it in MXFP4, as elements and scales."""


class Work(NamedTuple):
    function: Callable[..., tuple[Any, ...]]
    inputs: list[Input]
    options: Mapping[str, Any] = {}
    caches: int = 0
    """The last arguments, which it changes in place."""
    has_compiled_peer: bool = False


def _linear(x: Any, weight: Any) -> Any:
    """A packed weight is a tuple of its elements, its scales and its shape."""
    if isinstance(weight, tuple):
        return torch.ops.spirv_ext.packed_linear(x, None, *weight[:2], None, "MXFP4", *weight[2])
    return F.linear(x, weight)


def _norm(x: Any, gain: Any) -> Any:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype) * (1 + gain)


class Llama(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int = 32
    key_heads: int = 8
    vocabulary: int = 128_256

    def work(self, tokens: int, cache: int = 0, is_packed: bool = False) -> Work:
        """A prompt, or with a `cache`, one token near the end of it."""
        width, hidden, depth = self.width, self.hidden, self.width // self.heads
        narrow = self.key_heads * depth
        gain = Input((width,), spread=_WEIGHT)
        matrices = [(n, width) for n in (width, narrow, narrow, width, hidden, hidden)]
        layer = [
            Input(shape, spread=_WEIGHT, is_packed=is_packed)
            for shape in [*matrices, (width, hidden)]
        ]
        caches = [Input((1, self.key_heads, cache, depth))] * (2 * self.layers if cache else 0)
        inputs = [
            Input((1, tokens), torch.int64, self.vocabulary),
            Input((1,), torch.int64, max(cache, 1), least=max(cache - 16, 0)),
            *[Input((tokens, depth), spread=0.7)] * 2,
            Input((self.vocabulary, width), spread=_WEIGHT),
            gain,
            *[gain, gain, *layer] * self.layers,
            *caches,
        ]
        return Work(self.run, inputs, {} if cache else _FAST, len(caches), has_compiled_peer=True)

    def run(self, ids: Any, place: Any, cos: Any, sin: Any, table: Any, *rest: Any) -> tuple[Any]:
        weights, caches = iter(rest[1:]), iter(rest[1 + 9 * self.layers :])
        x = F.embedding(ids, table)
        for _ in range(self.layers):
            first, second, *attention, gate, up, down = (next(weights) for _ in range(9))
            x = x + self._attend(_norm(x, first), place, cos, sin, attention, caches)
            normed = _norm(x, second)
            x = x + _linear(F.silu(_linear(normed, gate)) * _linear(normed, up), down)
        return (F.linear(_norm(x[:, -1], rest[0]), table),)

    def _attend(
        self, x: Any, place: Any, cos: Any, sin: Any, weights: list[Any], caches: Iterator[Any]
    ) -> Any:
        depth = cos.shape[1]
        q, k, v = (_linear(x, w).unflatten(2, (-1, depth)).transpose(1, 2) for w in weights[:3])
        q, k = (
            each * cos + torch.cat([-each[..., depth // 2 :], each[..., : depth // 2]], 3) * sin
            for each in (q, k)
        )
        mask = None
        if (keys := next(caches, None)) is not None:
            k, v = keys.index_copy_(2, place, k), next(caches).index_copy_(2, place, v)
            mask = (torch.arange(k.shape[2], device=x.device) <= place)[None, None, None]
        out = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
        return _linear(out.transpose(1, 2).flatten(2), weights[3])


def _gpt2_gradients(ids: Any, targets: Any, *given: Any) -> tuple[Any, ...]:
    with torch.enable_grad():
        table, *rest = weights = [each.detach().requires_grad_() for each in given]
        x = F.embedding(ids, table)
        for layer in range(0, len(rest), 6):
            first, second, qkv, merge, up, down = rest[layer : layer + 6]
            heads = F.linear(F.layer_norm(x, first.shape, 1 + first), qkv).unflatten(2, (3, -1, 64))
            out = F.scaled_dot_product_attention(*heads.transpose(1, 3).unbind(2), is_causal=True)
            x = x + F.linear(out.transpose(1, 2).flatten(2), merge)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, second.shape, 1 + second), up)), down)
        loss = F.cross_entropy(F.linear(x, table).float().flatten(0, 1), targets.flatten())
        return tuple(torch.autograd.grad(loss, weights))


def _gpt2(layers: int = 12, width: int = 768, vocabulary: int = 50_304) -> Work:
    wide = 4 * width
    layer = [(width,), (width,), (3 * width, width), (width, width), (wide, width), (width, wide)]
    weights = [Input(shape, spread=_WEIGHT) for shape in [(vocabulary, width), *layer * layers]]
    return Work(_gpt2_gradients, [Input((8, 512), torch.int64, vocabulary)] * 2 + weights, _FAST)


def _attention(q: Any, k: Any, v: Any, is_causal: bool) -> tuple[Any]:
    return (F.scaled_dot_product_attention(q, k, v, is_causal=is_causal),)


def _causal(tokens: int) -> Work:
    return Work(partial(_attention, is_causal=True), [Input((1, 32, tokens, 128))] * 3, _FAST)


_1B, _8B = Llama(16, 2048, 8192), Llama(32, 4096, 14_336)
WORK = {
    "attention-4096": _causal(4096),
    "attention-16384": _causal(16_384),
    "attention-f32": Work(
        partial(_attention, is_causal=False), [Input((8, 12, 1024, 64), torch.float32)] * 3
    ),
    "token-1b": _1B.work(1, cache=4096),
    "token-8b": _8B.work(1, cache=4096),
    "token-8b-mxfp4": _8B.work(1, cache=4096, is_packed=True),
    "prompt-1b": _1B.work(2048),
    "gradients-gpt2": _gpt2(),
    "convolution-3x3": Work(
        lambda x, weight: (F.conv2d(x, weight, padding=1),),
        [Input((32, 128, 56, 56)), Input((128, 128, 3, 3), spread=0.03)],
        _FAST,
    ),
}
