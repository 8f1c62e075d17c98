"""The example kernels for any format, and the NumPy that says what they must give."""

import re
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32

DTYPES: dict[str, np.dtype[Any]] = {
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E4M3": np.dtype(ml_dtypes.float8_e4m3),
    "f8E3M4": np.dtype(ml_dtypes.float8_e3m4),
    "f8E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f8E4M3B11FNUZ": np.dtype(ml_dtypes.float8_e4m3b11fnuz),
    "f8E8M0FNU": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f6E2M3FN": np.dtype(ml_dtypes.float6_e2m3fn),
    "f6E3M2FN": np.dtype(ml_dtypes.float6_e3m2fn),
    "f4E2M1FN": np.dtype(ml_dtypes.float4_e2m1fn),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}

MX_FORMATS = {"MXFP8": "f8E4M3FN", "MXFP6": "f6E2M3FN", "MXFP4": "f4E2M1FN"}
WEIGHT_FORMATS = ("FP8", *MX_FORMATS, "NVFP4", "INT8")


def _shrink(small: str) -> float:
    return 2.0 ** (1 - int(ml_dtypes.finfo(DTYPES[small]).maxexp))


def source(example: str, small: str | None = None, **aliases: str) -> str:
    """Return the text of an example, for the format `small` and with other aliases redefined."""
    if small is not None:
        aliases["small"] = small
    if small in DTYPES:
        aliases["shrink"] = f"{_shrink(small):.17e} : f32"
    return re.sub(
        r"^([!#](\w+)) = (.*)$",
        lambda alias: f"{alias[1]} = {aliases.get(alias[2], alias[3])}",
        (Path(__file__).parent / f"{example}.mlir").read_text(),
        flags=re.MULTILINE,
    )


def mx_quantize(blocks: Array, small: str) -> tuple[Array, Array]:
    """Return the elements and scales of finite `blocks`, as mx.mlir makes them."""
    wanted = np.abs(blocks).max(axis=-1).astype(np.float64) * _shrink(small)
    scales = np.ldexp(0.5, np.frexp(np.maximum(wanted, 2.0**-127))[1])
    largest = float(ml_dtypes.finfo(DTYPES[small]).max)
    elements = np.clip(blocks / scales[..., None], -largest, largest)
    return elements.astype(DTYPES[small]), scales.astype(DTYPES["f8E8M0FNU"])


def mx_dequantize(elements: Array, scales: Array) -> Array:
    """Return the f32 values of blocks of `elements`."""
    values: Array = elements.astype(np.float64) * scales.astype(np.float64)[..., None]
    return values.astype(np.float32)


def nvfp4_quantize(blocks: Array) -> tuple[Array, Array, np.float32]:
    """Return the elements and both scales of finite f32 `blocks`, as nvfp4.mlir makes them."""
    tops = np.abs(blocks).max(axis=-1)
    tensor_scale = tops.max(initial=0) / np.float32(6 * 448) or np.float32(1)
    scales = np.clip(tops / (6 * tensor_scale), 2.0**-9, 448).astype(DTYPES["f8E4M3FN"])
    steps = scales.astype(np.float32) * tensor_scale
    return (blocks / steps[..., None]).astype(DTYPES["f4E2M1FN"]), scales, tensor_scale
