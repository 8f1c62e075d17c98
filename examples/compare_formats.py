"""Runs a language model with its linear weights in each format, and measures what each costs."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from mlir_spirv_ext.torch import quantize_

from . import packing
from .command import InputError
from .language_model import LanguageModel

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


def _windows(tokens: Sequence[int], size: int) -> Iterator[tuple[Any, Any]]:
    """Yield the input of each run and the tokens that it should predict."""
    yield from zip(*(torch.tensor(x).split(size) for x in (tokens[:-1], tokens[1:])), strict=True)


def _logits(module: Any, tokens: Any) -> Any:
    return module(input_ids=tokens[None].to(module.device), use_cache=False).logits[0]


def _layer_inputs(model: LanguageModel, inputs: Any) -> dict[str, Any]:
    """Return what each linear layer is given in the original model."""
    seen = {}

    def note(key: str, _layer: Any, arguments: Any) -> None:
        seen[key] = arguments[0].flatten(0, -2)

    hooks = [
        model.layer(key).register_forward_pre_hook(partial(note, key)) for key in model.matrices
    ]
    _logits(model.module, inputs)
    for hook in hooks:
        hook.remove()
    return seen


def _output_error(x: Any, original: Any, rounded: Any) -> float:
    error, output = (x @ each.T for each in (rounded - original, original))
    return float(error.norm() / output.norm()) if output.any() else 0.0


class _Trial:
    """One model and one text, which is cut into windows that share no context."""

    def __init__(self, model: LanguageModel, tokens: Sequence[int], window: int) -> None:
        self._model = model
        positions = getattr(model.module.config, "max_position_embeddings", window)
        self.windows = list(_windows(tokens, min(window, positions)))
        self._layer_inputs = _layer_inputs(model, self.windows[0][0])
        self._originals: list[Any] = []

    def on_device(self, format: str | None) -> Any:
        """A copy of the model. It shares the original's memory until it is packed and moved."""
        shared = {id(x): torch.nn.Parameter(x, False) for x in self._model.module.parameters()}
        module = copy.deepcopy(self._model.module, shared)
        return (quantize_(module, format) if format else module).to("spirv")

    def layer_errors(self, module: Any) -> dict[str, float]:
        weights, matrices = packing.packed_weights(module), self._model.matrices
        return {
            key: _output_error(x, matrices[key], weights[key].dequantize().cpu())
            for key, x in self._layer_inputs.items()
        }

    def run(self, module: Any, step: _Step) -> Scores:
        """The first run gives the predictions that the later ones are compared with."""
        sums, speed = torch.zeros(3, dtype=torch.float64), 0.0
        _logits(module, self.windows[0][0])  # The first call compiles, so it is not timed.
        for i, (inputs, targets) in enumerate(self.windows):
            torch.spirv.synchronize()
            start, logits = time.perf_counter(), _logits(module, inputs)
            torch.spirv.synchronize()
            speed = max(speed, len(inputs) / (time.perf_counter() - start))
            log_p = logits.cpu().log_softmax(-1)
            if i == len(self._originals):
                self._originals.append(log_p)
            original = self._originals[i]
            sums[0] -= log_p[range(len(targets)), targets].sum()
            sums[1] += (original.exp() * (original - log_p)).sum()
            sums[2] += (log_p.argmax(-1) == original.argmax(-1)).sum()
            step(1 / len(self.windows))
        surprise, divergence, agreement = (sums / sum(len(x) for x, _ in self.windows)).tolist()
        return Scores(math.exp(surprise), divergence, agreement, speed)


def measure(
    model: LanguageModel,
    tokens: Sequence[int],
    window: int,
    formats: Sequence[str],
    folder: Path | None = None,
) -> list[Row]:
    """Return a row for f32, and one for each format, whose weights are saved in `folder`."""
    if len(tokens) < 2:
        raise InputError("the text has fewer than two tokens, so there is nothing to predict")
    if not model.matrices:
        raise InputError("the model has no linear layer to quantise")
    total = len(formats) + 1
    look = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc="f32", total=total, bar_format=look, leave=False, disable=None) as bar:

        def step(share: float) -> None:
            bar.update(min(share, total - bar.n))

        trial = _Trial(model, tokens, window)
        rows = [Row("f32", 4 * model.linear_weights, trial.run(trial.on_device(None), step), {})]
        for format in formats:
            bar.set_description(format)
            module = trial.on_device(format)
            if folder:
                packing.save(folder / f"{format}.safetensors", module)
            scores = trial.run(module, step)
            rows.append(
                Row(format, packing.stored_bytes(module), scores, trial.layer_errors(module))
            )
    return rows
