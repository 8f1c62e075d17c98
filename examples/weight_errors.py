"""For weights that cannot be run as a language model: print each format's size, error and speed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import Device

from .catalog import BLOCK, MX_FORMATS, Array, source
from .command import InputError, print_left_alone

FORMATS = ("bf16", "f8E4M3FN", "f8E5M2", *MX_FORMATS)

_WEIGHT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
# Large enough to hide the cost of a launch, and small enough for any host.
_PIECE_BYTES = 64 << 20


@dataclass(frozen=True)
class _Tensor:
    name: str
    reader: Any
    """Reads rows from the file, so that no matrix need fit in memory."""

    @property
    def size(self) -> int:
        return math.prod(self.reader.get_shape())

    @property
    def why_left_alone(self) -> str | None:
        dtype, rank = self.reader.get_dtype(), len(self.reader.get_shape())
        if dtype not in _WEIGHT_BYTES:
            return f"stored as {dtype}"
        return f"{rank}-D" if rank != 2 else None if self.size else "empty"

    def pieces(self, max_blocks: int) -> Iterator[tuple[Array, int]]:
        """Yield blocks of f32, and their count of weights. Zeros fill each row's last block."""
        rows, columns = self.reader.get_shape()
        width = min(columns, max_blocks * BLOCK)
        height = max_blocks // math.ceil(width / BLOCK)
        for row in range(0, rows, height):
            for column in range(0, columns, width):
                tile = self.reader[
                    row : min(row + height, rows), column : min(column + width, columns)
                ].astype(np.float32)
                if not np.isfinite(tile).all():
                    raise InputError(f"the matrix {self.name!r} holds an infinity or a NaN")
                padded = np.pad(tile, ((0, 0), (0, -tile.shape[1] % BLOCK)))
                yield padded.reshape(-1, BLOCK), tile.size


class _Format:
    """A format's kernels, and its totals so far."""

    def __init__(self, device: Device, name: str) -> None:
        self.name = name
        self._scaled = name in MX_FORMATS
        text = source("mx", MX_FORMATS[name]) if self._scaled else source("casts", name)
        kernels = device.load(spirv_ext.compile(text, target=device.target, overflow="saturate"))
        self._encode = kernels["quantize" if self._scaled else "encode"]
        self._decode = kernels["dequantize" if self._scaled else "decode"]
        self.stored_bytes = 0
        self.squared_error = self.largest_error = self.seconds = 0.0

    def add(self, blocks: Array, resident: Any, weights: int) -> None:
        """Quantise `blocks`, which are also `resident` on the device, and hold so many weights."""
        wide = resident if self._scaled else resident.reshape((-1,))
        narrow = self._encode(wide)
        self.seconds += min(self._encode.time(wide, out=narrow, repeat=2))
        arrays = narrow if self._scaled else (narrow,)
        error = self._decode(*arrays).numpy().reshape(blocks.shape) - blocks
        self.squared_error += _sum_of_squares(error)
        self.largest_error = max(self.largest_error, float(np.abs(error).max()))
        # A plain cast has no blocks, so a file of it would hold no padding.
        padded = sum(array.nbytes for array in arrays)
        self.stored_bytes += padded if self._scaled else weights * narrow.dtype.itemsize


def _sum_of_squares(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _tensors(path: Path) -> list[_Tensor]:
    try:
        file: Any = safe_open(path, framework="numpy")
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return [_Tensor(name, file.get_slice(name)) for name in file.offset_keys()]


def print_weight_errors(device: Device, model: str, files: Sequence[Path]) -> None:
    tensors = [tensor for path in files for tensor in _tensors(path)]
    matrices = [each for each in tensors if not each.why_left_alone]
    if not matrices:
        raise InputError(f"{model} holds no f32, f16 or bf16 matrix in a .safetensors file")
    weights = sum(matrix.size for matrix in matrices)
    stored = sum(matrix.size * _WEIGHT_BYTES[matrix.reader.get_dtype()] for matrix in matrices)
    formats = [_Format(device, name) for name in FORMATS]
    max_blocks = min(device.max_array_bytes, _PIECE_BYTES) // (4 * BLOCK)

    energy = 0.0
    with tqdm(total=weights, unit=" weights", unit_scale=True, leave=False, disable=None) as bar:
        for matrix in matrices:
            for blocks, count in matrix.pieces(max_blocks):
                energy += _sum_of_squares(blocks)
                with device.to_device(blocks) as resident:
                    for each in formats:
                        each.add(blocks, resident, count)
                bar.update(count)

    print(f"Matrices: {len(matrices):,}. Weights: {weights:,}, in {stored:,} bytes.")
    print(f"Device: {device.name}\n")
    print("| Format | Bytes | Bits a weight | RMS error, % | Largest error | M weights a second |")
    print("|---|---|---|---|---|---|")
    for each in formats:
        relative = math.sqrt(each.squared_error / energy) if energy else 0
        print(
            f"| {each.name} | {each.stored_bytes:,} | {8 * each.stored_bytes / weights:.2f} "
            f"| {100 * relative:.4g} | {each.largest_error:.4g} "
            f"| {weights / each.seconds / 1e6:,.4g} |"
        )
    print("\nRMS error is over the weights' own RMS. Speed is of quantising, without transfers.")
    print("Overflow saturates. MXFP6 takes a byte an element here; packed, it would take 6 bits.")
    print("Blocks lie along each matrix's last axis, which may not be the one that it sums over.")
    others = [each for each in tensors if each.why_left_alone]
    reasons = {each.name: str(each.why_left_alone) for each in others}
    print_left_alone(reasons, sum(each.size for each in others))
