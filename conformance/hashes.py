"""Checks that a device gives the very bits of all others, where the sweeps allow an error."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .float_ops import FLOAT_OPS
from .formats import Array
from .sweeps import Sweep
from .workers import compile_and_load

MODEL = Path(__file__).with_name("small_model.mlir")
STORED = Path(__file__).with_name("hashes.json")
MODELS: dict[str, dict[str, Any]] = {"model": {}, "model-sequential": {"sums": "sequential"}}
INPUT_COUNT = 1 << 24
FUNCTIONS = [name for name, rule in FLOAT_OPS.items() if rule.ulp and name != "math.fpowi"]
FUNCTIONS += ["math.sqrt", "arith.addf", "arith.mulf", "arith.divf"]


def spread(count: int, seed: int = 0) -> Array:
    """Words that are spread evenly, and are the same in every release of NumPy."""
    words = np.arange(seed << 24, (seed << 24) + count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    return np.asarray((words ^ words >> 15) * np.uint32(0x85EBCA77) if seed else words)


def uniform(shape: tuple[int, ...], seed: int) -> Array:
    """Values from -1 to 1."""
    words = spread(int(np.prod(shape)), seed).view(np.int32)
    return np.asarray((words >> 8).astype(np.float32).reshape(shape) * np.float32(2**-23))


def digest(*results: Array) -> str:
    """All NaNs count as one."""
    hash = hashlib.sha256()
    for result in results:
        hash.update(np.where(np.isnan(result), np.float32("nan"), result).tobytes())
    return hash.hexdigest()[:16]


def model_inputs(rows: int = 32) -> list[Array]:
    """The last row is tiny, so that its first product meets subnormals."""
    x = uniform((rows, 96), 1)
    x[-1] *= np.float32(2**-124)
    return [x, uniform((96, 160), 2) / 4, uniform((160, 72), 3) * 4]


def compute(target: str, names: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if name in MODELS:
            source, inputs = MODEL.read_text(), model_inputs()
        else:
            arity, sweep = FLOAT_OPS[name].arity, Sweep("f32", name)
            sweep.function.apply(name, *sweep.arguments(*["f32"] * arity))
            source = sweep.mlir()
            inputs = [spread(INPUT_COUNT, seed).view(np.float32) for seed in range(arity)]
        (kernel,) = compile_and_load(source, target, **MODELS.get(name, {})).values()
        results = kernel(*inputs)
        yield name, digest(*results if isinstance(results, tuple) else [results])


def stored() -> dict[str, str]:
    return dict(json.loads(STORED.read_text()))
