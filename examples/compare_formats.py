"""Runs a language model with its linear weights in each format, and measures what each costs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from mlir_spirv_runtime import Device

from .catalog import Array
from .command import InputError
from .language_model import LanguageModel
from .linking import Export
from .packing import Packed, Packer, save

_Step = Callable[[float], None]


class Scores(NamedTuple):
    perplexity: float
    divergence: float
    """The mean Kullback-Leibler divergence from the original's prediction, in nats."""
    agreement: float
    """The share of places where the likeliest token is the original's."""
    tokens_per_second: float


class Row(NamedTuple):
    format: str
    linear_bytes: int
    scores: Scores
    layer_errors: dict[str, float]


def _windows(tokens: Sequence[int], size: int) -> Iterator[tuple[Array, Array]]:
    """Yield the input of each run and the tokens that it should predict. Zeros fill the last."""
    for start in range(0, len(tokens) - 1, size):
        targets = np.array(tokens[start + 1 : start + 1 + size])
        inputs = np.array(tokens[start : start + len(targets)], np.int64)
        yield np.pad(inputs, (0, size - len(inputs)))[None], targets


def _logits(forward: Any, tokens: Any) -> Any:
    return forward(input_ids=tokens, use_cache=False).logits[0]


def _layer_inputs(model: LanguageModel, inputs: Array) -> dict[str, Any]:
    """Return what each linear layer is given in the original model."""
    seen = {}

    def note(key: str, _layer: Any, arguments: Any) -> None:
        seen[key] = arguments[0].flatten(0, -2)

    hooks = [
        each.register_forward_pre_hook(partial(note, key)) for key, each in model.layers.items()
    ]
    _logits(model.module, torch.from_numpy(inputs))
    for hook in hooks:
        hook.remove()
    return seen


def _output_error(x: Any, original: Array, rounded: Array) -> float:
    error, output = (x @ torch.from_numpy(each).T for each in (rounded - original, original))
    return float(error.norm() / output.norm()) if output.any() else 0.0


class _Trial:
    """One model and one text, which is cut into windows that share no context."""

    def __init__(
        self, device: Device, model: LanguageModel, tokens: Sequence[int], window: int
    ) -> None:
        self._device, self._model = device, model
        positions = getattr(model.module.config, "max_position_embeddings", window)
        self.windows = list(_windows(tokens, min(window, positions, len(tokens) - 1)))
        first = self.windows[0][0]
        self._export = Export(device, model, _logits, [torch.from_numpy(first)])
        self._layer_inputs = _layer_inputs(model, first)
        vocabulary = len(model.module.get_output_embeddings().weight)
        self._logits = device.empty((first.size, vocabulary), np.float32)
        self._originals: list[Any] = []

    def pack(self, format: str, step: _Step) -> tuple[dict[str, Packed], dict[str, float]]:
        """Return the packed weights, and the error that each causes in its layer's output."""
        packer, matrices, errors = Packer(self._device, format), {}, {}
        for key in self._model.layers:
            matrix = self._model.matrix(key)
            matrices[key] = packer.pack(matrix)
            if key in self._layer_inputs:
                rounded = packer.unpack(matrices[key])
                errors[key] = _output_error(self._layer_inputs[key], matrix, rounded)
            step(matrix.size / self._model.linear_weights)
        return matrices, errors

    def run(self, matrices: Mapping[str, Packed], step: _Step) -> Scores:
        """The first run gives the predictions that the later ones are compared with."""
        kernel = self._export.load(matrices)
        sums, seconds = np.zeros(3), []
        for i, (inputs, targets) in enumerate(self.windows):
            seconds += kernel.time(inputs, out=self._logits, repeat=1 if i else 2)
            log_p = torch.from_dlpack(self._logits)[: len(targets)].log_softmax(-1)
            if i == len(self._originals):
                self._originals.append(log_p)
            original = self._originals[i]
            sums += [
                -log_p[range(len(targets)), targets].sum().item(),
                (original.exp() * (original - log_p)).sum().item(),
                (log_p.argmax(-1) == original.argmax(-1)).sum().item(),
            ]
            step(1 / len(self.windows))
        surprise, divergence, agreement = sums / sum(len(targets) for _, targets in self.windows)
        return Scores(math.exp(surprise), divergence, agreement, inputs.size / min(seconds))


def measure(
    device: Device,
    model: LanguageModel,
    tokens: Sequence[int],
    window: int,
    formats: Sequence[str],
    folder: Path | None = None,
) -> list[Row]:
    """Return a row for f32, and one for each format, whose weights are saved in `folder`."""
    if len(tokens) < 2:
        raise InputError("the text has fewer than two tokens, so there is nothing to predict")
    if not model.layers:
        raise InputError("the model has no linear layer to quantise")
    total = 2 * len(formats) + 1
    look = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc="f32", total=total, bar_format=look, leave=False, disable=None) as bar:

        def step(share: float) -> None:
            bar.update(min(share, total - bar.n))

        trial = _Trial(device, model, tokens, window)
        rows = [Row("f32", 4 * model.linear_weights, trial.run({}, step), {})]
        for format in formats:
            bar.set_description(format)
            matrices, errors = trial.pack(format, step)
            if folder:
                save(folder / f"{format}.safetensors", matrices)
            size = sum(each.stored_bytes for each in matrices.values())
            rows.append(Row(format, size, trial.run(matrices, step), errors))
    return rows
