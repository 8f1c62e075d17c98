"""Tests of the ways in from PyTorch and JAX. `make test-frontends` runs export.py, and then these."""

import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

# The drivers, the validation layer and the fixtures of the other tests.
SHARED = runpy.run_path(str(Path(__file__).parents[1] / "python" / "conftest.py"))
globals().update({name: value for name, value in SHARED.items() if not name.startswith("_")})
# Importing PyTorch's samples asks for the device "spirv", which would start Vulkan without the layer.
SHARED["start_vulkan"]()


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


@pytest.fixture
def spirv(vulkan):
    """Puts the device "spirv" on lavapipe. `spirv(x)` gives a copy of any tensors there."""
    import torch
    from torch.utils._pytree import tree_map_only

    import mlir_spirv_ext.torch  # noqa: F401

    torch.spirv.set_device(vulkan)
    torch.compiler.reset()
    torch.manual_seed(0)
    yield lambda given: tree_map_only(torch.Tensor, lambda x: x.to("spirv"), given)
    torch.spirv.synchronize()


@pytest.fixture
def command(spirv, run_on, monkeypatch, capsys):
    """`command(example, *flags)` gives what it prints. It shares the tests' devices and programs."""
    monkeypatch.setattr(SHARED["Device"], "open", lambda api, _name: nullcontext(run_on(api)))

    def command(example, *flags):
        monkeypatch.setattr(sys, "argv", ["", *map(str, flags)])
        example.main()
        return capsys.readouterr().out

    return command
