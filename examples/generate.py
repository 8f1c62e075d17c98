"""Answer a prompt with a chat model whose weights are packed, on a device."""

import argparse
from pathlib import Path

import torch
import transformers

from mlir_spirv_ext.torch import quantize_

from . import packing
from .catalog import WEIGHT_FORMATS
from .command import InputError, add_device_options, positive, running_on
from .language_model import LanguageModel


def answer(model: LanguageModel, text: str, count: int, compiles: bool) -> None:
    """Print the likeliest next token, up to `count` times."""
    module, tokenizer = model.module.to("spirv"), model.tokenizer
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    if not (prompt := tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)):
        raise InputError("the prompt is empty")
    length = len(prompt) + count
    if length > (limit := getattr(module.config, "max_position_embeddings", length)):
        raise InputError(f"the prompt and the answer have {length} tokens; the model takes {limit}")
    if compiles:
        module.forward = torch.compile(module.forward, backend="spirv_ext", fullgraph=True)
    tokens = torch.tensor([prompt], device="spirv")
    module.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=count,
        do_sample=False,
        repetition_penalty=1.0,
        pad_token_id=tokenizer.eos_token_id,
        cache_implementation="static" if compiles else None,
        streamer=transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.generate", description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--format", choices=["f32", *WEIGHT_FORMATS], default="MXFP8")
    weights.add_argument("--weights", type=Path, help="a file from quantize_model's --save")
    parser.add_argument("--tokens", type=positive, default=64, help="the most to write")
    parser.add_argument("--compile", action="store_true", help="start later, and write faster")
    add_device_options(parser)
    arguments = parser.parse_args()
    with running_on(arguments) as device:
        torch.spirv.set_device(device)
        model = LanguageModel(arguments.model)
        if arguments.weights:
            packing.load(arguments.weights, model.module)
        elif arguments.format != "f32" and model.matrices:
            quantize_(model.module, arguments.format)
        answer(model, arguments.prompt, arguments.tokens, arguments.compile)


if __name__ == "__main__":
    main()
