"""python -m benchmarks.exports FOLDER: whole models as MLIR, with no weights. Needs torch-mlir.

Real weights are too large to copy to every machine, and do not bear on speed. So each side builds
the model from its configuration, with seeded weights.
"""

import hashlib
import json
import re
from importlib import import_module
from typing import Any, NamedTuple

import torch

from .source_folder import choose

_MINILM = "sentence-transformers/all-MiniLM-L6-v2", "BertModel"
_RESNET = "microsoft/resnet-18", "ResNetForImageClassification"
_GPT2 = "distilbert/distilgpt2", "GPT2LMHeadModel"
_SMOLLM = "HuggingFaceTB/SmolLM2-135M", "LlamaForCausalLM"


class Export(NamedTuple):
    repository: str
    architecture: str
    dtype: str
    shape: tuple[int, ...]


EXPORTS = {
    "minilm-f32": Export(*_MINILM, "float32", (32, 128)),
    "minilm-row-f32": Export(*_MINILM, "float32", (1, 128)),
    "minilm-bf16": Export(*_MINILM, "bfloat16", (32, 128)),
    "resnet18-f32": Export(*_RESNET, "float32", (32, 3, 224, 224)),
    "resnet18-bf16": Export(*_RESNET, "bfloat16", (32, 3, 224, 224)),
    "distilgpt2-f32": Export(*_GPT2, "float32", (1, 16)),
    "smollm2-f32": Export(*_SMOLLM, "float32", (1, 16)),
    "smollm2-token-bf16": Export(*_SMOLLM, "bfloat16", (1, 1)),
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """A model's logits, or its last hidden state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


def seeded_model(export: Export, config: dict[str, Any]) -> tuple[Any, Any]:
    """Return the model and an input."""
    torch.manual_seed(0)
    architecture = getattr(import_module("transformers"), export.architecture)
    model = architecture(architecture.config_class.from_dict(config | {"use_cache": False}))
    # Biases and norms start as zeros and ones, which would hide two of them changing places.
    for weight in model.float().state_dict().values():
        if weight.dim() == 1 and weight.is_floating_point():
            weight += 0.2 * (torch.rand_like(weight) - 0.5)
    dtype = getattr(torch, export.dtype)
    is_image = len(export.shape) == 4
    x = torch.randn(export.shape).to(dtype) if is_image else torch.randint(30000, export.shape)
    return FirstOutput(model).to(dtype).eval().requires_grad_(False), x


def to_bytes(tensor: Any) -> Any:
    return tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()


def _export(export: Export) -> tuple[str, dict[str, Any]]:
    from torch_mlir import fx

    config = import_module("transformers").AutoConfig.from_pretrained(export.repository).to_dict()
    model, x = seeded_model(export, config)
    # torch-mlir names a weight by its shape, so only its content says which one it is.
    key_of = {
        hashlib.sha256(to_bytes(each)).digest(): key for key, each in model.state_dict().items()
    }
    for each in model.modules():
        each._non_persistent_buffers_set.clear()
    module = fx.export_and_import(torch.export.export(model, (x,)), output_type="linalg-on-tensors")
    keys = {}

    def leave_out(blob: re.Match[str]) -> str:
        if key := key_of.get(hashlib.sha256(bytes.fromhex(blob[2])).digest()):
            keys[blob[1]] = key
        return "" if key else f"{blob[0].rstrip(',')},"

    text = re.sub(r'\n *([\w.]+): "0x.{8}(\w*)",?', leave_out, str(module))
    return re.sub(r",(\s*}\s*}\s*#-})", r"\1", text), {"config": config, "keys": keys}


def main() -> None:
    folder, names = choose("exports", __doc__, EXPORTS)
    for name in names:
        text, recipe = _export(EXPORTS[name])
        (folder / f"{name}.mlir").write_text(text)
        (folder / f"{name}.json").write_text(json.dumps(recipe))
        print(f"{name}: {len(recipe['keys'])} weights, {len(text) / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
