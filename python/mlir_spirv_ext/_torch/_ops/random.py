"""Random numbers from Philox4x32-10, which have the same bits on any device and schedule.

An element's counter is its row-major index, 0, and the count of random ops before this one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch

from .._builder import Builder, Dtype, Scalar, Tensor, Unsupported, is_float, opmath
from .._builder.types import spell
from .._table import decomposition, leaf, own_op

_Words: TypeAlias = list[Scalar]
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _philox(b: Builder, counter: _Words, key: _Words) -> _Words:
    def multiply(x: Scalar, factor: int) -> _Words:
        name = b.emit(f"arith.mului_extended {x.name}, {x.like(factor).name} : i32", 2)
        return [Scalar(b, f"{name}#{half}", torch.uint32) for half in (0, 1)]

    for done in range(10):
        first, second = (word + done * step for word, step in zip(key, _KEY_STEPS, strict=True))
        (low0, high0), (low1, high1) = map(multiply, counter[::2], _MULTIPLIERS)
        counter = [high1 ^ counter[1] ^ first, low1, high0 ^ counter[3] ^ second, low0]
    return counter


def _draw(b: Builder, out: Any, element: Callable[..., Scalar], *operands: Any) -> Tensor:
    """Compute each element as `element(words, *operands)`, from four random words."""
    *seed, low, high = b.random_key()
    earlier, b.draws = b.draws, b.draws + 1

    def body(*elements: Any) -> Scalar:
        index = b.position(0) if out.dim() else b.scalar(0, torch.int32)
        for dim in range(1, out.dim()):
            index = index * out.shape[dim] + b.position(dim)
        count = low + earlier
        counter = [index.to(torch.int32).to(torch.uint32), low.like(0), count, high + (count < low)]
        return element(_philox(b, counter, seed), *elements)

    return b.map(out.shape, body, *operands)


def _digits(dtype: Dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _long(words: _Words) -> Scalar:
    return words[0].to(torch.uint64) << 32 | words[1]


def _fraction(words: _Words, dtype: Dtype = torch.float32) -> Scalar:
    """In [0, 1), with no more digits than `dtype` holds."""
    bits, digits = _long(words) if dtype == torch.float64 else words[0], _digits(dtype)
    width: int = 8 * bits.dtype.itemsize
    return (bits >> width - digits).to(opmath(dtype)) * math.ldexp(1, -digits)


def _exponential(word: Scalar) -> Scalar:
    """Positive and finite. It is an f32 for any dtype, since Vulkan has no `log` of an f64."""
    inside = ((word.to(torch.float32) + 0.5) * 2.0**-32).min(1 - 2.0**-24)
    return -inside.apply("log")


def _uniform(b: Builder, out: Any, low: float, high: float) -> Tensor:
    def real(words: _Words, dtype: Dtype) -> Scalar:
        fraction = _fraction(words, dtype)
        if (low, high) == (0, 1):
            return fraction
        value = (fraction * (high - low) + low).to(dtype).to(fraction.dtype)
        return value.eq(b.scalar(high, dtype)).where(low, value)  # Rounding may reach the end.

    def element(words: _Words) -> Scalar:
        if not out.is_complex():
            return real(words, out.dtype)
        return real(words, out.dtype.to_real()).with_imaginary(real(words[2:], out.dtype.to_real()))

    if not (out.is_floating_point() or out.is_complex()):
        raise Unsupported(f"on {out.dtype}")
    return _draw(b, out, element)


leaf("rand rand_like")(lambda b, out, *_: _uniform(b, out, 0, 1))
leaf("uniform")(lambda b, out, _x, low, high, *_: _uniform(b, out, low, high))
leaf("prims::uniform")(lambda b, out, _shape, low, high, *_: _uniform(b, out, low, high))


def _normal(b: Builder, out: Any, mean: Any, deviation: Any, *_: Any) -> Tensor:
    def element(words: _Words, mean: Scalar | float, deviation: Scalar | float) -> Scalar:
        # Box and Muller's transform. The parts of a complex number share the variance.
        radius = (_exponential(words[0]) * (1 if out.is_complex() else 2)).apply("sqrt")
        angle = _fraction(words[1:]) * (2 * math.pi)
        value = radius * angle.apply("cos")
        if out.is_complex():
            value = value.with_imaginary(radius * angle.apply("sin"))
        return value.to(opmath(out.dtype)) * deviation + mean

    if not (out.is_floating_point() or out.is_complex()):
        raise Unsupported(f"on {out.dtype}")
    return _draw(b, out, element, mean, deviation)


leaf("randn randn_like")(lambda b, out, *_: _normal(b, out, 0, 1))
leaf("normal")(_normal)
leaf("normal_functional prims::normal")(lambda b, out, _x, *rest: _normal(b, out, *rest))
leaf("exponential")(lambda b, out, _x, rate, *_: _draw(b, out, lambda w: _exponential(w[0]) / rate))


def _integers(b: Builder, out: Any, low: int, high: int | None = None) -> Tensor:
    """Without an end, up to the last integer of an unbroken run in the dtype."""
    if high is None:
        is_narrow = is_float(out.dtype) or out.dtype == torch.bool
        digits = _digits(out.dtype) if is_float(out.dtype) else 0
        high = 1 + (2**digits if is_narrow else torch.iinfo(out.dtype).max)

    def element(words: _Words) -> Scalar:
        bits, count = _long(words), high - low
        is_all = isinstance(count, int) and count == 2**64
        return ((bits if is_all else bits % count) + low).to(torch.int64)

    return _draw(b, out, element)


leaf("randint.default randint.generator")(lambda b, out, high, *_: _integers(b, out, 0, high))
leaf("randint.low randint.low_generator")(lambda b, out, *rest: _integers(b, out, *rest[:2]))
leaf("randint_like.default random.to")(lambda b, out, _x, high, *_: _integers(b, out, 0, high))
leaf("randint_like.low_dtype random.from")(lambda b, out, _x, *rest: _integers(b, out, *rest[:2]))
leaf("random.default")(lambda b, out, *_: _integers(b, out, 0))


def _bernoulli(b: Builder, out: Any, chance: Any) -> Tensor:
    def element(words: _Words, given: Scalar | float) -> Scalar:
        if isinstance(given, Scalar):
            given = given.to(torch.float32)
            b.require((given >= 0) & (given <= 1), "a probability must lie between 0 and 1")
        return _fraction(words) < given

    if isinstance(chance, int | float) and not 0 <= chance <= 1:
        raise Unsupported(f"with the probability {chance}")
    return _draw(b, out, element, chance)


leaf("bernoulli.default")(lambda b, out, chances, *_: _bernoulli(b, out, chances))
leaf("bernoulli.p bernoulli.Tensor")(lambda b, out, _x, chance, *_: _bernoulli(b, out, chance))


@leaf("native_dropout")
def _dropout(b: Builder, outs: Any, x: Tensor, chance: Any, trains: bool | None) -> list[Tensor]:
    if trains is False:
        return [x, b.full(x.shape, True, torch.bool)]
    kept, scale = _bernoulli(b, outs[1], 1 - chance), 0 if chance == 1 else 1 / (1 - chance)
    return [b.map(x.shape, lambda x, kept: x.to(opmath(x.dtype)) * kept * scale, x, kept), kept]


@decomposition("randperm")
def _permutation(count: Any, *_: Any) -> Any:
    return torch.randint(2**63 - 1, [count]).argsort(stable=True)


@decomposition("multinomial")
def _multinomial(weights: Any, count: Any, replaces: bool, _generator: Any) -> Any:
    weights = weights.to(opmath(weights.dtype))
    is_valid = ((weights >= 0) & (weights < math.inf)).all() & (weights > 0).any(-1).all()
    torch._assert_async(is_valid, "probabilities must be finite, not negative, and not all 0")
    if count == 1 or not replaces:
        # A race: each category waits for an exponential time, at the rate of its weight.
        speeds = weights / torch.ops.aten.exponential(weights)
        return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices
    # Sums in a tree may fall back, or rise at a weight of 0. These ends do neither.
    ends = torch.where(weights > 0, weights.cumsum(-1), 0).cummax(-1).values
    shares = 1 - torch.rand([*weights.shape[:-1], count], dtype=weights.dtype)
    return torch.searchsorted(ends / ends[..., -1:], shares)


def _round(b: Builder, dtype: Dtype, words: _Words, x: Scalar) -> Scalar:
    operands = f"{x.to(torch.float32).name}, {words[0].name}"
    op = f"spirv_ext.stochastic_truncf {operands} : f32, i32 to {spell(dtype)}"
    return Scalar(b, b.emit(op), dtype)


round_at_random = own_op(
    "stochastic_round(Tensor x, ScalarType dtype, Generator? generator=None) -> Tensor",
    lambda x, dtype, *_: torch.empty_like(x, dtype=dtype),
    tags=[torch.Tag.nondeterministic_seeded],
)
leaf("spirv_ext::stochastic_round")(
    lambda b, out, x, dtype, *_: _draw(b, out, partial(_round, b, dtype), x)
)
