"""Loads a language model of `transformers`, and says which of its weights can be packed."""

from typing import Any

import torch
import transformers

from mlir_spirv_ext.torch import linear_weights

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

        self.matrices = linear_weights(self.module)
        """The weights to pack, by name, as outputs × inputs."""
        for key, matrix in self.matrices.items():
            if not matrix.isfinite().all():
                raise InputError(f"the matrix {key!r} holds an infinity or a NaN")
        self.linear_weights = sum(int(matrix.numel()) for matrix in self.matrices.values())
        self.left_alone = {
            key: self._why_left_alone(key, tensor)
            for key, tensor in self.module.state_dict().items()
            if key not in self.matrices
        } | dict.fromkeys(sorted(report["unexpected_keys"]), "unused by the model")

    def layer(self, key: str) -> Any:
        return self.module.get_submodule(key.rpartition(".")[0])

    def _why_left_alone(self, key: str, tensor: Any) -> str:
        if self.layer(key) is self.module.get_output_embeddings():
            return "the output layer"
        if isinstance(self.layer(key), torch.nn.Embedding):
            return "an embedding"
        return (
            "shared, or not of a plain linear layer" if tensor.dim() == 2 else f"{tensor.dim()}-D"
        )
