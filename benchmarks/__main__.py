"""python -m benchmarks: compile on a machine with MLIR, and run on one with a GPU."""

import argparse
import json
from pathlib import Path


def _compare(arguments: argparse.Namespace) -> None:
    from mlir_spirv_runtime import Device

    from . import products, whole_models
    from .report import compare

    with Device.open("vulkan") as device:
        print(device.name)
        if arguments.command == "products":
            tables = products.tables(device, arguments.only)
        else:
            settings = arguments.folder, arguments.only, arguments.options, arguments.profile
            tables = whole_models.tables(device, *settings)
        compare(tables, arguments.json)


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
    products = commands.add_parser("products", help="time products and norms beside PyTorch")
    models = commands.add_parser("models", help="time whole models beside CUDA graphs")
    models.add_argument("folder", type=Path, help="what `python -m benchmarks.exports` wrote")
    models.add_argument("--options", type=json.loads, default={}, help="of `compile`, as JSON")
    models.add_argument("--profile", action="store_true", help="list the slowest dispatches")
    hashing = commands.add_parser("hashes", help="hash the outputs of whole models")
    hashing.add_argument("folder", type=Path, help="what `python -m benchmarks.exports` wrote")
    hashing.add_argument("--api", choices=("vulkan", "opencl"), default="vulkan")
    hashing.add_argument("--only", default="*", help="a pattern for the names of models")
    hashing.add_argument("--time", action="store_true", help="also time both denormal modes")
    for command in products, models:
        command.add_argument("--only", default="*", help="a pattern for the names of rows")
        command.add_argument("--json", type=Path, help="also write the results here, for `chart`")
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
    elif arguments.command in ("products", "models"):
        _compare(arguments)
    elif arguments.command == "hashes":
        from mlir_spirv_runtime import Device

        from . import model_hashes

        with Device.open(arguments.api) as device:
            model_hashes.report(device, arguments.folder, arguments.only, arguments.time)
    elif arguments.command == "chart":
        from .chart import draw

        draw(arguments.json, arguments.image)
    else:
        from .compiler import report

        report()


if __name__ == "__main__":
    main()
