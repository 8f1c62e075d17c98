"""Answer a prompt with a chat model whose weights are packed, a token at a time on a device."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from mlir_spirv_runtime import Device

from . import packing
from .command import InputError, add_device_options, positive, running_on
from .language_model import LanguageModel
from .linking import Export


class _Cache:
    """The keys and values of all tokens so far, in tensors that have room for the rest."""

    def __init__(self, tensors: Sequence[Any], position: Any) -> None:
        self.tensors, self._position = list(tensors), position

    def update(self, key: Any, value: Any, layer: int, **_: Any) -> list[Any]:
        for i, new in enumerate((key, value), 2 * layer):
            self.tensors[i] = self.tensors[i].index_copy(2, self._position, new)
        return self.tensors[2 * layer : 2 * layer + 2]


def _step(forward: Any, token: Any, position: Any, *tensors: Any) -> tuple[Any, ...]:
    cache = _Cache(tensors, position)
    is_seen = torch.arange(tensors[0].shape[2]) <= position
    mask = torch.where(is_seen, 0.0, -torch.inf).reshape(1, 1, 1, -1)
    logits = forward(
        input_ids=token[None],
        position_ids=position[None],
        attention_mask=mask,
        cache=cache,
    ).logits
    return logits[0, 0], *cache.tensors


def generate(
    device: Device,
    model: LanguageModel,
    matrices: Mapping[str, packing.Packed],
    prompt: Sequence[int],
    count: int,
) -> Iterator[int]:
    """Yield the likeliest next token, `count` times."""
    length = len(prompt) + count
    if length > (limit := getattr(model.module.config, "max_position_embeddings", length)):
        raise InputError(f"the prompt and the answer have {length} tokens; the model takes {limit}")
    layers = model.module(torch.tensor([prompt[:1]]), use_cache=True).cache.layers
    if any(layer.is_sliding for layer in layers):
        raise InputError("this example has no attention with a sliding window")
    shapes = [each.shape for layer in layers for each in (layer.keys, layer.values)]
    blank = [torch.zeros(1, heads, length, width) for _, heads, _, width in shapes]
    step = Export(device, model, _step, [torch.tensor([0]), torch.tensor([0]), *blank]).load(
        matrices
    )

    cache = [device.to_device(each) for each in blank]
    tokens = list(prompt)
    for position in range(length - 1):
        where = np.array([[tokens[position]], [position]], np.int64)
        # Each tensor of the cache is both an argument and its result, so only one row is written.
        logits, *_ = step(*where, *cache, out=[None, *cache])
        if position + 1 >= len(prompt):
            tokens.append(int(logits.numpy().argmax()))
            yield tokens[-1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.generate", description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--format", choices=packing.FORMATS, default="MXFP8")
    weights.add_argument("--weights", type=Path, help="a file from quantize_model's --save")
    parser.add_argument("--tokens", type=positive, default=64, help="the most to write")
    add_device_options(parser)
    arguments = parser.parse_args()
    with running_on(arguments) as device:
        model = LanguageModel(arguments.model)
        text, tokenizer = arguments.prompt, model.tokenizer
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)
        if not prompt:
            raise InputError("the prompt is empty")
        if arguments.weights:
            matrices = packing.load(arguments.weights)
        else:
            packer = packing.Packer(device, arguments.format)
            matrices = {key: packer.pack(model.matrix(key)) for key in model.layers}

        printer = transformers.TextStreamer(tokenizer)
        for token in generate(device, model, matrices, prompt, arguments.tokens):
            if token == tokenizer.eos_token_id:
                break
            printer.put(torch.tensor([token]))
        printer.end()


if __name__ == "__main__":
    main()
