"""Writes MLIR as text, so that no LLVM loads beside PyTorch. Values have PyTorch's dtypes."""

from .builder import Builder
from .scalars import Scalar
from .sizes import is_same
from .tensors import Tensor
from .types import Dtype, Size, Unsupported, bounds, is_float, opmath

__all__ = [
    "Builder",
    "Dtype",
    "Scalar",
    "Size",
    "Tensor",
    "Unsupported",
    "bounds",
    "is_float",
    "is_same",
    "opmath",
]
