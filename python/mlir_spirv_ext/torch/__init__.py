"""The ways in from PyTorch. Importing this registers the device "spirv", and `torch.spirv`."""

from .._torch._device import registration as _registration
from .._torch._export import export, to_mlir
from .._torch._quantize import PackedWeight, linear_weights, quantize_, stochastic_round

__all__ = ["PackedWeight", "export", "linear_weights", "quantize_", "stochastic_round", "to_mlir"]

_registration.register()
