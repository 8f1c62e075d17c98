"""python -m benchmarks.pytorch_device: the device "spirv" beside eager CUDA, by the wall clock.

PyTorch has one accelerator in a process, so each job and device has a process. They all compile
at once, and are then timed in turn. The weights are seeded, so nothing is downloaded.
"""

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

_NEW_TOKENS, _OPS = 32, 200
_SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
_SMALL = {"vocab_size": 128, "hidden_size": 72, "num_hidden_layers": 2}


class Work(NamedTuple):
    name: str
    call: Callable[[], object]
    units: int = 1
    """The time is given for one of so many tokens or ops."""
    waits: bool = True


def _compiled(function: Any, device: str, **settings: Any) -> Any:
    is_ours = device == "spirv"
    return torch.compile(function, backend="spirv_ext", **settings) if is_ours else function


def _as_cuda_graph(call: Callable[[], object]) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def _training(device: str, is_small: bool, compiles_optimizer: bool = False) -> Iterator[Work]:
    sizes = _SMALL | {"bos_token_id": 0, "eos_token_id": 0} if is_small else {}
    config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, **sizes)
    model = transformers.GPT2LMHeadModel(config).to(device)
    tokens = torch.randint(config.vocab_size, (2, 17) if is_small else (8, 513))
    inputs, targets = tokens[:, :-1].to(device), tokens[:, 1:].flatten().to(device)
    counts_on_device = compiles_optimizer and device == "spirv"
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, capturable=counts_on_device)
    update = _compiled(optimizer.step, device) if compiles_optimizer else optimizer.step

    @partial(_compiled, device=device, fullgraph=True)
    def loss(inputs: Any, targets: Any) -> Any:
        logits = model(inputs, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets)

    def gradients() -> None:
        optimizer.zero_grad()
        loss(inputs, targets).backward()

    def step() -> None:
        gradients()
        update()

    yield Work(
        f"GPT-2 small, a step with {'compiled' if compiles_optimizer else 'eager'} AdamW", step
    )
    if not compiles_optimizer:
        call = _as_cuda_graph(gradients) if device == "cuda" else gradients
        yield Work("GPT-2 small, forward and backward (CUDA: as a graph)", call)


def _generating(device: str, is_small: bool, compiles: bool = True) -> Iterator[Work]:
    sizes = _SMOLLM2 | (_SMALL if is_small else {})
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True, eos_token_id=None)
    model = transformers.LlamaForCausalLM(config).eval().to(device)
    prompt = torch.randint(config.vocab_size, (1, 32)).to(device)
    settings = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": _NEW_TOKENS}
    if compiles and device == "spirv":
        model.forward = _compiled(model.forward, device, fullgraph=True)
        settings["cache_implementation"] = "static"
    name = f"SmolLM2-135M, a token of {'compiled' if compiles else 'eager'} generate"
    yield Work(name, partial(model.generate, prompt, **settings), _NEW_TOKENS)


def _small_ops(device: str, _is_small: bool) -> Iterator[Work]:
    x = torch.ones(64, 64, device=device)
    ops = {"x + x": lambda: x + x, "x.mul_(1.0)": lambda: x.mul_(1.0), "x @ x": lambda: x @ x}
    for name, op in ops.items():
        call = partial(lambda op: [op() is None for _ in range(_OPS)], op)
        yield Work(f"the host's time for {name}", call, _OPS, waits=False)


_JOBS: dict[str, Callable[[str, bool], Iterator[Work]]] = {
    "train": _training,
    "train-compiled-adamw": partial(_training, compiles_optimizer=True),
    "generate": _generating,
    "generate-eager": partial(_generating, compiles=False),
    "ops": _small_ops,
}


def _seconds(work: Work, synchronize: Callable[[], None]) -> float:
    samples, end = list[float](), time.monotonic() + 1
    while len(samples) < 3 or time.monotonic() < end:
        synchronize()
        start = time.perf_counter()
        work.call()
        if work.waits:
            synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) / work.units


def _run(job: str, device: str, is_small: bool, all_ready: Any, turn: Any, times: Any) -> None:
    try:
        if device == "spirv":
            importlib.import_module("mlir_spirv_ext.torch")
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.manual_seed(0)
        start, works = time.monotonic(), []
        for work in _JOBS[job](device, is_small):
            works.append(work)
            for _ in range(2):
                work.call()
        (synchronize := getattr(torch, device).synchronize)()
        print(f"{job} on {device} is ready after {time.monotonic() - start:.0f} s", flush=True)
    finally:
        all_ready.wait()
    with turn:
        for work in works:
            times[work.name, device] = _seconds(work, synchronize)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.pytorch_device", description=__doc__
    )
    parser.add_argument("--only", nargs="+", choices=_JOBS, default=list(_JOBS))
    parser.add_argument("--peer", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny models, for a driver on the CPU")
    given, context = parser.parse_args(), multiprocessing.get_context("spawn")
    cases = [(job, device) for job in given.only for device in ("spirv", given.peer)]
    with context.Manager() as manager:
        shared = context.Barrier(len(cases)), context.Lock(), (times := manager.dict())
        workers = [context.Process(target=_run, args=(*x, given.small, *shared)) for x in cases]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print(f"\n| Job | spirv, ms | {given.peer}, ms | Ratio of speeds |\n|---|---|---|---|")
        for name in sorted({name for name, _ in times.copy()}):
            ours, theirs = (times.get((name, x), torch.nan) for x in ("spirv", given.peer))
            print(f"| {name} | {1e3 * ours:.4g} | {1e3 * theirs:.4g} | {theirs / ours:.2f} |")
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
