"""Hashes the outputs of exported models, to compare devices, and times what keeping subnormals costs."""

import json
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mlir_spirv_ext
from conformance.formats import Array
from conformance.hashes import digest, spread, uniform
from mlir_spirv_runtime import Device, Program

from .report import Settings, Table, print_profile
from .timing import Case, launcher

_TOKENS = {"minilm-f32": (32, 128), "minilm-row-f32": (1, 128), "smollm2-f32": (1, 16)}


def _weights(folder: Path, model: str) -> Iterator[tuple[str, Array]]:
    """PyTorch's generators differ between machines, so these come from integer arithmetic."""
    for name, key in json.loads((folder / f"{model}.json").read_text())["keys"].items():
        shape = tuple(map(int, name.removeprefix("torch_tensor_").split("_torch.")[0].split("_")))
        values = uniform(shape, zlib.crc32(key.encode()) % 200 + 1) / np.float32(16)
        yield name, values + np.float32("norm.weight" in key.lower())


def _cases(device: Device, folder: Path, model: str, settings: Settings, times: bool) -> list[Case]:
    shape, weights = _TOKENS[model], dict(_weights(folder, model))
    tokens = (spread(shape[0] * shape[1], 1) % 30000).astype(np.int64).reshape(shape)
    cases, argument = [], device.to_device(tokens)
    flushing: list[tuple[str, Any]] = (
        [(f'{model}, denormals="flush"', {"denormals": "flush"})] if times else []
    )
    for name, options in [*flushing, *settings.variants(model)]:
        binary = mlir_spirv_ext.compile(folder / f"{model}.mlir", device.target, **options)
        kernel = device.load(Program(binary.spirv, weights))["main"]
        out = kernel(argument)
        values = out.numpy()
        assert np.isfinite(values).all(), f"{model} overflows"
        print(f"{name}: {digest(values)}, first row {digest(values[0])}", flush=True)
        if settings.profiles:
            print_profile(name, kernel, argument, out=out)
        cases.append(Case(name, 0, launcher(kernel, argument, out=out)))
    return cases


def tables(device: Device, settings: Settings, folder: Path, times: bool) -> Iterator[Table]:
    """Preparing a table prints its hashes. With `times`, its first row lets the device flush."""
    for model in filter(settings.chooses, _TOKENS):
        yield f"{model}, subnormals", partial(_cases, device, folder, model, settings, times)
