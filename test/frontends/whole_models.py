"""Pretrained models, downloaded by name and exported with their real weights."""

from functools import partial

import numpy as np
import torch
import transformers
from catalogue import Catalogue, Input, integers, normal

# Of PyTorch's largest output.
TOLERANCE = 1e-4


def padding_mask(_random, shape):
    """Each text is shorter than the one before."""
    texts, tokens = shape
    return np.arange(tokens) < tokens - 2 * np.arange(texts)[:, None]


def padded_texts(tokens):
    return integers(2, tokens, below=30000), Input((2, tokens), np.int64, padding_mask)


def pretrained(architecture, name, **settings):
    return partial(architecture.from_pretrained, name, dtype=torch.float32, **settings)


MINILM = pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
RESNET = pretrained(transformers.AutoModelForImageClassification, "microsoft/resnet-18")
GPT2 = pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
SMOLLM = pretrained(transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M")

LAYERS = Catalogue()
add = LAYERS.adder({})
add("minilm", MINILM, *padded_texts(32))
add("minilm_any_length", MINILM, *padded_texts("n"))
add("resnet18", RESNET, normal(1, 3, 224, 224))
add("distilgpt2", GPT2, integers(1, 16, below=50000))
add("smollm2", SMOLLM, integers(1, 16, below=49000))


class FirstOutput(torch.nn.Module):
    """A model's logits, or its last hidden state."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[:1]


def export_layer(layer, _front_end, dynamic):
    """Give the text, and the facts of the case."""
    import torch_export  # Only this needs torch-mlir.

    model = layer.function()
    model.config.use_cache = False
    text, runs = torch_export.export_and_run(FirstOutput(model).eval(), layer, "torch", dynamic)
    largest = min(float(np.abs(outputs[0]).max()) for _, outputs in runs)
    return text, {"runs": runs, "rtol": 0.0, "atol": TOLERANCE * largest}
