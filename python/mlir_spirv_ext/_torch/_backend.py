"""Compiles each graph that Dynamo captures, and calls it on a device."""

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator

from .._executable import CompileError
from . import _attention
from ._device.tensors import is_here
from ._graph import compile_graph

# They tune Inductor. Here every call replays recorded commands, and no mode may change a result.
_MODES = "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


def backend(
    graph: Any,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Any:
    """The options are those of `compile`, and `device`: a Device, an API, or "api:name"."""
    if mode not in _MODES:
        raise CompileError(f"error: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    given = [each for each in inputs if torch.is_tensor(each)]
    if elsewhere := [each.device for each in given if not (each.is_cpu or is_here(each))]:
        raise CompileError(f'error: a tensor is on {elsewhere[0]}, and not on "spirv" or the CPU')
    if not any(map(is_here, given)):
        _check_graph_break(graph)
    with _attention.in_traces():
        return aot_autograd(
            fw_compiler=partial(compile_graph, options or {}, is_forward=True),
            bw_compiler=partial(compile_graph, options or {}, is_forward=False),
            keep_inference_input_mutations=True,
        )(graph, inputs)


def _check_graph_break(graph: Any) -> None:
    """Dynamo ends a graph at what it cannot capture, and leaves that to PyTorch on the CPU."""
    resumes = "_resume_in_" in InstructionTranslator.current_tx().f_code.co_name
    if not (graph.compile_subgraph_reason.graph_break or resumes):
        return
    for latest in torch._dynamo.utils.graph_break_reasons[-1:]:
        cause = " ".join(latest.reason.partition("Hint:")[0].split())
        if re.search(r"\baten\.|\bRNN\b", cause):
            raise CompileError(f"error: an op would run on the CPU, outside the graph: {cause}")
        warnings.warn(f"a step runs on the CPU, outside the graph: {cause}", RuntimeWarning, 1)
