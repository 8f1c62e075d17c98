"""Matrices in small formats: packing them on a device, and keeping them in a .safetensors file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import Device

from .catalog import BLOCK, DTYPES, MX_FORMATS, Array, source
from .command import InputError


class Format(NamedTuple):
    source: str
    """MLIR with `@quantize`, which gives the parts, and `@dequantize`, which takes them."""
    parts: dict[str, str]
    """The element type of each part."""
    block: int | None = None
    """How many weights share a scale, if not a whole row."""


FORMATS = {
    "FP8": Format(source("rows"), {"elements": "f8E4M3FN", "scales": "f32"}),
    **{
        name: Format(source("mx", small), {"elements": small, "scales": "f8E8M0FNU"}, BLOCK)
        for name, small in MX_FORMATS.items()
    },
    "NVFP4": Format(
        source("nvfp4"), {"elements": "f4E2M1FN", "scales": "f8E4M3FN", "tensor_scale": "f32"}, 16
    ),
    "INT8": Format(
        source("rows", "i8", largest="127.0 : f32"), {"elements": "i8", "scales": "f32"}
    ),
}


class Packed(NamedTuple):
    """A matrix whose rows lie along the reduction. Zeros fill each row's last block."""

    format: str
    shape: tuple[int, int]
    parts: dict[str, Array]
    """The elements have a row for each block, and there is a scale for each block."""

    @property
    def stored_bytes(self) -> int:
        return sum(math.ceil(part.size * _bits(part.dtype) / 8) for part in self.parts.values())


class Packer:
    """Converts f32 matrices to one format and back, on a device."""

    def __init__(self, device: Device, name: str) -> None:
        self._name, self._format = name, FORMATS[name]
        program = spirv_ext.compile(self._format.source, device.target, overflow="saturate")
        self._kernels = device.load(program)

    def pack(self, matrix: Array) -> Packed:
        rows, columns = matrix.shape
        block = self._format.block or columns
        blocks = np.pad(matrix, ((0, 0), (0, -columns % block))).reshape(-1, block)
        parts = map(np.asarray, self._kernels["quantize"](blocks))
        return Packed(
            self._name, (rows, columns), dict(zip(self._format.parts, parts, strict=True))
        )

    def unpack(self, packed: Packed) -> Array:
        rows, columns = packed.shape
        blocks: Array = self._kernels["dequantize"](*packed.parts.values())
        return blocks.reshape(rows, -1)[:, :columns]


def _bits(dtype: np.dtype[np.generic]) -> int:
    return int(ml_dtypes.finfo(dtype).bits) if dtype in DTYPES.values() else 8 * dtype.itemsize


def _to_stored(part: Array) -> torch.Tensor:
    """Elements of 4 and 6 bits are joined into bytes, the first in the lowest bits."""
    bits = _bits(part.dtype)
    if bits < 8:
        digits = np.unpackbits(part.view(np.uint8)[..., None], -1, bits, "little")
        return torch.from_numpy(np.packbits(digits.reshape(len(part), -1), -1, "little"))
    codes = torch.from_numpy(part.view(f"i{part.itemsize}"))
    return codes.view(getattr(torch, part.dtype.name))


def _from_stored(stored: torch.Tensor, element: str) -> Array:
    if element not in DTYPES:
        return np.asarray(stored)
    codes: Array = stored.view(torch.uint8).numpy()
    if (bits := _bits(DTYPES[element])) < 8:
        digits = np.unpackbits(codes, -1, bitorder="little").reshape(len(codes), -1, bits)
        codes = np.packbits(digits, -1, "little")[..., 0]
    return codes.view(DTYPES[element])


def save(path: Path, matrices: Mapping[str, Packed]) -> None:
    """Store each part as NAME.PART. The metadata gives each matrix's format and shape."""
    tensors = {
        f"{name}.{key}": _to_stored(part)
        for name, packed in matrices.items()
        for key, part in packed.parts.items()
    }
    layouts = {name: [packed.format, packed.shape] for name, packed in matrices.items()}
    save_file(tensors, path, {"packed": json.dumps(layouts)})


def load(path: Path) -> dict[str, Packed]:
    with safe_open(path, "pt") as file:
        if "packed" not in (metadata := file.metadata() or {}):
            raise InputError(f"{path} was not saved by examples.quantize_model")
        return {
            name: Packed(
                format,
                (rows, columns),
                {
                    key: _from_stored(file.get_tensor(f"{name}.{key}"), element)
                    for key, element in FORMATS[format].parts.items()
                },
            )
            for name, (format, (rows, columns)) in json.loads(metadata["packed"]).items()
        }
