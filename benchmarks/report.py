"""Runs the device benchmarks, and prints each as a Markdown table."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from examples.catalog import DTYPES, MX_FORMATS
from mlir_spirv_runtime import Device

from .programs import FLAG_TYPES
from .timing import Case, Result, measure
from .workloads import Workloads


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


def compare(tables: Iterable[tuple[str, list[Case]]], output: Path | None) -> None:
    """Time each table, whose first row is the peer. Speed is by operations, where those differ."""
    for title, cases in tables:
        results = measure(cases)
        print(f"\n{title}\n\n| Kernel | ms | TFLOP/s | Speed | Error |\n|---|---|---|---|---|")
        for result in results:
            flops = f"{result.rate / 1e12:,.1f}" if result.operations else ""
            error = f"2^{math.log2(result.error):.1f}" if result.error else result.error
            cells = f"{result.seconds * 1e3:.3f} | {flops} | {result.rate / results[0].rate:.2f}"
            print(f"| {result.name} | {cells} | {'' if error is None else error} |", flush=True)
        _write({title: results}, output)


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
