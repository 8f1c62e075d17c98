"""Times the models of `benchmarks.exports` beside PyTorch's CUDA graphs. Each is checked first."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

import mlir_spirv_ext
from mlir_spirv_runtime import Device, Kernel, Program

from .exports import EXPORTS, seeded_model, to_bytes
from .timing import Case

_TOLERANCE = 1e-4
"""In f32, of PyTorch's largest output. In bf16 the error may be twice PyTorch's own."""
_OPTIONS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bfloat16": {
        "matmul": "fast",
        "accumulate": "f32",
        "fastmath": "reassoc",
        "denormals": "flush",
    },
}


def _by_the_clock(work: Callable[[], object], count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


def _graph_of(model: Any, x: Any) -> Callable[[], object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        model(x)
    return lambda: (graph.replay(), torch.cuda.synchronize())


def _print_profile(kernel: Kernel, argument: Any) -> None:
    seconds, counts = Counter[str](), Counter[str]()
    for dispatch in kernel.profile(argument):
        seconds[dispatch.name] += round(dispatch.seconds * 1e6)
        counts[dispatch.name] += 1
    print(f"{counts.total()} dispatches")
    for name, microseconds in seconds.most_common(12):
        print(f"  {name}: {counts[name]} x {microseconds / counts[name]:.0f} µs")


def tables(
    device: Device, folder: Path, only: str, options: dict[str, Any], profiles: bool
) -> Iterator[tuple[str, list[Case]]]:
    """Both sides are timed by the wall clock, with the wait for the device."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for name, export in EXPORTS.items():
        if not fnmatch(name, only):
            continue
        recipe = json.loads((folder / f"{name}.json").read_text())
        model, x = seeded_model(export, recipe["config"])
        state, source = model.state_dict(), folder / f"{name}.mlir"
        binary = mlir_spirv_ext.compile(source, device.target, **_OPTIONS[export.dtype] | options)
        weights = {weight: to_bytes(state[key]) for weight, key in recipe["keys"].items()}
        program = Program(binary.spirv, {weight: each.data for weight, each in weights.items()})
        is_half = x.dtype == torch.bfloat16
        host = to_bytes(x).view(ml_dtypes.bfloat16).reshape(x.shape) if is_half else x.numpy()

        start = time.perf_counter()
        kernel, argument = device.load(program)["main"], device.to_device(host)
        out = kernel(argument)
        print(f"\n{name}: loading and the first call take {time.perf_counter() - start:.1f} s")

        model, x = model.cuda(), x.cuda()
        theirs, graph = model(x).float().cpu().numpy(), _graph_of(model, x)
        wide_model = seeded_model(export, recipe["config"])[0].cuda().float()
        expected = wide_model(x.float() if is_half else x).cpu().numpy()
        their_error, error = (
            float(np.abs(each - expected).max() / np.abs(expected).max())
            for each in (theirs, out.numpy().astype(np.float32))
        )
        assert error <= max(_TOLERANCE, 2 * their_error), f"{name}: {error}, {their_error}"
        if profiles:
            _print_profile(kernel, argument)
        ours = partial(_by_the_clock, partial(kernel, argument, out=out))
        peer = Case("PyTorch, CUDA graph", 0, partial(_by_the_clock, graph), error=their_error)
        yield name, [peer, Case(name, 0, ours, error=error)]
