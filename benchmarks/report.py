"""Runs the device benchmarks, and prints each as a Markdown table."""

import json
import math
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from examples.catalog import DTYPES, MX_FORMATS
from mlir_spirv_runtime import Device, Kernel

from .programs import FLAG_TYPES
from .timing import Case, Result, measure
from .workloads import Workloads

Table = tuple[str, Callable[[], list[Case]]]
"""A title, and what prepares the rows. The others are compared with the first."""

_DISPATCHES_SHOWN = 12


@dataclass(frozen=True)
class Settings:
    """What the commands that compare have in common."""

    only: Sequence[str]
    also: Sequence[Mapping[str, Any]]
    profiles: bool

    def chooses(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.only)

    def variants(self, name: str) -> list[tuple[str, Mapping[str, Any]]]:
        """The name of each row for one piece of work, and the options that it adds."""
        return [(name, {}), *((f"{name}, {json.dumps(each)}", each) for each in self.also)]


def print_profile(name: str, kernel: Kernel, *arguments: Any, out: Any) -> None:
    microseconds, counts = Counter[str](), Counter[str]()
    for dispatch in kernel.profile(*arguments, out=out):
        microseconds[dispatch.name] += round(dispatch.seconds * 1e6)
        counts[dispatch.name] += 1
    print(f"\n{name}: {counts.total()} dispatches")
    for each, total in microseconds.most_common(_DISPATCHES_SHOWN):
        print(f"  {each}: {counts[each]} x {total / counts[each]:.0f} µs")


def _print_table(title: str, results: Sequence[Result], by_bandwidth: bool) -> None:
    first = results[0]
    ratio = "Bytes a second" if by_bandwidth else "Speed"
    print(f"\n{title}\n\n| Kernel | ms | GB/s | {ratio}, over {first.name} |\n|---|---|---|---|")
    for result in results:
        gain = (
            result.bandwidth / first.bandwidth if by_bandwidth else first.seconds / result.seconds
        )
        print(
            f"| {result.name} | {result.seconds * 1e3:.4f} | {result.bandwidth / 1e9:,.0f} "
            f"| {gain:.3f} |",
            flush=True,
        )


def _write(tables: dict[str, list[Result]], output: Path | None) -> None:
    """Keep the tables that other commands wrote there."""
    if output is not None:
        rows = json.loads(output.read_text()) if output.exists() else {}
        rows |= {title: [asdict(result) for result in table] for title, table in tables.items()}
        output.write_text(json.dumps(rows, indent=1))


def _compare(title: str, cases: Sequence[Case], warm_up: float, output: Path | None) -> bool:
    results = measure(cases, warm_up)
    print(f"\n{title}\n\n| Kernel | ms | TFLOP/s | Speed | Error |\n|---|---|---|---|---|")
    for case, result in zip(cases, results, strict=True):
        flops = f"{result.rate / 1e12:,.1f}" if result.operations else ""
        error = f"2^{math.log2(result.error):.1f}" if result.error else result.error
        verdict = f"{'' if error is None else error}{'' if case.is_right else ' WRONG'}"
        cells = f"{result.seconds * 1e3:.3f} | {flops} | {result.rate / results[0].rate:.3f}"
        print(f"| {result.name} | {cells} | {verdict} |", flush=True)
    _write({title: results}, output)
    return all(case.is_right for case in cases)


def compare(tables: Iterable[Table], warm_up: float, output: Path | None) -> list[str]:
    """Time each table, and give the titles of those that failed or had a wrong result.

    Speed is by operations, where those differ.
    """
    failed = []
    for title, prepare in tables:
        try:
            is_right = _compare(title, prepare(), warm_up, output)
        except Exception:  # noqa: BLE001 (the other tables still get their turn)
            traceback.print_exc()
            is_right = False
        if not is_right:
            failed.append(title)
    return failed


def run(device: Device, folder: Path, side: int, with_peers: bool, output: Path | None) -> None:
    """Time the programs in `folder`. Each table compares with its first row."""
    print(f"{device.name}, {side * side:,} elements")
    ours = Workloads(device, folder, side)
    tables: dict[str, list[Result]] = {}

    def table(title: str, cases: Sequence[Case], by_bandwidth: bool = False) -> None:
        tables[title] = measure(cases)
        _print_table(title, tables[title], by_bandwidth)

    copy, encoders, decoders, triton, cublas = [], [], [], [], []
    if with_peers:
        from . import peers

        copy = [peers.copy(side * side)]
        encoders, decoders = (peers.casts(side * side, encode) for encode in (True, False))
        triton, cublas = [peers.triton_matvec(side)], [peers.cublas_matvec(side)]

    casts = [ours.casts(small) for small in DTYPES]
    table("Encode", [*encoders, *copy, *(pair[0] for pair in casts)], by_bandwidth=True)
    table("Decode", [*decoders, *copy, *(pair[1] for pair in casts)], by_bandwidth=True)
    scaled = [case for name in MX_FORMATS for case in ours.microscaling(name)]
    table("Block scales", [*copy, *scaled, ours.nvfp4()], by_bandwidth=True)
    table("Stochastic rounding", ours.stochastic())
    table("Matrix x vector, fp8", [*triton, ours.matvec("f8E4M3FN")])
    table("Matrix x vector, others", [*cublas, ours.matvec("bf16"), ours.matvec("MXFP4")])
    for element in FLAG_TYPES:
        table(f"Flags, {element}", ours.flags(element))

    print("\n| Launch and wait | µs |\n|---|---|")
    for name, seconds in ours.launch_seconds().items():
        print(f"| {name} | {seconds * 1e6:.1f} |")
    _write(tables, output)
