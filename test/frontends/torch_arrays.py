"""Runs a PyTorch layer on NumPy's arrays."""

import warnings

import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree

# PyTorch does not convert these to or from NumPy, so they cross as integers.
SMALL_FLOATS = {
    torch.bfloat16: np.dtype(ml_dtypes.bfloat16),
    torch.float8_e4m3fn: np.dtype(ml_dtypes.float8_e4m3fn),
    torch.float8_e5m2: np.dtype(ml_dtypes.float8_e5m2),
}

torch.set_num_threads(1)
# PyTorch warns of its own use of this, at every export.
warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)


def to_torch(array):
    for torch_type, numpy_type in SMALL_FLOATS.items():
        if array.dtype == numpy_type:
            return torch.tensor(array.view(f"i{array.itemsize}")).view(torch_type)
    return torch.tensor(array)


def to_numpy(tensor):
    if tensor.dtype in SMALL_FLOATS:
        bits = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
        return bits.numpy().view(SMALL_FLOATS[tensor.dtype])
    return tensor.numpy(force=True)


class FlatModule(torch.nn.Module):
    """Any function or module, as a module that gives a flat tuple of tensors."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return tuple(_pytree.tree_leaves(self.function(*inputs)))


def seed_weights(module, seed):
    """Replace every weight, since a norm's first ones and zeros would hide a mistake."""
    torch.manual_seed(seed)
    for name, weight in module.state_dict().items():
        if name.endswith("running_var"):
            weight.uniform_(0.5, 2)
        elif weight.is_floating_point():
            weight.normal_(std=weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.5)


@torch.no_grad()
def evaluate(module, inputs):
    return [to_numpy(output) for output in module(*map(to_torch, inputs))]


def dynamic_shapes(axes_of_each):
    """For the inputs of a `FlatModule`."""
    return (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in axes_of_each),)
