"""Whole models give eager PyTorch's results, with static sizes and with dynamic ones."""

import case
import pytest
import torch
from torch_architectures import ARCHITECTURES
from torch_arrays import seed_weights

# PyTorch takes ten seconds to trace a model with dynamic sizes, so CI does that for few.
ALWAYS_DYNAMIC = "mixtral", "mamba", "unet"


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture(compiled, name):
    make, inputs_of = ARCHITECTURES[name]
    model = make().eval()
    seed_weights(model, 0)
    # The first call has static sizes. The second makes dynamic those that differ, for the third.
    run = compiled(model, fullgraph=True)
    sizes = (2, 5), (3, 7), (4, 7 if name == "mamba" else 9)  # Mamba loops over time in Python.
    for batch, length in sizes if case.RUNS_ALL or name in ALWAYS_DYNAMIC else sizes[:1]:
        inputs = inputs_of(batch, length)
        with torch.compiler.set_stance("fail_on_recompile" if batch == 4 else "default"):
            result = run(**inputs)[0]
        torch.testing.assert_close(result, model(**inputs)[0], rtol=1e-4, atol=2e-5)
