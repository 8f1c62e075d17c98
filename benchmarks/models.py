"""python -m benchmarks.models: what whole models cost, how that grows, and a check on a GPU.

`minilm` and `pack` read the exports that `make test-frontends` leaves in build/frontends.
"""

import argparse
import hashlib
import json
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mlir_spirv_runtime import Device, Kernel, Program
from mlir_spirv_runtime._binary import read_preamble

_MODELS = ("minilm", "distilgpt2", "resnet18", "smollm2")
_TOLERANCE = 1e-4
"""Of PyTorch's largest output."""
_ROUNDS = 5
_CALLS = 20

_SIDE = 128
_SQUARE = f"tensor<{_SIDE}x{_SIDE}xf32>"


def _compile(source: str | Path, target: str) -> tuple[Program, float]:
    """Give the program, and the seconds that it took."""
    import mlir_spirv_ext

    start = time.perf_counter()
    program = mlir_spirv_ext.compile(source, target=target, external_weights=True)
    return program, time.perf_counter() - start


def _read_export(exports: Path, model: str) -> tuple[Path, dict[str, Any]]:
    source = exports / f"model-{model}-static.mlir"
    return source, pickle.loads(source.with_suffix(".pkl").read_bytes())


def dispatch_buffers(program: Program) -> list[list[int]]:
    """The buffers that each dispatch binds, in a program of one kernel without loops."""
    steps = json.loads(read_preamble(program.spirv)[1])["kernels"][0]["steps"]
    return [step["buffers"] for step in steps if "dispatch" in step]


def _host_seconds(kernel: Kernel, arguments: list[Any], out: Any) -> float:
    """The calling thread's own time, which leaves out the wait for the device."""
    samples = []
    for _ in range(_CALLS):
        start = time.thread_time()
        kernel(*arguments, out=out)
        samples.append(time.thread_time() - start)
    return statistics.median(samples)


def report_minilm(device: Device, target: str, exports: Path) -> None:
    source, facts = _read_export(exports, "minilm")
    program, compile_seconds = _compile(source, target)
    dispatches = dispatch_buffers(program)
    layers = json.loads(facts["recipe"]["config"])["num_hidden_layers"]

    start = time.process_time()
    kernel = device.load(program)["main"]
    arguments = [device.to_device(array) for array in facts["runs"][0][0]]
    out = kernel(*arguments)
    first_call_seconds = time.process_time() - start
    reserved, live = kernel._temporary_memory()

    rows = {
        "Compile": f"{compile_seconds:.2f} s",
        "Binary": f"{len(program.spirv) / 1e6:.2f} MB",
        "Load and first call, CPU time": f"{first_call_seconds:.1f} s",
        "Temporaries": f"{reserved / 1e6:.2f} MB, {reserved / live:.2f} times their live peak",
        "Most buffers in a dispatch": max(map(len, dispatches)),
        "Dispatches a layer": f"{len(dispatches) / layers:.1f}",
        "Repeated call, on the host": f"{_host_seconds(kernel, arguments, out) * 1e6:.0f} µs",
    }
    print(f"| MiniLM with external weights | {device.name} |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value} |")


def _function(body: list[str], result: str, result_type: str = _SQUARE) -> str:
    header = f"func.func @main(%x0: {_SQUARE}, %w: {_SQUARE}) -> {result_type} {{"
    return "\n".join([header, *body, f"return {result} : {result_type}", "}"])


def _residual_layers(count: int) -> str:
    """A stream that a careless compiler sums again from the first layer at each one."""
    weights = f"%w : {_SQUARE}, {_SQUARE}"
    body = [f"%zero = arith.constant dense<0.0> : {_SQUARE}"]
    for i in range(count):
        body += [
            f"%p{i} = linalg.matmul ins(%x{i}, {weights}) outs(%zero : {_SQUARE}) -> {_SQUARE}",
            f"%t{i} = math.tanh %p{i} : {_SQUARE}",
            f"%x{i + 1} = arith.addf %x{i}, %t{i} : {_SQUARE}",
        ]
    return _function(body, f"%x{count}")


