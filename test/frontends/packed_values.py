"""What packed weights must hold, and what they do hold, in NumPy."""

import ml_dtypes
import numpy as np
import torch

from examples.catalog import DTYPES, MX_FORMATS, mx_dequantize, mx_quantize, nvfp4_quantize


def expected_values(matrix, format):
    rows, columns = matrix.shape
    block = 32 if format in MX_FORMATS else 16 if format == "NVFP4" else columns
    blocks = np.pad(matrix, ((0, 0), (0, -columns % block))).reshape(-1, block)
    if format in MX_FORMATS:
        values = mx_dequantize(*mx_quantize(blocks, MX_FORMATS[format]))
    elif format == "NVFP4":
        elements, scales, tensor_scale = (x.astype(np.float32) for x in nvfp4_quantize(blocks))
        values = elements * scales[:, None] * tensor_scale
    else:
        scales = np.abs(blocks).max(1, keepdims=True) / np.float32(448 if format == "FP8" else 127)
        scaled = blocks / np.where(scales == 0, 1, scales)
        elements = scaled.astype(DTYPES["f8E4M3FN"]) if format == "FP8" else scaled.round()
        values = elements.astype(np.float32) * scales
    return values.reshape(rows, -1)[:, :columns]


def dequantized(state, name, format, shape):
    """Read the parts as the manual lays them out."""
    elements, scales = state[f"{name}.elements"], state[f"{name}.scales"].float().numpy()
    if elements.dtype == torch.uint8:
        dtype = DTYPES[MX_FORMATS.get(format, "f4E2M1FN")]
        digits = np.unpackbits(elements.numpy(), -1, bitorder="little")
        digits = digits.reshape(len(elements), -1, ml_dtypes.finfo(dtype).bits)
        elements = np.packbits(digits, -1, "little")[..., 0].view(dtype).astype(np.float32)
    else:
        elements = elements.float().numpy()
    values = elements * scales[:, None] * np.float32(state.get(f"{name}.tensor_scale", 1))
    return values.reshape(shape[0], -1)[:, : shape[1]]
