"""The quantiser and the generator, on tiny models, against PyTorch on the dequantised weights."""

import copy
import json

import case
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from packed_values import dequantized, expected_values
from safetensors import safe_open
from safetensors.torch import load_file

from examples import generate, packing, quantize_model
from examples.catalog import WEIGHT_FORMATS
from examples.language_model import LanguageModel
from mlir_spirv_ext.torch import linear_weights, quantize_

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


def with_weights(model, format):
    """The model on the CPU, with the values that the format must give its weights."""
    module = copy.deepcopy(model.module)
    for matrix in linear_weights(module).values():
        matrix.copy_(torch.from_numpy(expected_values(matrix.numpy(), format)))
    return module


def log_probabilities(module, tokens, window):
    windows = torch.tensor(tokens[:-1]).split(window)
    return torch.cat([module(each[None]).logits[0] for each in windows]).log_softmax(-1)


@pytest.mark.parametrize(
    ("kind", "api", "formats"), [("gpt2", "vulkan", WEIGHT_FORMATS), ("llama", "opencl", ["NVFP4"])]
)
def test_the_table_and_the_saved_weights(command, tmp_path, kind, api, formats):
    folder, text, chart = save_model(tmp_path / "model", kind), tmp_path / "t", tmp_path / "c.svg"
    text.write_text("\r\n".join(f"w{token}" for token in TOKENS), encoding="utf-8-sig")
    flags = ["--text", text, "--window", WINDOW, "--save", tmp_path, "--chart", chart, "--api", api]
    output = command(quantize_model, folder, *flags, "--formats", *formats)
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    assert [row[0] for row in rows[1:]] == ["f32", *formats]

    model = LanguageModel(folder)
    original = log_probabilities(model.module, TOKENS, WINDOW)
    for format, _, bits, perplexity, divergence, *_ in rows[2:]:
        file = tmp_path / f"{format}.safetensors"
        with safe_open(file, "pt") as opened:
            layouts = json.loads(opened.metadata()["packed"])
        assert layouts == {key: [format, [*x.shape]] for key, x in model.matrices.items()}
        for key, matrix in model.matrices.items():
            values = dequantized(load_file(file), key, *layouts[key])
            np.testing.assert_array_equal(values, expected_values(matrix.numpy(), format))
        header = 8 + int.from_bytes(file.read_bytes()[:8], "little")
        stored = 8 * (file.stat().st_size - header) / model.linear_weights
        assert float(bits) == pytest.approx(stored, abs=0.005)

        log_p = log_probabilities(with_weights(model, format), TOKENS, WINDOW)
        loss = torch.nn.functional.nll_loss(log_p, torch.tensor(TOKENS[1:]))
        assert float(perplexity) == pytest.approx(loss.exp().item(), rel=1e-4)
        expected = torch.nn.functional.kl_div(
            log_p, original, reduction="batchmean", log_target=True
        )
        assert float(divergence) == pytest.approx(expected.item(), rel=1e-2)
        assert format in chart.read_text()
    left_alone = output.partition("Tensors left alone")[2]
    for key in model.module.state_dict():
        assert (key in left_alone) == (key not in model.matrices)


def test_blocks_lie_along_the_axis_that_gpt2_sums(tmp_path):
    model = LanguageModel(save_model(tmp_path, "gpt2"))
    x = torch.randn(48)
    for key in "transformer.h.0.attn.c_proj.weight", "transformer.h.0.mlp.c_fc.weight":
        layer = model.layer(key)
        torch.testing.assert_close(model.matrices[key] @ x + layer.bias, layer(x))


@pytest.mark.parametrize(
    "flags",
    [["--weights", "MXFP4.safetensors", "--compile"], *[["--format", "MXFP4"]] * case.RUNS_ALL],
)
def test_greedy_text_with_packed_weights(command, tmp_path, monkeypatch, flags):
    model = LanguageModel(save_model(tmp_path / "model", "llama"))
    packing.save(tmp_path / "MXFP4.safetensors", quantize_(copy.deepcopy(model.module), "MXFP4"))
    prompt = " ".join(f"w{token}" for token in TOKENS[:5])
    monkeypatch.chdir(tmp_path)
    output = command(generate, prompt, "--model", "model", "--tokens", 16, *flags)
    expected = with_weights(model, "MXFP4").generate(torch.tensor([TOKENS[:5]]), max_new_tokens=16)
    assert output.split() == [f"w{token}" for token in expected[0, 5:]]
    assert len(expected[0, 5:].unique()) > 5


@pytest.mark.parametrize("cache", [None, "static"])
def test_stock_generate_moves_few_bytes_and_samples_by_the_seed(spirv, tmp_path, cache):
    model, prompt = LanguageModel(save_model(tmp_path, "llama")).module, torch.tensor([TOKENS[:5]])
    settings = {"max_new_tokens": 16, "eos_token_id": None, "cache_implementation": cache}
    expected = model.generate(prompt, **settings)
    model.to("spirv")
    before = sum(torch.spirv.bytes_transferred())
    assert model.generate(spirv(prompt), **settings).tolist() == expected.tolist()
    assert sum(torch.spirv.bytes_transferred()) - before < 16 * 100

    def sample(seed):
        torch.manual_seed(seed)
        return model.generate(spirv(prompt), do_sample=True, top_k=9, **settings).tolist()

    assert sample(1) == sample(1) != sample(2)
