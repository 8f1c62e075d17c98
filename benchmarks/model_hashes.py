"""Hashes the outputs of exported models, to compare devices, and times `denormals="exact"`."""

import json
import zlib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import mlir_spirv_ext
from conformance.formats import Array
from conformance.hashes import digest, spread, uniform
from mlir_spirv_runtime import Device, Program

from .timing import Case, launcher, measure

_TOKENS = {"minilm-f32": (32, 128), "minilm-row-f32": (1, 128), "smollm2-f32": (1, 16)}


def _weights(folder: Path, model: str) -> Iterator[tuple[str, Array]]:
    """PyTorch's generators differ between machines, so these come from integer arithmetic."""
    for name, key in json.loads((folder / f"{model}.json").read_text())["keys"].items():
        shape = tuple(map(int, name.removeprefix("torch_tensor_").split("_torch.")[0].split("_")))
        values = uniform(shape, zlib.crc32(key.encode()) % 200 + 1) / np.float32(16)
        yield name, values + np.float32("norm.weight" in key.lower())


def report(device: Device, folder: Path, only: str, times: bool) -> None:
    print(device.name)
    for model, shape in _TOKENS.items():
        if not fnmatch(model, only):
            continue
        weights = dict(_weights(folder, model))
        tokens = (spread(shape[0] * shape[1], 1) % 30000).astype(np.int64).reshape(shape)
        cases, argument = [], device.to_device(tokens)
        for denormals in ("exact", "preserve") if times else ("exact",):
            source = folder / f"{model}.mlir"
            binary = mlir_spirv_ext.compile(source, device.target, denormals=denormals)
            kernel = device.load(Program(binary.spirv, weights))["main"]
            out = kernel(tokens)
            assert np.isfinite(out).all(), f"{model} overflows"
            print(f"{model}, {denormals}: {digest(out)}, first row {digest(out[0])}", flush=True)
            cases.append(Case(denormals, 0, launcher(kernel, argument)))
        if times:
            print(*(f"{each.name}: {each.seconds * 1e3:.3f} ms" for each in measure(cases)))
