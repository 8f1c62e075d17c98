"""Train a small GPT on the bytes of a text. The hash of its weights is the same on every device."""

import argparse
import hashlib
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from mlir_spirv_ext.torch import stochastic_round

from .command import InputError, add_device_options, first_line, positive, running_on

WIDTH, HEADS, CONTEXT, BATCH = 64, 4, 48, 8


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(dropout))
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(dropout),
        )

    def forward(self, x: Any) -> Any:
        q, k, v = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, None, self.dropout, is_causal=True)
        x = x + self.merge(y.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class GPT(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: int, dropout: float) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block(dropout) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, windows: Any) -> Any:
        """Return the loss of predicting each byte from those before it."""
        logits = self.head(self.blocks(self.tokens(windows[:, :-1]) + self.places.weight))
        return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


class Trainer:
    """AdamW works in f32. Weights in bf16 take its update by stochastic rounding."""

    def __init__(self, model: Any) -> None:
        self.model, self.steps = model, 0
        self._weights = list(model.parameters())
        self._wide = [x.detach().float() for x in self._weights]
        self._optimizer = torch.optim.AdamW(self._wide, lr=3e-3)

    def step(self, loss: Any) -> None:
        gradients = torch.autograd.grad(loss, self._weights)
        for weight, wide, gradient in zip(self._weights, self._wide, gradients, strict=True):
            wide.data, wide.grad = weight.detach().float(), gradient.float()
        nn.utils.clip_grad_norm_(self._wide, 1.0)
        self._optimizer.step()
        for weight, wide in zip(self._weights, self._wide, strict=True):
            if weight.dtype != wide.dtype:
                weight.data = stochastic_round(wide, weight.dtype)
        self.steps += 1

    def save(self, path: Path) -> None:
        states = self.model.state_dict(), self._optimizer.state_dict(), torch.spirv.get_rng_state()
        unfinished = path.with_name(f"{path.name}.part")
        with unfinished.open("wb") as file:
            torch.save((self.steps, *states), file)
        unfinished.replace(path)

    def load(self, path: Path) -> None:
        try:
            self.steps, weights, optimizer, generator = torch.load(path)
            if {x.dtype for x in weights.values()} != {self._weights[0].dtype}:
                raise ValueError("its weights have another dtype")
            self.model.load_state_dict(weights)
            self._optimizer.load_state_dict(optimizer)
            torch.spirv.set_rng_state(generator)
        except (pickle.UnpicklingError, EOFError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"cannot resume from {path}: {first_line(error)}") from error


def batch(text: Any) -> Any:
    starts = torch.randint(len(text) - CONTEXT, (BATCH, 1), device=text.device)
    return text[starts + torch.arange(CONTEXT + 1, device=text.device)]


def digest(model: Any) -> str:
    flat = torch.cat([each.detach().cpu().flatten() for each in model.parameters()])
    return hashlib.sha256(flat.view(torch.uint8).numpy()).hexdigest()[:16]


def train(arguments: argparse.Namespace) -> None:
    if len(content := arguments.text.read_bytes()) <= CONTEXT:
        raise InputError(f"{arguments.text} must have more than {CONTEXT} bytes")
    if not 0 <= arguments.dropout < 1:
        raise InputError("--dropout must be at least 0, and below 1")
    text = torch.tensor(list(content), device="spirv")
    torch.manual_seed(arguments.seed)
    with torch.device("spirv"):  # The CPU's random numbers may differ between processors.
        model = GPT(arguments.layers, arguments.dropout)
    trainer = Trainer(model.bfloat16() if arguments.bf16 else model)
    if arguments.resume:
        trainer.load(arguments.resume)
    forward = (
        model if arguments.eager else torch.compile(model, backend="spirv_ext", fullgraph=True)
    )
    while trainer.steps < arguments.steps:
        trainer.step(loss := forward(batch(text)))
        if trainer.steps % 10 == 0 or trainer.steps == arguments.steps:
            memory = f"{torch.spirv.memory_allocated():,} bytes in use"
            print(f"step {trainer.steps}: loss {loss.item():.4f}, {memory}", flush=True)
    if arguments.save:
        trainer.save(arguments.save)
    print(f"hash {digest(model)} on {torch.spirv.get_device_name()}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.train", description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, default=Path(__file__).with_name("sample.txt"))
    add("--steps", type=positive, default=100, help="the step to stop at (%(default)s)")
    add("--layers", type=positive, default=2)
    add("--dropout", type=float, default=0.1)
    add("--seed", type=int, default=0)
    add("--bf16", action="store_true", help="keep the weights in bf16, and round stochastically")
    add("--eager", action="store_true", help="run op by op, and compile no graph")
    add("--save", type=Path, metavar="FILE", help="write a checkpoint at the end")
    add("--resume", type=Path, metavar="FILE", help="start from a checkpoint")
    add_device_options(parser)
    arguments = parser.parse_args()
    with running_on(arguments) as device:
        torch.spirv.set_device(device)
        train(arguments)


if __name__ == "__main__":
    main()
