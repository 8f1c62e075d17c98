"""Pretrained models from torch-mlir give PyTorch's results, at a bounded cost."""

import case
import pytest
from comparison import check_runs

import mlir_spirv_ext
from benchmarks.models import dispatch_buffers

MINILM = "model-minilm-static"
MINILM_LAYERS = 6
TARGETS = {
    MINILM: "opencl",
    "model-minilm_any_length-dynamic": "vulkan1.4",
    "model-resnet18-static": "vulkan1.2",
    "model-smollm2-static": "vulkan1.2",
    # Its table of embeddings is past the 128 MiB of lavapipe's largest buffer.
    "model-distilgpt2-static": "opencl",
}


@pytest.mark.parametrize("name", TARGETS if case.RUNS_ALL else [MINILM])
def test_model(build, name):
    source, facts = case.read(name)
    check_runs(build(source, TARGETS[name], external_weights=True), facts)


def test_minilm_with_weights_in_the_binary(build):
    source, facts = case.read(MINILM)
    check_runs(build(source), facts)


def test_minilm_with_external_weights_is_small(vulkan):
    source, facts = case.read(MINILM)
    program = mlir_spirv_ext.compile(source, external_weights=True)
    assert len(program.spirv) < 2e6

    dispatches = dispatch_buffers(program)
    assert max(map(len, dispatches)) <= 16
    assert len(dispatches) <= 16 * MINILM_LAYERS

    kernels = vulkan.load(program)
    check_runs(kernels, facts)
    reserved, live_peak = kernels["main"]._temporary_memory()
    assert reserved <= 2 * live_peak
