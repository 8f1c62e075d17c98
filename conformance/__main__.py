"""The command `spirv-ext-conformance`, which in a checkout is also `python -m conformance`."""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from . import attention_cases, exhaustive, hashes
from .long_sums import LONG_SUMS
from .pairs import PAIRS
from .session import Session
from .support import support_tables
from .sweeps import SWEEPS, TARGETS, Sweep, api_of
from .workers import open_device


def _parser() -> argparse.ArgumentParser:
    choosing = argparse.ArgumentParser(add_help=False)
    choosing.add_argument("--api", choices=["vulkan", "opencl"], default="vulkan")
    choosing.add_argument(
        "--target",
        choices=[*TARGETS, "device"],
        action="append",
        help="in place of all the API's presets; repeatable",
    )
    choosing.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="such as 'bf16-*' or '*-encode*'; repeatable",
    )
    sharing = argparse.ArgumentParser(add_help=False)
    sharing.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    running = argparse.ArgumentParser(add_help=False, parents=[sharing])
    running.add_argument("--output", type=Path, help="write the Markdown tables to this file")
    running.add_argument(
        "--exhaustive", action="store_true", help="run the sweeps over all 2^32 f32 inputs instead"
    )
    running.add_argument(
        "--fraction", type=float, default=1, help="with --exhaustive, try this share of the inputs"
    )
    running.add_argument(
        "--reference",
        choices=["numpy", "torch"],
        default="numpy",
        help="with --exhaustive, what computes the functions in float64",
    )
    running.add_argument("--torch-device", default="cuda", help="where PyTorch computes")

    parser = argparse.ArgumentParser(
        prog="spirv-ext-conformance", description="Check a device against a NumPy oracle."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", parents=[choosing, running], help="compile, then run")
    for name, parents, text in [
        ("compile", [choosing], "compile the sweeps into a directory; needs MLIR"),
        ("run", [choosing, running], "run a compiled directory; needs no MLIR"),
    ]:
        commands.add_parser(name, parents=parents, help=text).add_argument("directory", type=Path)
    commands.add_parser(
        "hashes", parents=[choosing], help="check that functions and a model give the usual bits"
    )
    for name, text in [
        ("sums", "check the order of long sums, products and scans"),
        ("attention", "check attention, bit for bit and on matrix units"),
    ]:
        commands.add_parser(name, parents=[choosing, sharing], help=text).add_argument(
            "--large", action="store_true", help="add sizes that only a GPU is quick at"
        )
    commands.add_parser("tables", help="print the tables of docs/support.md")
    return parser


def _matches(name: str, patterns: Sequence[str] | None) -> bool:
    return any(fnmatchcase(name, glob) for glob in patterns or ["*"])


def _compile(directory: Path, targets: Sequence[str], sweeps: list[Sweep]) -> Counter[str]:
    """Compile `sweeps` with the kernels that they run beside, and count the verdicts."""
    from mlir_spirv_ext import CompileError

    from .compiling import compile_sweep

    fast_forms = [exhaustive.FAST_FORMS[s.name] for s in sweeps if s.name in exhaustive.FAST_FORMS]
    verdicts: Counter[str] = Counter()
    for target in targets:
        print(f"compiling for {target}", flush=True)
        for sweep in [exhaustive.PATTERNS, *sweeps, *fast_forms]:
            try:
                if not sweep.is_refused(target):
                    compile_sweep(sweep, target, directory)
                    verdicts["compiled"] += 1
            except CompileError as error:
                print(f"FAILED to compile {sweep.name} for {target}: {error}", flush=True)
                verdicts["FAILED"] += 1
    return verdicts


def _check_hashes(targets: Sequence[str], patterns: Sequence[str] | None) -> Counter[str]:
    stored, verdicts = hashes.stored(), Counter[str]()
    names = [name for name in stored if _matches(name, patterns)]
    for target in targets:
        print(f"{target} runs on {open_device(api_of(target)).name}", flush=True)
        for name, digest in hashes.compute(target, names):
            verdict = "passed" if digest == stored[name] else "FAILED"
            print(f"{verdict} {name} {digest}", flush=True)
            verdicts[verdict] += 1
    return verdicts


def _main(
    parser: argparse.ArgumentParser, args: argparse.Namespace, directory: Path
) -> Counter[str]:
    """Count the verdicts."""
    targets = tuple(dict.fromkeys(args.target or (t for t in TARGETS if api_of(t) == args.api)))
    if args.command == "hashes":
        if not any(_matches(name, args.only) for name in hashes.stored()):
            parser.error(f"no hash matches {' or '.join(args.only)}")
        usual = "opencl" if args.api == "opencl" else "vulkan1.2"
        return _check_hashes(args.target or [usual], args.only)
    if args.command in ("sums", "attention"):
        are_sums = args.command == "sums"
        cases = LONG_SUMS if are_sums else attention_cases.CASES
        names = [name for name in cases if _matches(name, args.only)]
        if not names:
            parser.error(f"no {'sum' if are_sums else 'case'} matches {' or '.join(args.only)}")
        if args.jobs < 1:
            parser.error("--jobs must be at least 1")
        for target in targets:
            print(f"{target} runs on {open_device(api_of(target)).name}", flush=True)
        session = Session(directory, targets, args.jobs, None)
        session.run_cases(names, are_sums=are_sums, has_large=args.large)
        return session.verdicts
    table, encodes, functions = (
        [sweep for sweep in sweeps if _matches(sweep.name, args.only)]
        for sweeps in (SWEEPS.values(), exhaustive.ENCODES + PAIRS, exhaustive.FUNCTIONS)
    )
    if args.command != "compile":
        if args.jobs < 1 or not 0 < args.fraction <= 1:
            parser.error("--jobs must be at least 1, and --fraction above 0 and at most 1")
        table, encodes, functions = ([], encodes, functions) if args.exhaustive else (table, [], [])
    sweeps = [s for s in table + encodes + functions if not all(map(s.is_refused, targets))]
    if not sweeps:
        parser.error(f"no sweep for these targets matches {' or '.join(args.only)}")
    if args.command == "compile":
        return _compile(directory, targets, sweeps)

    for target in targets:
        if args.command == "run" and not (directory / target).is_dir():
            parser.error(f"{directory} holds nothing for {target}; compile it first")
        print(f"{target} runs on {open_device(api_of(target)).name}", flush=True)
    if args.output:
        args.output.write_text("")
    session = Session(directory, targets, args.jobs, args.output)
    uncompiled = _compile(directory, targets, sweeps)["FAILED"] if args.command == "check" else 0
    if table:
        session.run_table(table)
    if encodes:
        session.run_exact(encodes, args.fraction)
    if functions:
        torch_device = args.torch_device if args.reference == "torch" else ""
        session.run_functions(functions, args.fraction, torch_device)
    # A sweep that did not compile has failed again when it was loaded.
    session.verdicts["FAILED"] = max(session.verdicts["FAILED"], uncompiled)
    return session.verdicts


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.command == "tables":
        print(support_tables(), end="")
        return 0
    try:
        with tempfile.TemporaryDirectory() as scratch:
            verdicts = _main(parser, args, getattr(args, "directory", Path(scratch)))
    except (ImportError, OSError, RuntimeError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    failed, skipped = verdicts["FAILED"], verdicts["skipped"]
    if skipped == verdicts.total():
        print("nothing ran: the device lacks what these targets need; try another --target")
        return 1
    summary = f"{failed} failed" if failed else "all passed"
    print(f"{summary}, {skipped} skipped" if skipped else summary)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
