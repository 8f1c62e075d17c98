"""`export` gives a program that runs without PyTorch, and takes a checkpoint."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import mlir_spirv_ext
from mlir_spirv_ext.torch import export, to_mlir
from mlir_spirv_runtime import ArgumentValueError

WITHOUT_PYTORCH = """
import sys
import numpy as np
from mlir_spirv_runtime import Device, Program

main = Device.open("vulkan").load(Program.load("m.spv"), "checkpoint.safetensors")["main"]
np.save("result.npy", main(np.int64([4, 0, 2])))
assert "torch" not in sys.modules
"""


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5)
        self.head.weight = self.words.weight
        self.register_buffer("größe", torch.randint(128, 256, (5,), dtype=torch.uint8))
        self.register_buffer("signs", torch.tensor([1, -1, 1, -1]), persistent=False)

    def forward(self, tokens):
        return self.head(self.words(tokens) * self.signs) + self.größe


def test_a_checkpoint_loads_over_a_program_in_another_process(tmp_path):
    model, trained, tokens = Tied(), Tied(), torch.tensor([4, 0, 2])
    program = export(model, (tokens[:2],), ({0: torch.export.Dim.DYNAMIC},))
    assert program.weights.keys() == {"words.weight", "head.bias", "größe"}
    assert program.weights["größe"].tolist() == model.größe.tolist()
    program.save(tmp_path / "m.spv")
    state = {key: x for key, x in trained.state_dict().items() if key != "head.weight"}
    safetensors.torch.save_file(state, tmp_path / "checkpoint.safetensors")
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), trained(tokens).detach(), 1e-6)


def test_the_source_compiles_to_the_same_program():
    model, args = Tied(), (torch.tensor([1]),)
    assert mlir_spirv_ext.compile(to_mlir(model, args)).spirv == export(model, args).spirv


def test_a_program_keeps_the_weights_that_it_was_made_with():
    model = torch.nn.Linear(2, 2)
    program, bias = export(model, (torch.ones(2),)), model.bias.tolist()
    model.bias.data.zero_()
    assert program.weights["bias"].tolist() == bias


def test_a_changed_argument_follows_the_results(vulkan):
    def step(cache, position, token):
        return cache.index_copy_(0, position, token).sum(0)

    main = vulkan.load(export(step, (torch.ones(4, 2), torch.tensor([1]), torch.ones(1, 2))))[
        "main"
    ]
    cache = vulkan.to_device(np.ones((4, 2), np.float32))
    total, _ = main(cache, np.int64([2]), np.float32([[5, 7]]), out=(None, cache))
    assert total.numpy().tolist() == [8, 10] and cache.numpy()[2].tolist() == [5, 7]


def test_sizes_that_the_trace_does_not_hold_for_are_refused(vulkan):
    def pick(x):
        return x + 1 if x.shape[0] > 4 and x.shape[0] % 2 == 0 else x - 1

    main = vulkan.load(export(pick, (torch.ones(6),), ({0: torch.export.Dim.AUTO},)))["main"]
    assert main(np.ones(8, np.float32)).tolist() == [2] * 8
    for size in 4, 7:
        with pytest.raises(ArgumentValueError, match="traced for sizes"):
            main(np.ones(size, np.float32))


def test_a_model_that_changes_its_buffers_is_refused():
    with pytest.raises(mlir_spirv_ext.CompileError, match="changes .*model.eval"):
        export(torch.nn.BatchNorm1d(3), (torch.ones(2, 3),))


def test_a_model_that_draws_random_numbers_is_refused():
    with pytest.raises(mlir_spirv_ext.CompileError, match="draws random numbers.*model.eval"):
        export(torch.nn.Dropout(), (torch.ones(2, 3),))


def test_a_program_does_not_rely_on_the_memory_of_its_examples(vulkan):
    def attend(q, k, v, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    torch.manual_seed(0)
    q, k, v, mask = torch.randn(4, 2, 2, 4, 4).unbind()
    main = vulkan.load(export(attend, (q, q, q, torch.zeros(4, 4).expand(2, 2, 4, 4))))["main"]
    np.testing.assert_allclose(main(q, k, v, mask), attend(q, k, v, mask), atol=1e-5)
