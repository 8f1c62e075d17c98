"""Exports from PyTorch through torch-mlir, as a user would."""

import torch
from torch_arrays import FlatModule, dynamic_shapes, evaluate, seed_weights, to_torch
from torch_mlir import fx

OUTPUT_TYPES = {"torch": "linalg-on-tensors", "tosa": "tosa"}


@torch.no_grad()
def to_mlir(module, inputs, front_end, dynamic_axes):
    """Give torch-mlir's module. `dynamic_axes` lists, for each input, the axes that vary."""
    for each in module.modules():
        each._non_persistent_buffers_set.clear()
    shapes = dynamic_axes and dynamic_shapes(dynamic_axes)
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
