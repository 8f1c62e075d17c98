"""The quantiser and the generator, on tiny models, against PyTorch on the dequantised weights."""

import copy
import json
import math
import sys

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import mlir_spirv_ext
from examples import generate, linking, packing, quantize_model
from examples.catalog import WEIGHT_FORMATS
from examples.language_model import LanguageModel
from mlir_spirv_runtime._format.binary import read_preamble

WORDS = 50
TOKENS = np.random.default_rng(0).integers(1, WORDS, 30).tolist()
WINDOW = 16
# Large weights, so that each format changes the predictions. No width is a whole count of blocks.
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
CONFIGS = {
    "gpt2": transformers.GPT2Config(**SIZES),
    "llama": transformers.LlamaConfig(**SIZES, intermediate_size=72, num_key_value_heads=2),
}


def save_model(folder, kind):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind])
    model.save_pretrained(folder, max_shard_size="30KB")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return str(folder)


def dequantized(packed):
    """In NumPy, and not by the example's kernels."""
    elements, scales, *tensor_scale = (part.astype(np.float32) for part in packed.parts.values())
    rows, columns = packed.shape
    return (elements * (scales * math.prod(tensor_scale))[:, None]).reshape(rows, -1)[:, :columns]


def with_weights(model, matrices):
    module = copy.deepcopy(model.module)
    for key, packed in matrices.items():
        matrix = torch.from_numpy(dequantized(packed))
        module.get_parameter(key).copy_(matrix.T if model.is_transposed(key) else matrix)
    return module


def log_probabilities(module, tokens, window):
    windows = torch.tensor(tokens[:-1]).split(window)
    return torch.cat([module(each[None]).logits[0] for each in windows]).log_softmax(-1)


@pytest.mark.parametrize(
    ("kind", "api", "formats"), [("gpt2", "vulkan", WEIGHT_FORMATS), ("llama", "opencl", ["NVFP4"])]
)
def test_the_table_and_the_saved_weights(tmp_path, monkeypatch, capsys, kind, api, formats):
    folder, text, chart = save_model(tmp_path / "model", kind), tmp_path / "t", tmp_path / "c.svg"
    text.write_text("\r\n".join(f"w{token}" for token in TOKENS), encoding="utf-8-sig")
    flags = ["--text", text, "--window", WINDOW, "--save", tmp_path, "--chart", chart, "--api", api]
    monkeypatch.setattr(sys, "argv", ["", folder, *map(str, flags), "--formats", *formats])
    quantize_model.main()
    output = capsys.readouterr().out
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    assert [row[0] for row in rows[1:]] == ["f32", *formats]

    model = LanguageModel(folder)
    original = log_probabilities(model.module, TOKENS, WINDOW)
    for format, _, bits, perplexity, divergence, *_ in rows[2:]:
        file = tmp_path / f"{format}.safetensors"
        matrices = packing.load(file)
        assert matrices.keys() == model.layers.keys()
        for key, packed in matrices.items():
            matrix = model.matrix(key)
            assert np.linalg.norm(dequantized(packed) - matrix) < 0.15 * np.linalg.norm(matrix)
        header = 8 + int.from_bytes(file.read_bytes()[:8], "little")
        stored = 8 * (file.stat().st_size - header) / model.linear_weights
        assert float(bits) == pytest.approx(stored, abs=0.005)

        log_p = log_probabilities(with_weights(model, matrices), TOKENS, WINDOW)
        loss = torch.nn.functional.nll_loss(log_p, torch.tensor(TOKENS[1:]))
        assert float(perplexity) == pytest.approx(loss.exp().item(), rel=1e-4)
        expected = torch.nn.functional.kl_div(
            log_p, original, reduction="batchmean", log_target=True
        )
        assert float(divergence) == pytest.approx(expected.item(), rel=1e-2)
        assert format in chart.read_text()
    left_alone = output.partition("Tensors left alone")[2]
    for key in model.module.state_dict():
        assert (key in left_alone) == (key not in model.layers)


def test_blocks_lie_along_the_axis_that_gpt2_sums(tmp_path):
    model = LanguageModel(save_model(tmp_path, "gpt2"))
    x = torch.randn(48)
    for key in "transformer.h.0.attn.c_proj.weight", "transformer.h.0.mlp.c_fc.weight":
        layer = model.layers[key]
        torch.testing.assert_close(torch.from_numpy(model.matrix(key)) @ x + layer.bias, layer(x))


def test_greedy_text_with_packed_weights_and_a_table_in_pieces(vulkan, tmp_path, monkeypatch):
    model = LanguageModel(save_model(tmp_path, "llama"))
    packer = packing.Packer(vulkan, "MXFP4")
    matrices = {key: packer.pack(model.matrix(key)) for key in model.layers}
    programs, compile = [], mlir_spirv_ext.compile
    monkeypatch.setattr(
        mlir_spirv_ext, "compile", lambda *a, **k: programs.append(compile(*a, **k)) or programs[-1]
    )
    split = linking.split
    monkeypatch.setattr(linking, "split", lambda table, _: split(table, 4000))

    prompt = TOKENS[:5]
    tokens = list(generate.generate(vulkan, model, matrices, prompt, 32))
    expected = with_weights(model, matrices).generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=32, eos_token_id=None
    )
    assert prompt + tokens == expected[0].tolist()
    assert len(set(tokens)) > 5

    step = programs[0]._description.kernels["main"]
    assert step.updates == ((1, 2), (2, 3))
    kernels = json.loads(read_preamble(programs[0].spirv)[1])["kernels"]
    (steps,) = (each["steps"] for each in kernels if each["name"] == "main")
    largest = max(each["count"] for each in steps if "allocate" in each)
    assert largest < min(math.prod(packed.shape) for packed in matrices.values())
