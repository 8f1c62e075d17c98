"""Compiles each graph that Dynamo captures, and calls it on a device."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator

from mlir_spirv_runtime import Device
from mlir_spirv_runtime._format.dlpack import exportable

from .._compile import compile
from .._executable import CompileError
from .lowering import decompositions, to_linalg
from .weights import ResidentWeights

# With these, what torch-mlir writes means what PyTorch computes.
_DEFAULTS = {"accumulate": "f32", "overflow": "saturate:f8E4M3FN"}
_weights_on: WeakValueDictionary[Device, ResidentWeights] = WeakValueDictionary()


def backend(graph: Any, inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """The options are those of `compile`, and `device`: a Device, an API, or "api:name"."""
    _check_graph_break(graph)
    if elsewhere := [each.device for each in inputs if torch.is_tensor(each) and not each.is_cpu]:
        raise CompileError(f"error: a tensor is on {elsewhere[0]}; leave them all on the CPU")
    settings: dict[str, Any] = {**_DEFAULTS, **(options or {})}
    device = settings.pop("device", "vulkan")
    if not isinstance(device, Device):
        device = _open(str(device))
    settings.setdefault("target", device.target)
    return aot_autograd(
        fw_compiler=_refuse_gradients,
        inference_compiler=partial(_compile_graph, device, settings),
        decompositions=decompositions(),
    )(graph, inputs)


@cache
def _open(name: str) -> Device:
    api: Any
    api, _, which = name.partition(":")
    return Device.open(api, int(which) if which.isdecimal() else which or 0)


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
    device: Device, settings: Mapping[str, Any], graph: Any, _inputs: Sequence[Any]
) -> Callable[[list[Any]], list[Any]]:
    kernel = device.load(compile(to_linalg(graph), **settings))["main"]
    weights = _weights_on.setdefault(device, ResidentWeights(device))
    weight_positions = set(torch._guards.TracingContext.get().fw_metadata.static_input_indices)
    converters = [_converter(node.meta["val"]) for node in graph.graph.output_node().args[0]]

    def to_argument(position: int, given: Any) -> Any:
        if not torch.is_tensor(given):
            return given
        return weights[given] if position in weight_positions else given.detach().resolve_conj()

    def run(inputs: list[Any]) -> list[Any]:
        results = kernel(*(to_argument(*each) for each in enumerate(inputs)))
        results = [results] if len(converters) == 1 else results or []
        return [convert(result) for convert, result in zip(converters, results, strict=True)]

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _converter(traced: Any) -> Callable[[Any], Any]:
    """Give a result the sign and the order in memory that PyTorch traced, and later relies on."""
    if not torch.is_tensor(traced):
        return lambda number: number.item()
    dtype, order = traced.dtype, traced.dim_order()
    inverse = [order.index(axis) for axis in range(len(order))]

    def convert(array: Any) -> Any:
        tensor = torch.from_dlpack(exportable(np.asarray(array))).view(dtype)
        return tensor.permute(order).contiguous().permute(inverse)

    return convert
