"""`torch.compile(backend="spirv_ext")` gives eager PyTorch's results, or an error."""

import copy
import subprocess
import sys

import case
import numpy as np
import pytest
import torch
import transformers
import whole_models
from support.spies import calls_of
from torch_architectures import GROUPED, padded

from mlir_spirv_ext import _placement, _program_cache
from mlir_spirv_runtime import Device, Kernel

COMPILE_FAILED = torch._dynamo.exc.BackendCompilerFailed


@pytest.mark.parametrize(
    ("name", "target"),
    [("minilm", "vulkan"), ("resnet18", "opencl"), ("distilgpt2", "opencl"), ("smollm2", "vulkan")],
)
def test_a_pretrained_model(compiled, run_on, monkeypatch, name, target):
    layer = whole_models.LAYERS[name]
    model = layer.function().eval()
    inputs = [torch.from_numpy(each) for each in layer.samples(dynamic=False)[0]]
    launches = calls_of(monkeypatch, Kernel, "submit")
    result, expected = (
        compiled(model, run_on(target), fullgraph=True)(*inputs)[0],
        model(*inputs)[0],
    )
    assert len(launches) == 1
    assert (result - expected).abs().max() <= whole_models.TOLERANCE * expected.abs().max()


@pytest.mark.parametrize("device", ["opencl", "vulkan:llvmpipe"])
def test_a_device_by_name_and_two_dynamic_sizes_in_one_compile(compiled, monkeypatch, device):
    compiles = calls_of(monkeypatch, _placement, "compile_cached")
    model = torch.nn.Sequential(torch.nn.Linear(8, 6), torch.nn.GELU("tanh"), torch.nn.LayerNorm(6))
    run = compiled(model, device, dynamic=True)
    for shape in (3, 5, 8), (7, 2, 8), (4, 40, 8):
        x = torch.randn(shape)
        torch.testing.assert_close(run(x), model(x))
    assert len(compiles) == 1


@pytest.mark.parametrize("owner", ["torch", "numpy"])
def test_weights_are_uploaded_once_and_again_when_they_change(compiled, vulkan, monkeypatch, owner):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    if owner == "numpy":
        model.weight.data = torch.from_numpy(model.weight.numpy().copy())
    uploads, run = calls_of(monkeypatch, vulkan, "to_device"), compiled(model)

    def uploads_of_a_call():
        uploads.clear()
        torch.testing.assert_close(run(x), model(x))
        return len(uploads)

    assert [uploads_of_a_call(), uploads_of_a_call()] == [2, 0]
    model.weight.mul_(2)
    assert [uploads_of_a_call(), uploads_of_a_call()] == [1, 0]
    model.weight.data[1, 2] = 5  # This leaves the version counter as it was.
    assert [uploads_of_a_call(), uploads_of_a_call()] == [1, 0]
    model.bias.data = torch.randn(3)
    assert uploads_of_a_call() == 1
    model.load_state_dict(torch.nn.Linear(4, 3).state_dict())
    assert [uploads_of_a_call(), uploads_of_a_call()] == [2, 0]


def test_a_weight_keeps_its_memory_and_its_views(compiled):
    model, x = torch.nn.Linear(2, 2, bias=False), torch.ones(1, 2)
    view, run = np.from_dlpack(model.weight.detach()), compiled(model)
    for value in 1, 5:
        view[:] = value
        assert run(x).tolist() == [[2 * value] * 2]
    model.weight.mul_(2)
    assert view.tolist() == [[10, 10]] * 2
    assert model.weight.untyped_storage().resizable()


def test_a_mode_is_taken_and_the_environment_names_the_device(compiled, monkeypatch):
    monkeypatch.setenv("MLIR_SPIRV_DEVICE", "opencl")
    loads = calls_of(monkeypatch, _placement.find_device("opencl"), "load")
    run = torch.compile(lambda x: x + 1, backend="spirv_ext", mode="reduce-overhead")
    assert run(torch.ones(2)).tolist() == [2, 2] and len(loads) == 1
    with pytest.raises(COMPILE_FAILED, match="mode must be one of"):
        torch.compile(lambda x: x + 2, backend="spirv_ext", mode="quick")(torch.ones(2))


