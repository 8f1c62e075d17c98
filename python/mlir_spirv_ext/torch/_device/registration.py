"""Tells PyTorch of the device."""

import warnings

from . import autocast, composites, internals, kernels, module


def register() -> None:
    if not internals.is_slot_free():
        message = 'the device "spirv" is not registered: another package has PyTorch\'s one slot'
        warnings.warn(message, RuntimeWarning, 2)
        return
    internals.register_device(module)
    kernels.register()
    composites.register()
    autocast.register()
