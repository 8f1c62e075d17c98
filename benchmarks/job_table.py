"""The jobs of a language model that have a long sum or few results: their inputs and values."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from examples.catalog import BLOCK, DTYPES, Array, mx_dequantize, mx_quantize

from . import job_sources

_TOP = 50
_ENDS = np.r_[:8, -8:0]


class Operation(NamedTuple):
    write: Callable[[job_sources.Function], str]
    inputs: Callable[..., list[Array]]
    """Takes the sizes."""
    reference: Callable[..., tuple[Any, Array]]
    """Takes the inputs, and gives an index into the result with the values there."""
    tolerance: float
    """Over the largest of those values."""
    peer: Callable[..., Any]
    """Takes the module `torch`, and the inputs as its tensors."""
    peer_inputs: Callable[..., list[Array]] | None = None


class Job(NamedTuple):
    operation: Operation
    sizes: Mapping[str, int]
    dynamic: str
    """The sizes that a model would leave open."""
    options: Mapping[str, Any] = {}
    granule: int = 1
    """What a size that is cut down must be a multiple of."""


@cache
def _pool(element: str) -> Array:
    """Its length is prime, so that rows which are cut from repeats of it differ."""
    values = np.random.default_rng(0).standard_normal(4_194_319, np.float32)
    return values.astype(DTYPES.get(element, np.float32))


def _normal(*shape: int, element: str = "f32", seed: int = 0) -> Array:
    return np.resize(np.roll(_pool(element), 100_003 * seed), shape)


def _linear_inputs(m: int, n: int, k: int) -> list[Array]:
    return [_normal(m, k, element="bf16"), _normal(n, k, element="bf16", seed=1)]


def _linear(x: Array, weights: Array) -> tuple[Any, Array]:
    return np.s_[:, _ENDS], x.astype(np.float64) @ weights[_ENDS].astype(np.float64).T


def _packed_inputs(m: int, n: int, k: int) -> list[Array]:
    # The rows repeat, since NumPy is slow to quantize.
    parts = mx_quantize(_normal(61, k // BLOCK, BLOCK, seed=1), "f4E2M1FN")
    return [_normal(m, k, element="bf16"), *(x.reshape(61, -1)[np.arange(n) % 61] for x in parts)]


def _packed_linear(x: Array, codes: Array, scales: Array) -> tuple[Any, Array]:
    blocks = codes[_ENDS].reshape(len(_ENDS), -1, BLOCK)
    return _linear(x, mx_dequantize(blocks, scales[_ENDS]).reshape(len(_ENDS), -1))


def _softmax(x: Array) -> tuple[Any, Array]:
    powers = np.exp(x[_ENDS].astype(np.float64))
    return _ENDS, powers / powers.sum(1, keepdims=True)


def _layer_norm(x: Array, gain: Array, shift: Array) -> tuple[Any, Array]:
    rows = x[_ENDS].astype(np.float64)
    spread = np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    return _ENDS, (rows - rows.mean(1, keepdims=True)) / spread * gain + shift


def _index_add_inputs(t: int, r: int, c: int) -> list[Array]:
    return [_normal(t, c), np.random.default_rng(0).integers(t, size=r), _normal(r, c, seed=1)]


def _index_add(table: Array, places: Array, rows: Array) -> tuple[Any, Array]:
    result = table.copy()
    for place, row in zip(places, rows, strict=True):
        result[place] += row
    return ..., result


def _vector(c: int) -> list[Array]:
    return [_normal(c)]


def _matrix(r: int, c: int, k: int = 0) -> list[Array]:
    return [_normal(r, c)]


_LINEAR = Operation(
    job_sources.linear, _linear_inputs, _linear, 2**-8, lambda torch, x, weights: x @ weights.T
)
_PACKED_LINEAR = Operation(
    job_sources.packed_linear, _packed_inputs, _packed_linear, 1e-4, _LINEAR.peer, _linear_inputs
)
_SUM = Operation(
    job_sources.total,
    _vector,
    lambda x: (..., x.sum(0, np.float64, keepdims=True)),
    1e-4,
    lambda torch, x: x.sum(0, keepdim=True),
)
_COLUMN_SUMS = Operation(
    job_sources.column_sums,
    _matrix,
    lambda x: (..., x.sum(0, np.float64)),
    1e-4,
    lambda torch, x: x.sum(0),
)
_SOFTMAX = Operation(job_sources.softmax, _matrix, _softmax, 1e-5, lambda torch, x: x.softmax(1))
_LAYER_NORM = Operation(
    job_sources.layer_norm,
    lambda r, c: [_normal(r, c), _normal(c, seed=1), _normal(c, seed=2)],
    _layer_norm,
    1e-5,
    lambda torch, x, gain, shift: torch.nn.functional.layer_norm(x, gain.shape, gain, shift),
)
_WIDE_LAYER_NORM = _LAYER_NORM._replace(
    write=partial(job_sources.layer_norm, has_f64_variance=True)
)
_ARGMAX = Operation(
    job_sources.argmax, _matrix, lambda x: (..., x.argmax(1)), 0, lambda torch, x: x.argmax(1)
)
_TOP_K = Operation(
    job_sources.top,
    _matrix,
    lambda x: (..., -np.sort(-x)[:, :_TOP]),
    0,
    lambda torch, x: x.topk(_TOP)[0],
)
_RUNNING_SUM = Operation(
    job_sources.running_sum,
    _vector,
    lambda x: (..., x.cumsum(0, np.float64)),
    1e-4,
    lambda torch, x: x.cumsum(0),
)
_SORT = Operation(
    job_sources.sort, _vector, lambda x: (..., np.sort(x)), 0, lambda torch, x: x.sort()[0]
)
_INDEX_ADD = Operation(
    job_sources.index_add,
    _index_add_inputs,
    _index_add,
    1e-6,
    lambda torch, table, places, rows: table.index_add(0, places, rows),
)

_IN_F32 = {"accumulate": "f32"}
_FAST = {**_IN_F32, "matmul": "fast"}
_LAYER = {"n": 4096, "k": 14336}
_ROWS = {"r": 16384, "c": 4096}

JOBS = {
    "rows-1": Job(_LINEAR, {"m": 1, **_LAYER}, "m", _IN_F32),
    "rows-8": Job(_LINEAR, {"m": 8, **_LAYER}, "m", _IN_F32),
    "rows-64-fast": Job(_LINEAR, {"m": 64, **_LAYER}, "m", _FAST),
    "rows-16-mxfp4": Job(_PACKED_LINEAR, {"m": 16, "n": 16384, "k": 16384}, "m", _FAST, BLOCK),
    "sum": Job(_SUM, {"c": 1 << 26}, "c"),
    "column-sums": Job(_COLUMN_SUMS, {"r": 65536, "c": 768}, "rc"),
    "softmax": Job(_SOFTMAX, _ROWS, "rc"),
    "layer-norm": Job(_LAYER_NORM, _ROWS, "rc"),
    "layer-norm-f64": Job(_WIDE_LAYER_NORM, _ROWS, "rc"),
    "argmax": Job(_ARGMAX, {"r": 1, "c": 128256}, "c"),
    "top-50": Job(_TOP_K, {"r": 1, "c": 128256, "k": _TOP}, "c"),
    "running-sum": Job(_RUNNING_SUM, {"c": 1 << 22}, "c"),
    "sort": Job(_SORT, {"c": 1 << 22}, "c"),
    "index-add": Job(_INDEX_ADD, {"t": 50304, "r": 8192, "c": 768}, "tr"),
}
