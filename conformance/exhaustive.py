"""Sweeps over all 2^32 f32 inputs, a chunk of consecutive bit patterns at a time."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .float_ops import FLOAT_OPS
from .formats import FORMATS, SMALL_FLOATS, Array
from .inputs import random
from .outcome import Outcome, judge, stopped
from .pairs import PAIRS, judge_pairs
from .sweeps import Sweep, api_of, tame_range
from .workers import load_kernels, open_device

CHUNK = 1 << 24
TIMED_ELEMENTS = 1 << 26
# No format's ties are closer together than this many f32 patterns.
_BLOCK = 1 << 12
# The oracle's temporaries for this many elements stay in the processor's cache.
_PIECE = 1 << 15


def _one_op(type: str, topic: str, name: str, fastmath: str = "") -> Sweep:
    sweep = Sweep(type, topic)
    sweep.function.apply(name, *sweep.arguments("f32"), to=type, fastmath=fastmath)
    return sweep


def _patterns() -> Sweep:
    """`bitcast(base + offsets)`, so that only a scalar travels to the device."""
    source = """
func.func @f(%offsets: tensor<?xi32>, %base: i32) -> tensor<?xf32> {
  %axis = arith.constant 0 : index
  %size = tensor.dim %offsets, %axis : tensor<?xi32>
  %bases = tensor.splat %base[%size] : tensor<?xi32>
  %bits = arith.addi %offsets, %bases : tensor<?xi32>
  %patterns = arith.bitcast %bits : tensor<?xi32> to tensor<?xf32>
  return %patterns : tensor<?xf32>
}
"""
    return Sweep("f32", "patterns", source=source)


_UNARY_MATH = [
    name
    for name, op in FLOAT_OPS.items()
    if op.arity == 1 and name.startswith("math.") and name != "math.sincos"
]
PATTERNS = _patterns()
ENCODES = [_one_op(type, "encode-all", "arith.truncf") for type in SMALL_FLOATS]
FUNCTIONS = [_one_op("f32", f"{name[5:]}-all", name) for name in _UNARY_MATH]
FAST_FORMS = {
    sweep.name: _one_op("f32", f"{sweep.topic}-afn", sweep.function.steps[0].op.name, "afn")
    for sweep in FUNCTIONS
}
_BY_NAME = {sweep.name: sweep for sweep in ENCODES + PAIRS + FUNCTIONS}


class Chunk(NamedTuple):
    """The patterns from `start` on; `torch_device` is empty for NumPy's reference alone."""

    directory: Path
    name: str
    targets: tuple[str, ...]
    start: int
    torch_device: str = ""


def chunk_starts(fraction: float) -> list[int]:
    """That share of the chunks, evenly spread."""
    total = (1 << 32) // CHUNK
    count = max(1, round(total * fraction))
    return [(4 * i + 1) * total // (4 * count) * CHUNK for i in range(count)]


_kernels = cache(load_kernels)


@cache
def _offsets(api: str) -> Any:
    return open_device(api).to_device(np.arange(CHUNK, dtype=np.int32))


def check_chunk(chunk: Chunk) -> dict[str, Outcome]:
    sweep, outcomes = _BY_NAME[chunk.name], {}
    base = int(np.uint32(chunk.start).astype(np.int32))
    for target in chunk.targets:
        try:
            patterns, kernel = (
                _kernels(chunk.directory, target, name)["f"] for name in (PATTERNS.name, chunk.name)
            )
        except Exception as error:  # noqa: BLE001 (the other targets still get their turn)
            outcomes[target] = stopped(error)
            continue
        got = kernel(patterns(_offsets(api_of(target)), base)).numpy()
        outcomes[target] = judge_chunk(sweep, target, chunk.start, got, chunk.torch_device)
    return outcomes


def judge_chunk(sweep: Sweep, target: str, start: int, got: Array, torch_device: str) -> Outcome:
    """Judge the results for the patterns from `start` on, up to the first piece with a fault."""
    op = sweep.function.steps[0].op
    if len(sweep.function.steps[0].operands) == 2:
        return judge_pairs(sweep, target, start, got)
    if op.name == "arith.truncf":
        deciding = _deciding_encodes(got.view(FORMATS[sweep.type].code_dtype))
    elif torch_device:
        from .torch_reference import deciding_results

        deciding = deciding_results(op.name, start, got, torch_device)
    else:
        deciding = np.arange(len(got), dtype=np.uint32)
    outcome = Outcome(checked=len(got) - len(deciding))
    for first in range(0, len(deciding), _PIECE):
        indices = deciding[first : first + _PIECE]
        x = (indices.astype(np.uint32) + np.uint32(start)).view(np.float32)
        ((_, step, expected),) = sweep.function.evaluate([x])
        outcome.add(judge(step.label, expected, got[indices], target, [x]))
        if outcome.wrong:
            break
    return outcome


def _deciding_encodes(codes: Array) -> Array:
    """Indices of results which, if right, prove all others right.

    Rounding is monotonic, so a run of one code is right if both its ends are. Only the first
    pattern of a block can be a tie or an infinity; the rest should be such a run.
    """
    blocks = codes.reshape(-1, _BLOCK)
    is_run = blocks[:, 1:].min(axis=1) == blocks[:, 1:].max(axis=1)
    starts = np.arange(0, len(codes), _BLOCK)[:, np.newaxis]
    ends = starts[is_run] + np.array([0, 1, _BLOCK - 1])
    return np.concatenate([ends.ravel(), (starts[~is_run] + np.arange(_BLOCK)).ravel()])


def time_forms(
    directory: Path, target: str, sweeps: Sequence[Sweep], elements: int
) -> dict[str, tuple[float, float]]:
    """For each sweep, the median seconds on the device of its op and of the op's `afn` form."""
    device = open_device(api_of(target))

    @cache
    def operand(limits: tuple[float, float]) -> Any:
        return device.to_device(random(0).uniform(*limits, elements).astype(np.float32))

    timers: dict[str, list[Callable[[], float]]] = {}
    for sweep in sweeps:
        x = operand(tame_range(sweep.function.steps[0].op.name))
        timers[sweep.name] = [
            _timer(load_kernels(directory, target, form.name)["f"], x)
            for form in (sweep, FAST_FORMS[sweep.name])
        ]
    # A GPU takes about two seconds of work to reach its full clock.
    warm = time.monotonic() + 2
    while time.monotonic() < warm:
        timers[sweeps[0].name][0]()
    return {name: (accurate(), fast()) for name, (accurate, fast) in timers.items()}


def _timer(kernel: Any, x: Any) -> Callable[[], float]:
    kernel(x)
    return lambda: float(statistics.median(kernel.time(x, repeat=21)))
