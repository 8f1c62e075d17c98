"""Loads a language model of `transformers`, and says which of its weights can be packed."""

from collections import Counter
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from .catalog import Array
from .command import InputError, first_line


class LanguageModel:
    """A model that predicts the next token, in f32, with its tokenizer."""

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.module, report = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"cannot load {name}: {first_line(error)}") from error
        if missing := report["missing_keys"]:
            raise InputError(f"{name} lacks {len(missing)} weights, such as {min(missing)}")
        self.module.eval().requires_grad_(False)

        self.layers: dict[str, Any] = {}
        """The linear layers to pack, by the name of their weight."""
        self.left_alone: dict[str, str] = {}
        """Why each other tensor stays as it is."""
        tensors = self.module.state_dict(keep_vars=True)
        uses = Counter(map(id, tensors.values()))
        for key, tensor in tensors.items():
            path, _, attribute = key.rpartition(".")
            layer = self.module.get_submodule(path)
            if layer is self.module.get_output_embeddings():
                self.left_alone[key] = "the output layer"
            elif isinstance(layer, torch.nn.Embedding):
                self.left_alone[key] = "an embedding"
            elif tensor.dim() != 2:
                self.left_alone[key] = f"{tensor.dim()}-D"
            elif attribute != "weight" or not isinstance(layer, torch.nn.Linear | Conv1D):
                self.left_alone[key] = "not of a linear layer"
            elif uses[id(tensor)] > 1:
                self.left_alone[key] = "shared between layers"
            elif not tensor.isfinite().all():
                raise InputError(f"the matrix {key!r} holds an infinity or a NaN")
            else:
                self.layers[key] = layer
        self.left_alone |= dict.fromkeys(sorted(report["unexpected_keys"]), "unused by the model")
        self.linear_weights = sum(int(layer.weight.numel()) for layer in self.layers.values())

    def is_transposed(self, key: str) -> bool:
        """GPT-2 stores a weight as inputs × outputs, so its reduction runs down the columns."""
        return isinstance(self.layers[key], Conv1D)

    def matrix(self, key: str) -> Array:
        """Return a layer's weight as outputs × inputs."""
        weight: Array = self.layers[key].weight.numpy()
        return weight.T if self.is_transposed(key) else weight
