"""python -m benchmarks: compile on a machine with MLIR, and run on one with a GPU."""

import argparse
import json
import sys
from pathlib import Path

from .timing import WARM_UP_SECONDS


def _compare(arguments: argparse.Namespace) -> None:
    from mlir_spirv_runtime import Device

    from .report import Settings, compare

    settings = Settings(arguments.only, arguments.also, arguments.profile)
    with Device.open(arguments.api) as device:
        print(device.name)
        if arguments.command == "jobs":
            from . import jobs

            choices = not arguments.no_peers, arguments.growth, arguments.shrink
            tables = list(jobs.tables(device, settings, *choices))
        elif arguments.command == "products":
            from . import products

            tables = list(products.tables(device, settings))
        elif arguments.command == "polynomial":
            from . import subnormals

            tables = list(subnormals.tables(device, settings, arguments.shrink))
        elif arguments.command == "work":
            from . import work

            tables = list(work.tables(device, settings, arguments.folder))
        elif arguments.command == "models":
            from . import whole_models

            tables = list(whole_models.tables(device, settings, arguments.folder))
        else:
            from . import model_hashes

            tables = list(model_hashes.tables(device, settings, arguments.folder, arguments.time))
        if not tables:
            sys.exit(f"nothing matches {' or '.join(arguments.only)}")
        if arguments.command == "hashes" and not arguments.time:
            for _, print_hashes in tables:
                print_hashes()
        elif failed := compare(tables, arguments.warm_up, arguments.json):
            sys.exit(f"failed, or gave a wrong result: {'; '.join(failed)}")


def _add_comparisons(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    jobs = commands.add_parser("jobs", help="time long sums, sorts and more beside CUDA graphs")
    jobs.add_argument("--no-peers", action="store_true", help="leave out PyTorch")
    jobs.add_argument(
        "--growth", action="store_true", help="also time dynamic sizes, and a tenth of each size"
    )
    products = commands.add_parser("products", help="time products beside PyTorch")
    polynomial = commands.add_parser("polynomial", help="time what keeping subnormals costs")
    models = commands.add_parser("models", help="time whole models beside CUDA graphs")
    work = commands.add_parser("work", help="time attention and language models beside PyTorch")
    work.add_argument("folder", type=Path, help="what `python -m benchmarks.work_sources` wrote")
    hashing = commands.add_parser("hashes", help="hash the outputs of whole models")
    hashing.add_argument("--time", action="store_true", help="also time them beside flushing")
    for command in models, hashing:
        command.add_argument("folder", type=Path, help="what `python -m benchmarks.exports` wrote")
    for command in jobs, polynomial:
        command.add_argument("--shrink", type=int, default=1, help="divide the large sizes by this")
    for command in jobs, hashing:
        command.add_argument("--api", choices=("vulkan", "opencl"))
    for command in jobs, products, work, models, hashing:
        command.add_argument("--profile", action="store_true", help="list the slowest dispatches")
        command.add_argument(
            "--also",
            type=json.loads,
            action="append",
            help="add rows with these options of `compile`, as JSON; repeatable",
        )
    for command in jobs, products, polynomial, work, models, hashing:
        command.add_argument("--only", nargs="+", default=["*"], help="patterns for names")
        command.add_argument("--warm-up", type=float, default=WARM_UP_SECONDS, help="in seconds")
        command.add_argument("--json", type=Path, help="also write the results here, for `chart`")
        command.set_defaults(api="vulkan", also=[], profile=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    compiling = commands.add_parser("compile", help="write the programs into a folder")
    compiling.add_argument("folder", type=Path)
    compiling.add_argument("--target", default="vulkan1.4", help="or 'device', for this GPU")
    running = commands.add_parser("run", help="time the programs of a folder; needs no MLIR")
    running.add_argument("folder", type=Path)
    running.add_argument("--api", choices=("vulkan", "opencl"), default="vulkan")
    running.add_argument("--side", type=int, default=16384, help="arrays are SIDE x SIDE")
    running.add_argument("--no-peers", action="store_true", help="leave out PyTorch and Triton")
    running.add_argument("--json", type=Path, help="also write the results here, for `chart`")
    _add_comparisons(commands)
    charting = commands.add_parser("chart", help="draw what --json wrote; needs matplotlib")
    charting.add_argument("json", type=Path)
    charting.add_argument("image", type=Path)
    commands.add_parser("compiler", help="time the compiler, beside iree-compile if on the PATH")
    arguments = parser.parse_args()

    # Each command needs packages that the others do not.
    if arguments.command == "compile":
        from conformance.workers import spell_target

        from .programs import compile_all

        compile_all(arguments.folder, spell_target(arguments.target))
    elif arguments.command == "run":
        from mlir_spirv_runtime import Device

        from .report import run

        with Device.open(arguments.api) as device:
            run(device, arguments.folder, arguments.side, not arguments.no_peers, arguments.json)
    elif arguments.command == "chart":
        from .chart import draw

        draw(arguments.json, arguments.image)
    elif arguments.command == "compiler":
        from .compiler import report

        report()
    else:
        _compare(arguments)


if __name__ == "__main__":
    main()
