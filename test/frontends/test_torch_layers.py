"""Each layer gives eager PyTorch's results through `export`, at several sizes."""

import case
import pytest
from comparison import check_runs
from support.drivers import validate
from torch_arrays import FlatModule, dynamic_shapes, evaluate, seed_weights, to_torch
from torch_layers import LAYERS

from mlir_spirv_ext.torch import export

TARGETS = "vulkan1.2", "opencl", "vulkan1.1"
FIXED_BY_PYTORCH = "experts", "max_pool1d", "take_along_dim"


@pytest.mark.parametrize("name", [name for name in LAYERS if case.is_chosen(name, one_in=4)])
def test_layer(run_on, name):
    layer = LAYERS[name]
    module = FlatModule(layer.function).eval()
    seed_weights(module, layer.seed)
    is_dynamic = name not in FIXED_BY_PYTORCH
    samples = layer.samples(is_dynamic and layer.can_vary)
    if name == "broadcast_at_run_time":  # `torch.export` takes the two sizes to be equal.
        samples.pop()
    runs = [(inputs, evaluate(module, inputs)) for inputs in samples]
    shapes = dynamic_shapes(each.dynamic_axes * is_dynamic for each in layer.inputs)
    target = TARGETS[layer.seed % len(TARGETS)]
    program = export(module, tuple(map(to_torch, runs[0][0])), shapes, target=target)
    validate(program.spirv, target)
    kernels = run_on(target).load(program)
    check_runs(kernels, {"function": "main", "runs": runs, **layer.tolerance})
