"""Export layers and models through torch-mlir and IREE, for the tests. Needs no compiler."""

import argparse
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatch
from functools import partial

import case
from left_out import is_left_out

FRONT_ENDS = ("model", "torch", "tosa", "jax")


def matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


def is_wanted(name, patterns):
    if patterns != ["*"]:
        return matches(name, patterns)
    if name.startswith("model-"):
        return case.RUNS_ALL or name == "model-minilm-static"
    return case.is_chosen(name, one_in=12)


def load(front_end):
    """Give the layers and their exporter. torch-mlir's bindings and JAX's stay apart."""
    if front_end == "jax":
        from jax_export import export_layer
        from jax_layers import LAYERS
    elif front_end == "model":
        from whole_models import LAYERS, export_layer
    else:
        from torch_export import export_layer
        from torch_layers import LAYERS
    return LAYERS, export_layer


def list_cases(front_end):
    layers, _ = load(front_end)
    return [
        f"{front_end}-{layer.name}-{shapes}"
        for layer in layers.values()
        for shapes in (("static", "dynamic") if layer.can_vary else ("static",))
    ]


def export_case(name):
    front_end, layer_name, shapes = name.split("-")
    layers, export_layer = load(front_end)
    layer = layers[layer_name]
    try:
        text, facts = export_layer(layer, front_end, shapes == "dynamic")
    except Exception:  # noqa: BLE001  # The test of this case reports it.
        case.write_failure(name, traceback.format_exc())
    else:
        case.write(name, text, {"function": "main", "options": layer.options, **facts})


def export_front_end(patterns, front_end):
    """Use one child for all cases, since imports are slow, and another only if it aborts."""
    start_child = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    child = start_child()
    for name in child.submit(list_cases, front_end).result():
        if is_wanted(name, patterns) and not is_left_out(name):
            case.remove(name)
            try:
                child.submit(export_case, name).result()
            except BrokenProcessPool:
                case.write_failure(name, "the front end aborted")
                child = start_child()
    child.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'jax-*-static'")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()

    case.FOLDER.mkdir(parents=True, exist_ok=True)
    prefixes = [pattern.partition("-")[0] for pattern in arguments.patterns]
    front_ends = [front_end for front_end in FRONT_ENDS if matches(front_end, prefixes)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(partial(export_front_end, arguments.patterns), front_ends))
    print(f"{len(case.names())} cases in {case.FOLDER}", file=sys.stderr)


if __name__ == "__main__":
    main()
