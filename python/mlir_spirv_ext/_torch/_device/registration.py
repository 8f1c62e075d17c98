"""Tells PyTorch of the device."""

import warnings

import torch

from . import autocast, composites, foreach, internals, kernels, module


def register() -> None:
    if not internals.is_slot_free():
        message = 'the device "spirv" is not registered: another package has PyTorch\'s one slot'
        warnings.warn(message, RuntimeWarning, 2)
        return
    internals.register_device(module)
    module.manual_seed(torch.initial_seed())  # `torch.manual_seed` may have come first.
    kernels.register()
    composites.register()
    foreach.register()
    autocast.register()
