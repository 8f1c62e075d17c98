"""From a graph of ATen ops to linalg, through torch-mlir."""

import re
import subprocess
import sys
from typing import Any

import torch
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from .._executable import CompileError

_aten = torch.ops.aten
_PIPELINE = (
    "builtin.module(torchdynamo-export-to-torch-backend-pipeline,"
    "torch-backend-to-linalg-on-tensors-backend-pipeline)"
)


def decompositions() -> dict[Any, Any]:
    # torch-mlir's own tanh form of GELU has a wrong constant.
    return {**get_decomposition_table(), **torch._decomp.get_decompositions([_aten.gelu])}


def to_linalg(graph: Any) -> str:
    """Return the text of a module whose function `main` has the graph's inputs and outputs."""
    for node in list(graph.graph.nodes):
        if node.op == "call_function":
            _name_in_location(node)
        if node.target is _aten.view.default:
            _flatten_first(node)
        elif node.target is _aten.as_strided.default:
            _check_storage(node)
    try:
        module = fx.stateless_fx_import(graph)
    except Exception as error:  # The importer has no one class of errors.
        raise CompileError(f"error: torch-mlir cannot import the graph: {error}") from error
    # In a child, because torch-mlir aborts on some graphs.
    flags = [f"--pass-pipeline={_PIPELINE}", "--mlir-print-debuginfo"]
    child: subprocess.CompletedProcess[str] = subprocess.run(
        [sys.executable, "-m", "torch_mlir.tools.opt", *flags],
        input=module.operation.get_asm(enable_debug_info=True),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if child.returncode:
        located = re.search(r".*: error: (?:(?!: %).)*", child.stderr)
        ops = sorted({str(node.target) for node in graph.graph.nodes if "aten" in str(node.target)})
        cause = located[0] if located else f"error: it crashed on one of {', '.join(ops)}"
        raise CompileError(f"torch-mlir cannot lower the graph: {cause}")
    return child.stdout


def _name_in_location(node: Any) -> None:
    """Errors give a place, but by then the op is no longer the one that PyTorch called."""
    file, line = [
        ("the graph", 0),
        *re.findall(r'File "(.+)", line (\d+),', node.stack_trace or ""),
    ][-1]
    node.stack_trace = f'File "{node.target} in {file}", line {line},'


def _flatten_first(view: Any) -> None:
    """torch-mlir guesses which dynamic sizes a view joins, and may guess wrongly."""
    source = view.args[0]
    if all(isinstance(size, int) for size in source.meta["val"].shape):
        return
    with view.graph.inserting_before(view):
        flat = view.graph.call_function(_aten.flatten.using_ints, (source,))
    flat.meta = view.meta | {"val": source.meta["val"].new_empty(source.meta["val"].numel())}
    flat.meta.pop("tensor_meta", None)
    view.update_arg(0, flat)


def _check_storage(node: Any) -> None:
    """torch-mlir takes every tensor to be contiguous."""
    source = node.args[0].meta["val"]
    if not source.is_contiguous() or source.storage_offset():
        raise CompileError("error: aten.as_strided is supported only on a contiguous tensor")
