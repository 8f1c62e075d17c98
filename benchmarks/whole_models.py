"""Times the models of `benchmarks.exports` beside PyTorch's CUDA graphs. Each is checked first."""

import copy
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

import mlir_spirv_ext
import mlir_spirv_ext.torch
from mlir_spirv_runtime import Device, Program

from .exports import EXPORTS, seeded_model, to_bytes
from .peers import graph_case
from .report import Settings, Table, print_profile
from .timing import Case, by_the_clock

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


def _cases(device: Device, folder: Path, name: str, settings: Settings) -> list[Case]:
    export, recipe = EXPORTS[name], json.loads((folder / f"{name}.json").read_text())
    model, x = seeded_model(export, recipe["config"])
    state, is_half = model.state_dict(), x.dtype == torch.bfloat16
    weights = {weight: to_bytes(state[key]).data for weight, key in recipe["keys"].items()}
    host = to_bytes(x).view(ml_dtypes.bfloat16).reshape(x.shape) if is_half else x.numpy()

    on_host = model, (x,)
    model, x = copy.deepcopy(model).cuda(), x.cuda()
    wide_model = copy.deepcopy(model).float()
    expected = wide_model(x.float() if is_half else x).cpu().numpy()

    def error_of(output: Any) -> float:
        return float(np.abs(output - expected).max() / np.abs(expected).max())

    their_error = error_of(model(x).float().cpu().numpy())
    cases = [graph_case(partial(model, x), their_error)]

    def through_torch_mlir(**options: Any) -> Program:
        return Program(mlir_spirv_ext.compile(folder / f"{name}.mlir", **options).spirv, weights)

    ours: Callable[..., Program] = partial(mlir_spirv_ext.torch.export, *on_host)
    rows = [(label, ours, added) for label, added in settings.variants(name)]
    for label, build, added in [*rows, (f"{name}, through torch-mlir", through_torch_mlir, {})]:
        program = build(target=device.target, **{**_OPTIONS[export.dtype], **added})
        start = time.perf_counter()
        kernel = device.load(program)["main"]
        argument = device.to_device(host)
        out = kernel(argument)
        print(f"\n{label}: loading and the first call take {time.perf_counter() - start:.1f} s")
        if settings.profiles:
            print_profile(label, kernel, argument, out=out)
        error = error_of(out.numpy().astype(np.float32))
        is_right = error <= max(_TOLERANCE, 2 * their_error)
        launch = by_the_clock(partial(kernel, argument, out=out))
        cases.append(Case(label, 0, launch, error=error, is_right=is_right))
    return cases


def tables(device: Device, settings: Settings, folder: Path) -> Iterator[Table]:
    """Both sides are timed by the wall clock, with the wait for the device."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for name in filter(settings.chooses, EXPORTS):
        yield name, partial(_cases, device, folder, name, settings)
