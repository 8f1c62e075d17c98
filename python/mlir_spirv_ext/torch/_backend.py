"""Compiles each graph that Dynamo captures, and calls it on a device."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator

from mlir_spirv_runtime import KernelAssertionError

from .._executable import CompileError
from .._placement import PlacedFunction
from ._lowering import Lowering
from ._ops.gathers import OUT_OF_RANGE
from ._results import Results
from ._weights import ResidentWeights, for_runtime

# They tune Inductor. Here every call replays recorded commands, and no mode may change a result.
_MODES = "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


class IndexOutOfRange(IndexError, RuntimeError):
    """Eager PyTorch raises the one for some ops, and the other for the rest."""


def backend(
    graph: Any,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Any:
    """The options are those of `compile`, and `device`: a Device, an API, or "api:name"."""
    if mode not in _MODES:
        raise CompileError(f"error: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    _check_graph_break(graph)
    if elsewhere := [each.device for each in inputs if torch.is_tensor(each) and not each.is_cpu]:
        raise CompileError(f"error: a tensor is on {elsewhere[0]}; leave them all on the CPU")
    return aot_autograd(
        fw_compiler=_refuse_gradients, inference_compiler=partial(_compile_graph, options or {})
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


def _refuse_gradients(_graph: Any, _inputs: Sequence[Any]) -> None:
    raise CompileError(
        "error: this call needs gradients, and spirv_ext runs inference only; "
        "make the call under torch.no_grad()"
    )


def _compile_graph(
    options: Mapping[str, Any], module: Any, examples: Sequence[Any]
) -> Callable[[list[Any]], list[Any]]:
    context = torch._guards.TracingContext.get()
    nodes = module.graph.find_nodes(op="placeholder")
    traced = [node.meta.setdefault("val", x) for node, x in zip(nodes, examples, strict=True)]
    lowering = Lowering(context.fake_mode)
    taken = [position for position, each in enumerate(traced) if lowering.add_argument(each)]
    lowering.run(module)
    results = Results(traced, lowering.outputs)
    function = PlacedFunction(lowering.finish(results.wanted), options)
    weight_positions = set(context.fw_metadata.static_input_indices)

    def run(inputs: list[Any]) -> list[Any]:
        kernel, weights = function.kernel(), ResidentWeights.on(function.device)
        arguments = (
            weights[inputs[i]]
            if i in weight_positions and torch.is_tensor(inputs[i])
            else for_runtime(inputs[i])
            for i in taken
        )
        try:
            return results.rebuild(inputs, kernel(*arguments))
        except KernelAssertionError as error:
            raise (IndexOutOfRange if OUT_OF_RANGE in str(error) else RuntimeError)(
                str(error)
            ) from None

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
