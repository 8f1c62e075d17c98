"""python -m benchmarks.models: what whole models cost on a CPU driver, and how that grows.

`minilm` reads the export that `make test-frontends` leaves in build/frontends.
"""

import argparse
import json
import os
import pickle
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mlir_spirv_runtime import Device, Kernel, Program
from mlir_spirv_runtime._format.binary import read_preamble

from .product_sources import product

_MINILM_LAYERS = 6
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
        "Dispatches a layer": f"{len(dispatches) / _MINILM_LAYERS:.1f}",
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


def report_product(device: Device, target: str, side: int = 1024) -> None:
    program, _ = _compile(product(side, side, side, "f32", "f32"), target)
    x = device.to_device(np.random.default_rng(0).standard_normal((side, side), np.float32))
    seconds = device.load(program)["main"].time(x, x, repeat=_ROUNDS)
    print(f"{device.name}: {statistics.median(seconds) * 1e3:,.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--api", choices=("vulkan", "opencl"), default="vulkan")
    parser.add_argument("--target", help="vulkan1.4 or opencl, as suits the API, if not given")
    parser.add_argument("--exports", type=Path, default=Path("build/frontends"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("minilm", help="measure MiniLM with external weights")
    growth = commands.add_parser("growth", help="measure programs of COUNT and 10 x COUNT parts")
    growth.add_argument("--count", type=int, default=20)
    commands.add_parser("product", help="measure a strict f32 product of 1024 x 1024 matrices")
    arguments = parser.parse_args()
    target = arguments.target or {"vulkan": "vulkan1.4", "opencl": "opencl"}[arguments.api]

    # Otherwise only the first run of all pays for the driver's compiler.
    os.environ.update(MESA_SHADER_CACHE_DISABLE="true", POCL_KERNEL_CACHE="0")
    with Device.open(arguments.api) as device:
        if arguments.command == "minilm":
            report_minilm(device, target, arguments.exports)
        elif arguments.command == "growth":
            report_growth(device, target, arguments.count)
        else:
            report_product(device, target)


if __name__ == "__main__":
    main()
