"""`quantize_` against the formats' definitions in NumPy."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from packed_values import dequantized, expected_values

from examples import packing
from examples.catalog import WEIGHT_FORMATS
from mlir_spirv_ext.torch import linear_weights, quantize_


@pytest.mark.parametrize("format", WEIGHT_FORMATS)
def test_a_format_has_its_values_and_survives_a_state_dict(spirv, format):
    layer, x = torch.nn.Linear(300, 40), torch.randn(2, 3, 300)
    layer.weight.data *= torch.logspace(-3, 3, 40)[:, None]
    layer.weight.data[5] = 0
    expected = expected_values(layer.weight.detach().numpy(), format)
    other = quantize_(torch.nn.Linear(300, 40).to("spirv"), format)
    other.load_state_dict(state := quantize_(layer, format).state_dict())
    np.testing.assert_array_equal(dequantized(state, "weight", format, (40, 300)), expected)
    wanted = x.double() @ torch.from_numpy(expected).double().T + layer.bias
    errors = (other(spirv(x)).cpu() - wanted).abs().amax((0, 1))
    assert (errors < 1e-5 * wanted.abs().amax((0, 1))).all()


def test_weights_stay_packed_through_a_cast_and_a_graph(spirv):
    model, x = quantize_(torch.nn.Linear(1024, 1024), "MXFP4"), torch.randn(1, 1024).bfloat16()
    matrix = torch.from_numpy(dequantized(model.state_dict(), "weight", "MXFP4", (1024, 1024)))
    before = torch.spirv.memory_allocated()
    torch.spirv.reset_peak_memory_stats()
    model.to("spirv", torch.bfloat16)
    with torch.no_grad():
        results = model(spirv(x)), torch.compile(model, backend="spirv_ext")(spirv(x))
    assert torch.spirv.max_memory_allocated() - before < 0.6 * 1024 * 1024
    assert torch.equal(*results)
    expected = x.float() @ matrix.T + model.bias.cpu()
    torch.testing.assert_close(results[0].cpu(), expected.bfloat16())


def test_gradients_pass_through_and_a_parent_may_read_the_weight(spirv):
    eager = torch.nn.TransformerEncoderLayer(32, 2, 32, dropout=0, batch_first=True).eval()
    model, x = quantize_(copy.deepcopy(eager), "INT8"), torch.randn(1, 3, 32, requires_grad=True)
    assert not linear_weights(model)
    for matrix in linear_weights(eager).values():
        matrix.copy_(torch.from_numpy(expected_values(matrix.numpy(), "INT8")))
    results, expected = ((y := f(x), *torch.autograd.grad(y[0, 0, 0], x)) for f in (model, eager))
    torch.testing.assert_close(results, expected)


def test_bad_input_leaves_the_model_as_it_was(spirv):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(4)))
    model[3].weight = model[2].weight
    assert list(linear_weights(model)) == ["0.weight", "1.weight"]
    with pytest.raises(ValueError, match="format must be one of FP8, .*'INT4'"):
        quantize_(model, "INT4")
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="'1.weight' holds an infinity or a NaN"):
        quantize_(model, "FP8")
    assert len(linear_weights(model)) == 2
    with pytest.raises(RuntimeError, match="weight.elements is torch.int8, but in FP8"):
        other = quantize_(torch.nn.Linear(4, 4), "INT8")
        quantize_(model[0], "FP8").load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="no linear layer"):
        quantize_(model[0], "FP8")


def test_a_file_of_an_earlier_release_loads(spirv):
    """It has the same matrix in each format."""
    matrix = (np.arange(120, dtype=np.float32).reshape(3, 40) * 37 % 101 - 50) / 7
    model = torch.nn.ModuleDict({format: torch.nn.Linear(40, 3) for format in WEIGHT_FORMATS})
    packing.load(Path(__file__).parents[1] / "python/saved/format-2-packed.safetensors", model)
    for format, layer in model.items():
        np.testing.assert_array_equal(layer.weight.dequantize(), expected_values(matrix, format))