def _overlapping_slices(count: int) -> str:
    """Each step reads the one before at three places, so fusing them all is exponential."""
    part = f"tensor<{_SIDE}x{_SIDE - 2}xf32>"
    extent = f"[{_SIDE}, {_SIDE - 2}] [1, 1]"
    extract, insert = f"{extent} : {_SQUARE} to {part}", f"{extent} : {part} into {_SQUARE}"
    body = []
    for i in range(count):
        body += [
            f"%l{i} = tensor.extract_slice %x{i}[0, 0] {extract}",
            f"%r{i} = tensor.extract_slice %x{i}[0, 2] {extract}",
            f"%m{i} = arith.maximumf %l{i}, %r{i} : {part}",
            f"%x{i + 1} = tensor.insert_slice %m{i} into %x{i}[0, 1] {insert}",
        ]
    return _function(body, f"%x{count}")


def _concatenated_pieces(count: int) -> str:
    """An element that asks every piece whether it lies there makes the run time quadratic."""
    whole = f"tensor<{count * _SIDE}x{_SIDE}xf32>"
    body = []
    for i in range(count):
        body += [
            f"%c{i} = arith.constant dense<{i + 2}.0> : {_SQUARE}",
            f"%p{i} = arith.mulf %x0, %c{i} : {_SQUARE}",
        ]
    pieces, types = ", ".join(f"%p{i}" for i in range(count)), ", ".join([_SQUARE] * count)
    body.append(f"%whole = tensor.concat dim(0) {pieces} : ({types}) -> {whole}")
    return _function(body, "%whole", whole)


_SERIES: dict[str, Callable[[int], str]] = {
    "layers": _residual_layers,
    "slices": _overlapping_slices,
    "concatenated pieces": _concatenated_pieces,
}


def _costs(device: Device, target: str, source: str) -> tuple[float, float, float]:
    """Milliseconds to compile, kilobytes, and milliseconds to run."""
    programs, seconds = zip(*(_compile(source, target) for _ in range(_ROUNDS)), strict=True)
    kernel = device.load(programs[0])["main"]
    x = device.to_device(np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32))
    run_seconds = statistics.median(kernel.time(x, x, repeat=_CALLS))
    return statistics.median(seconds) * 1e3, len(programs[0].spirv) / 1e3, run_seconds * 1e3


def report_growth(device: Device, target: str, count: int) -> None:
    print("| Program | Compile ms | Binary kB | Run ms | Growth: compile | binary | run |")
    print("|---|---|---|---|---|---|---|")
    for name, write in _SERIES.items():
        few, many = (_costs(device, target, write(each)) for each in (count, 10 * count))
        growth = [after / before for before, after in zip(few, many, strict=True)]
        for each, figures in (count, few), (10 * count, [*many, *growth]):
            cells = " | ".join(f"{figure:,.1f}" for figure in figures)
            print(f"| {each} {name} | {cells} |", flush=True)


def pack(exports: Path, folder: Path, target: str) -> None:
    """Write each model's binary, inputs and recipe, but none of its parameters."""
    folder.mkdir(parents=True, exist_ok=True)
    for model in _MODELS:
        source, facts = _read_export(exports, model)
        program, _ = _compile(source, target)
        recipe = facts["recipe"]
        digests = recipe.pop("digests")
        key_of = {digest: key for key, digest in reversed(digests.items())}
        # Content cannot tell equal entries apart, and ResNet's shortcuts repeat a bias.
        recipe["first_equal"] = {key: key_of[digest] for key, digest in digests.items()}
        recipe["keys"], constants = {}, dict[str, Any]()
        for name, weight in program.weights.items():
            if key := key_of.get(hashlib.sha256(weight.tobytes()).hexdigest()):
                recipe["keys"][name] = key
            else:
                constants[name] = weight
        (folder / f"{model}.spv").write_bytes(program.spirv)
        (folder / f"{model}.json").write_text(json.dumps(recipe))
        np.savez(folder / f"{model}.constants.npz", **constants)
        np.savez(folder / f"{model}.inputs.npz", *facts["runs"][0][0])
        size = sum(path.stat().st_size for path in folder.glob(f"{model}.*"))
        counts = f"{len(recipe['keys'])} weights, {len(constants)} other constants"
        print(f"{model}: {counts}, {size / 1e6:.1f} MB", flush=True)


