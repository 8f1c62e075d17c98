"""From a model to a program that runs without PyTorch."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_map_only

from mlir_spirv_runtime import Program

from .._executable import CompileError
from .._program_cache import compile_cached
from ._attention import COMPOSITE, attention
from ._builder.tensors import bytes_of
from ._lowering import Lowering, storage_of
from ._runtime import array_dtype


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


@cache
def _composite_ops() -> dict[Any, Any]:
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    table = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if op.has_kernel_for_dispatch_key(composite)}


def _independent(args: Sequence[Any]) -> Any:
    """A trace would rely on it that two examples share memory, or that one repeats its elements."""
    storages: set[int] = set()

    def separate(x: Any) -> Any:
        is_shared = storage_of(x) in storages
        storages.add(storage_of(x))
        return x.clone() if is_shared or 0 in x.stride() else x

    return tree_map_only(torch.Tensor, separate, tuple(args))


def _trace(model: Any, args: Sequence[Any], dynamic_shapes: Any) -> Any:
    """Give the graph that the backend would get: it has no mutation, and no composite op."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # Of PyTorch's own use.
        exported = torch.export.export(model, _independent(args), dynamic_shapes=dynamic_shapes)
        return exported.run_decompositions(_composite_ops() | {COMPOSITE: attention})


def _lower(model: Any, args: Sequence[Any], dynamic_shapes: Any) -> tuple[str, dict[str, Any]]:
    """Give the source, and the `state_dict`."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of the model's arguments, not {type(args).__name__}")
    model = model if isinstance(model, torch.nn.Module) else _Function(model)
    exported, state = _trace(model, args, dynamic_shapes), model.state_dict(keep_vars=True)
    # Of tied weights, checkpoints keep the first.
    first_names = {id(tensor): name for name, tensor in reversed(state.items())}
    traced = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
    made = [node.meta.get("val") for node in exported.graph.nodes]
    lowering = Lowering(detect_fake_mode(made))
    for value, spec in zip(traced, exported.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            lowering.add_argument(value)
        elif spec.target in state:
            lowering.add_weight(value, first_names[id(state[spec.target])])
        else:
            lowering.add_constant(value, (exported.constants | exported.state_dict)[spec.target])
    lowering.run(exported.graph_module)
    lowering.check_assumptions()
    if lowering.builder.draws:
        raise CompileError(
            "error: the model draws random numbers, but a program has no generator; "
            "call model.eval(), or make those numbers an argument"
        )

    results, updates = [], []
    for value, spec in zip(lowering.outputs, exported.graph_signature.output_specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results += [] if value is None else [value]
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates.append(value)
        else:
            raise CompileError(
                f"error: the model changes {spec.target}, but a program's weights are constant; "
                "call model.eval(), or make that tensor an argument"
            )
    return lowering.finish([*results, *updates]), state


def _copy_of(weight: Any) -> Any:
    content = bytes(bytes_of(weight.cpu()))
    return np.frombuffer(content, array_dtype(weight.dtype)).reshape(weight.shape)


def to_mlir(model: Any, args: Sequence[Any], dynamic_shapes: Any = None) -> str:
    """Return the source that `export` compiles. It names the weights, but does not hold them."""
    return _lower(model, args, dynamic_shapes)[0]


def export(model: Any, args: Sequence[Any], dynamic_shapes: Any = None, **options: Any) -> Program:
    """Compile a module or a function, for inference, to a program with the kernel `main`.

    The kernel takes the tensors of `args`. It returns those of the result, and then the new value of
    each argument that the model changes. The program has a copy of the weights, by their names in
    the `state_dict`.

    Args:
        model: A `torch.nn.Module` or a function.
        args: Example arguments.
        dynamic_shapes: The sizes that may vary, as for `torch.export.export`.
        options: Those of `mlir_spirv_ext.compile`, such as `target`.

    Raises:
        CompileError: An op or the value of an option is refused.
    """
    source, state = _lower(model, args, dynamic_shapes)
    binary = compile_cached(source, options)
    used = binary._description.weights
    return Program(binary.spirv, {name: _copy_of(state[name]) for name in used})
