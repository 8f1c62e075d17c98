"""Times the compiler on the CPU, and prints Markdown tables.

Processor time stands beside wall time because other work on the machine disturbs it less.
"""

import importlib.util
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_ROUNDS = 7
_WARM_COMPILES = 50
_SCALING_ROUNDS = 3

_IREE_FLAGS = ("--iree-hal-target-device=vulkan", "--iree-vulkan-target=ampere")


class _Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        wall, cpu, peak = self
        return f"{wall * 1e3:,.1f} | {cpu * 1e3:,.1f} | {peak:,.0f}"

    def over(self, other: "_Cost") -> str:
        return " | ".join(f"{a / b:.1f}" for a, b in zip(self, other, strict=True))


def _median(costs: Iterable[_Cost]) -> _Cost:
    return _Cost(*map(statistics.median, zip(*costs, strict=True)))


def _megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * 1024 / 1e6


def _casts(count: int) -> str:
    return "".join(
        f"func.func @encode{i}(%x: tensor<?xf32>) -> tensor<?xf8E4M3FN> {{\n"
        "  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf8E4M3FN>\n"
        "  return %y : tensor<?xf8E4M3FN>\n"
        "}\n"
        for i in range(count)
    )


def _chain(element: str, count: int) -> str:
    """One function whose every op needs the one before, so that none can be merged or dropped."""
    tensor = f"tensor<?x{element}>"
    ops = "".join(
        f"  %v{i + 1} = arith.{('mulf', 'addf')[i % 2]} %v{i}, %x : {tensor}\n"
        for i in range(count)
    )
    return (
        f"func.func @chain(%v0: {tensor}, %x: {tensor}) -> {tensor} {{\n"
        f"{ops}  return %v{count} : {tensor}\n"
        "}\n"
    )


_SERIES: dict[str, tuple[Callable[[int], str], tuple[int, ...]]] = {
    "f8E4M3FN ops": (partial(_chain, "f8E4M3FN"), (1_000, 10_000)),
    "f32 ops": (partial(_chain, "f32"), (1_000, 10_000)),
    "kernels": (_casts, (100, 1_000, 10_000)),
}


def _cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _time_compiles(source: str, repeat: int, is_heavy: bool) -> _Cost:
    import mlir_spirv_ext

    if is_heavy:
        import torch

        _ballast = torch.ones(1 << 30)
    mlir_spirv_ext.compile(_casts(1))
    costs = []
    for _ in range(repeat):
        wall, cpu = time.perf_counter(), _cpu_seconds()
        mlir_spirv_ext.compile(source)
        wall, cpu = time.perf_counter() - wall, _cpu_seconds() - cpu
        costs.append(_Cost(wall, cpu, _megabytes(resource.getrusage(resource.RUSAGE_CHILDREN))))
    return _median(costs)


def _time_in_fresh_process(source: str, repeat: int = 1, is_heavy: bool = False) -> _Cost:
    """Linux starts a child's peak memory at its parent's, so this process stays small."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_time_compiles, (source, repeat, is_heavy))


def _time_command(command: tuple[str | Path, ...]) -> _Cost:
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    wall = time.perf_counter() - start
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return _Cost(wall, usage.ru_utime + usage.ru_stime, _megabytes(usage))


def _report_one_cast() -> None:
    commands = {"spirv-ext-compile": [f"{sysconfig.get_path('scripts')}/spirv-ext-compile"]}
    if iree := shutil.which("iree-compile"):
        commands["iree-compile"] = [iree, *_IREE_FLAGS]
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "cast.mlir"), Path(folder, "output")
        source.write_text(_casts(1))
        # In turn, so that a changing load favours neither.
        rounds = [
            {
                name: _time_command((*words, source, "-o", output))
                for name, words in commands.items()
            }
            for _ in range(_ROUNDS)
        ]
    costs = {"`compile()`": _time_in_fresh_process(_casts(1), _WARM_COMPILES)}
    if importlib.util.find_spec("torch"):
        heavy = _time_in_fresh_process(_casts(1), _WARM_COMPILES, is_heavy=True)
        costs["`compile()`, beside PyTorch and 4 GiB of tensors"] = heavy
    costs |= {f"`{name}`": _median(each[name] for each in rounds) for name in commands}

    peer = costs.get("`iree-compile`")
    print("| One fp8 cast | Wall ms | CPU ms | Peak MB | Speed, over `iree-compile` |")
    print("|---|---|---|---|---|")
    for name, cost in costs.items():
        gain = f"{peer.wall_seconds / cost.wall_seconds:.1f}" if peer else "not on the PATH"
        print(f"| {name} | {cost} | {gain} |", flush=True)


def _report_scaling() -> None:
    print("| `compile()` of | Wall ms | CPU ms | Peak MB | Growth: wall | CPU | memory |")
    print("|---|---|---|---|---|---|---|")
    for name, (write, counts) in _SERIES.items():
        costs = {
            count: _median(_time_in_fresh_process(write(count)) for _ in range(_SCALING_ROUNDS))
            for count in counts
        }
        print(f"| {counts[0]:,} {name} | {costs[counts[0]]} | | | |")
        for fewer, count in pairwise(counts):
            growth = costs[count].over(costs[fewer])
            print(f"| {count:,} {name} | {costs[count]} | {growth} |", flush=True)


def report() -> None:
    """Print the medians: of one cast beside IREE, and of ever larger sources."""
    _report_one_cast()
    print()
    _report_scaling()