def _seeded_model(recipe: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Give the model and its tensors, which are equal wherever the real ones are."""
    import torch

    torch.manual_seed(0)
    architecture = getattr(import_module("transformers"), recipe["architecture"])
    model = architecture(architecture.config_class.from_dict(json.loads(recipe["config"])))
    model.float().eval().requires_grad_(False)
    # Biases and norms start as zeros and ones, which would hide two of them changing places.
    for weight in model.state_dict().values():
        if weight.dim() == 1 and weight.is_floating_point():
            weight += 0.2 * (torch.rand_like(weight) - 0.5)
    state = dict(model.named_buffers()) | model.state_dict()
    for key, first in recipe["first_equal"].items():
        if key != first and key in state:
            state[key].copy_(state[first].reshape_as(state[key]))
    return model, state


def check(device: Device, folder: Path) -> bool:
    """Compare each packed model with PyTorch on the CPU, where f32 never means TF32."""
    import torch

    print(f"| Model | Error over the largest output | ms on {device.name} |\n|---|---|---|")
    errors = []
    for name in _MODELS:
        recipe = json.loads((folder / f"{name}.json").read_text())
        inputs = list(np.load(folder / f"{name}.inputs.npz").values())
        model, state = _seeded_model(recipe)
        expected = model(*map(torch.from_numpy, inputs))[0].numpy()
        weights = {weight: state[key].numpy() for weight, key in recipe["keys"].items()}
        weights.update(np.load(folder / f"{name}.constants.npz"))
        kernel = device.load(Program.load(folder / f"{name}.spv"), weights=weights)["main"]
        errors.append(np.abs(kernel(*inputs) - expected).max() / np.abs(expected).max())
        seconds = statistics.median(kernel.time(*inputs, repeat=_ROUNDS))
        print(f"| {name} | {errors[-1]:.1e} | {seconds * 1e3:.2f} |", flush=True)
    return all(error <= _TOLERANCE for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--api", choices=("vulkan", "opencl"), default="vulkan")
    parser.add_argument("--target", help="vulkan1.4 or opencl, as suits the API, if not given")
    parser.add_argument("--exports", type=Path, default=Path("build/frontends"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("minilm", help="measure MiniLM with external weights")
    growth = commands.add_parser("growth", help="measure programs of COUNT and 10 x COUNT parts")
    growth.add_argument("--count", type=int, default=20)
    packing = commands.add_parser("pack", help="write four models, less their weights, for `check`")
    packing.add_argument("folder", type=Path)
    checking = commands.add_parser("check", help="needs PyTorch and transformers, but no MLIR")
    checking.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    target = arguments.target or {"vulkan": "vulkan1.4", "opencl": "opencl"}[arguments.api]

    if arguments.command == "pack":
        pack(arguments.exports, arguments.folder, target)
        return
    # Otherwise only the first run of all pays for the driver's compiler.
    os.environ.update(MESA_SHADER_CACHE_DISABLE="true", POCL_KERNEL_CACHE="0")
    with Device.open(arguments.api) as device:
        if arguments.command == "minilm":
            report_minilm(device, target, arguments.exports)
        elif arguments.command == "growth":
            report_growth(device, target, arguments.count)
        elif not check(device, arguments.folder):
            sys.exit(f"an error is over {_TOLERANCE}")


if __name__ == "__main__":
    main()
