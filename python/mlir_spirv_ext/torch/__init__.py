"""The ways in from PyTorch. Importing this registers the device "spirv", and `torch.spirv`."""

from ._device import registration as _registration
from ._export import export, to_mlir
from ._quantize import PackedWeight, linear_weights, quantize_, stochastic_round

__all__ = ["PackedWeight", "export", "linear_weights", "quantize_", "stochastic_round", "to_mlir"]

_registration.register()
