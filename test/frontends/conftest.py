"""Tests of the ways in from PyTorch and JAX. `make test-frontends` runs export.py, and then these."""

import runpy
from pathlib import Path

import pytest

# The drivers, the validation layer and the fixtures of the other tests.
SHARED = runpy.run_path(str(Path(__file__).parents[1] / "python" / "conftest.py"))
globals().update({name: value for name, value in SHARED.items() if not name.startswith("_")})


@pytest.fixture
def compiled(vulkan):
    """`torch.compile` with the backend, for a test that then runs without gradients."""
    import torch

    def compiled(function, device=vulkan, **settings):
        return torch.compile(function, backend="spirv_ext", options={"device": device}, **settings)

    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield compiled
