"""The ways in from PyTorch: `export` here, and the backend "spirv_ext" of `torch.compile`."""

from ._export import export, to_mlir

__all__ = ["export", "to_mlir"]
