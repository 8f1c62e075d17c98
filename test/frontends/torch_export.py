"""Exports from PyTorch through torch-mlir, as a user would."""

import warnings

import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree
from torch_mlir import fx

OUTPUT_TYPES = {"torch": "linalg-on-tensors", "tosa": "tosa"}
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


@torch.no_grad()
def to_mlir(module, inputs, front_end, dynamic_axes):
    """Give torch-mlir's module. `dynamic_axes` lists, for each input, the axes that vary."""
    for each in module.modules():
        each._non_persistent_buffers_set.clear()
    shapes = dynamic_axes and (
        tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic_axes),
    )
    exported = torch.export.export(module, tuple(map(to_torch, inputs)), dynamic_shapes=shapes)
    return fx.export_and_import(exported, output_type=OUTPUT_TYPES[front_end])


def export_and_run(module, layer, front_end, dynamic):
    """Give the text, and the inputs and PyTorch's outputs of each run."""
    runs = [(inputs, evaluate(module, inputs)) for inputs in layer.samples(dynamic)]
    axes = [each.dynamic_axes for each in layer.inputs] if dynamic else None
    return str(to_mlir(module, runs[0][0], front_end, axes)), runs


def export_layer(layer, front_end, dynamic):
    """Give the text, and the facts of the case."""
    module = FlatModule(layer.function).eval()
    seed_weights(module, layer.seed)
    text, runs = export_and_run(module, layer, front_end, dynamic)
    return text, {"runs": runs, **layer.tolerance}