def test_a_lost_device_is_opened_again(compiled, monkeypatch):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    run = compiled(model, "vulkan:0")
    run(x)
    lost = _placement.find_device("vulkan:0")
    monkeypatch.setattr(Device, "is_lost", property(lambda device: device is lost))
    lost.close()
    torch.testing.assert_close(run(x), model(x))


SECOND_PROCESS = """
import torch
from mlir_spirv_ext import _executable

_executable._spawn_and_wait = None
run = torch.compile(lambda x: x + 1, backend="spirv_ext")
assert run(torch.ones(2)).tolist() == [2, 2]
assert not hasattr(torch, "spirv"), "the device would take the place of CUDA as the accelerator"
"""


def test_a_second_process_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MLIR_SPIRV_CACHE_DIR", str(tmp_path))
    for script in SECOND_PROCESS.replace("_executable._spawn_and_wait = None", ""), SECOND_PROCESS:
        subprocess.run([sys.executable, "-c", script], check=True)


def test_a_damaged_or_outdated_program_is_a_miss(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("MLIR_SPIRV_CACHE_DIR", str(tmp_path))
    compiles = calls_of(monkeypatch, _program_cache, "compile")

    def compiles_of_a_start():
        torch.compiler.reset()
        compiles.clear()
        assert compiled(torch.nn.ReLU())(torch.tensor([-1.0, 2])).tolist() == [0, 2]
        return len(compiles)

    assert [compiles_of_a_start(), compiles_of_a_start()] == [1, 0]
    (entry,) = (tmp_path / "programs").iterdir()
    entry.write_bytes(entry.read_bytes()[:-8])
    assert [compiles_of_a_start(), compiles_of_a_start()] == [1, 0]
    monkeypatch.setattr(_program_cache, "executable_path", lambda: sys.executable)
    assert compiles_of_a_start() == 1


def test_generating_with_a_static_cache_and_a_longer_prompt(compiled):
    config = transformers.LlamaConfig(**GROUPED | {"use_cache": True, "eos_token_id": None})
    eager = transformers.LlamaForCausalLM(config).eval()
    model = copy.deepcopy(eager)
    model.forward = compiled(model.forward, fullgraph=True)
    for length in (4, 7) if case.RUNS_ALL else (4,):
        settings = padded(1, length) | {"max_new_tokens": 3, "cache_implementation": "static"}
        assert torch.equal(model.generate(**settings), eager.generate(**settings))


def test_the_defaults_give_pytorchs_meaning(compiled):
    def step(a, b, x):
        return a @ b, x.to(torch.float8_e4m3fn), x.to(torch.float8_e5m2)

    # Summed in bf16, these ones would stop at 256.
    inputs = torch.ones(2, 1024).bfloat16(), torch.ones(1024, 3).bfloat16(), torch.tensor([1e6, -3])
    for result, expected in zip(compiled(step)(*inputs), step(*inputs), strict=True):
        assert result.dtype == expected.dtype
        assert torch.equal(result.float(), expected.float())


def test_strides_signs_and_changes_in_place_are_eager_pytorchs(compiled):
    def step(x, counts):
        counts.add_(200)
        return x.t() * 2

    x, counts = torch.randn(3, 5), torch.tensor([1, 2], dtype=torch.uint8)
    result = compiled(step)(x, counts)
    torch.testing.assert_close(result, x.t() * 2, check_stride=True)
    assert counts.tolist() == [201, 202]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (
            lambda x: torch.linalg.eigvalsh(x) + 1,
            r"compile.py:\d+: error: aten._linalg_eigh is not",
        ),
        (torch.special.bessel_j0, "special_bessel_j0 is not supported"),
        (torch.poisson, "aten.poisson is not supported"),
        (lambda x: x.double().exp(), r"aten.exp in .*compile.py:\d+"),
        (lambda x: (x + 1).nonzero(), "nonzero"),
    ],
)
def test_an_op_that_cannot_be_compiled_is_named(compiled, function, name):
    with pytest.raises(COMPILE_FAILED, match=name):
        compiled(function)(torch.eye(3))
