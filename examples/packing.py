"""Keeps a model's packed weights in a .safetensors file."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

from mlir_spirv_ext.torch import PackedWeight, linear_weights, quantize_

from .command import InputError


def packed_weights(model: Any) -> dict[str, PackedWeight]:
    return {name: each for name, each in model.named_modules() if isinstance(each, PackedWeight)}


def _parts(model: Any) -> dict[str, Any]:
    return {
        f"{name}.{key}": part
        for name, weight in packed_weights(model).items()
        for key, part in weight.named_buffers()
    }


def stored_bytes(model: Any) -> int:
    return sum(int(part.nbytes) for part in _parts(model).values())


def save(path: Path, model: Any) -> None:
    """Store each part as NAME.PART. The metadata gives each matrix's format and shape."""
    layouts = {name: [each.format, each.shape] for name, each in packed_weights(model).items()}
    parts = {name: part.cpu() for name, part in _parts(model).items()}
    save_file(parts, path, {"packed": json.dumps(layouts)})


def load(path: Path, model: Any) -> None:
    """Replace the model's linear weights by those of a file."""
    with safe_open(path, "pt") as file:
        if not (layouts := json.loads((file.metadata() or {}).get("packed", "{}"))):
            raise InputError(f"{path} was not saved by examples.quantize_model")
        shapes = {name: list(matrix.shape) for name, matrix in linear_weights(model).items()}
        for name, (format, shape) in layouts.items():
            if shapes.get(name) != shape:
                raise InputError(f"the model has no linear weight {name} of shape {tuple(shape)}")
            layer = quantize_(model.get_submodule(name.removesuffix(".weight")), format)
            parts = layer.weight.state_dict()
            layer.weight.load_state_dict({key: file.get_tensor(f"{name}.{key}") for key in parts})
