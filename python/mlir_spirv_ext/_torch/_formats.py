"""The formats of packed weights. A block is a run of weights along a row that share a scale."""

from typing import Any, NamedTuple

import torch


class Format(NamedTuple):
    element: str
    """Its type in MLIR."""
    bits: int
    largest: float
    block: int | None = None
    """None stands for a whole row."""
    scale: Any = torch.float32

    @property
    def stored(self) -> Any:
        """Elements of less than a byte are joined into bytes, the first in the lowest bits."""
        return {"f8E4M3FN": torch.float8_e4m3fn, "i8": torch.int8}.get(self.element, torch.uint8)

    @property
    def has_tensor_scale(self) -> bool:
        return bool(self.scale == torch.float8_e4m3fn)


FORMATS = {
    "FP8": Format("f8E4M3FN", 8, 448),
    "MXFP8": Format("f8E4M3FN", 8, 448, 32, torch.float8_e8m0fnu),
    "MXFP6": Format("f6E2M3FN", 6, 7.5, 32, torch.float8_e8m0fnu),
    "MXFP4": Format("f4E2M1FN", 4, 6, 32, torch.float8_e8m0fnu),
    "NVFP4": Format("f4E2M1FN", 4, 6, 16, torch.float8_e4m3fn),
    "INT8": Format("i8", 8, 127),
}
