"""Compiles one graph of ATen ops, forward or backward, whose tensors are on the device or the CPU."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._executable import CompileError
from .._placement import find_device
from . import _generator, _runtime
from ._device import copies, tensors
from ._device.eager import resident
from ._device.tensors import Layout
from ._layouts import Form, row_major, traced_form
from ._lowering import Lowering
from ._results import Results
from ._weights import ResidentWeights, for_runtime


def _take_out_updates(module: Any) -> dict[int, Any]:
    """The graph's only mutations copy into its inputs. Return each such input's traced new value."""
    inputs, updates = module.graph.find_nodes(op="placeholder"), {}
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        target, source = node.args[:2]
        updates[inputs.index(target)] = source.meta["val"]
        node.replace_all_uses_with(source, lambda user: user.op != "output")
        node.replace_all_uses_with(target)
        module.graph.erase_node(node)
    return updates


def _fixed_layout(traced: Any, form: Form | None) -> Layout | None:
    """An input's layout, if Dynamo's guards hold it to just one."""
    if form is None or traced.is_conj() or traced.is_neg():
        return None
    is_static = all(isinstance(each, int) for each in (*traced.shape, *traced.stride()))
    if is_static and form.describes(traced.shape, traced.stride()):
        return tensors.layout(tuple(traced.shape), traced.dtype, form)
    return None


def _placer(
    source: str, options: Mapping[str, Any], is_resident: bool
) -> Callable[[], _runtime.Function]:
    """Compile the source. If it has tensors on "spirv", it follows them to any later device."""
    if not is_resident:
        function = _runtime.Function(source, options)
        return lambda: function
    if (choice := options.get("device")) and find_device(choice) is not _runtime.home():
        raise CompileError(
            f'error: the tensors on "spirv" lie on {_runtime.home()}, and the option device opens '
            "another; leave it out, and set MLIR_SPIRV_DEVICE"
        )
    on = lru_cache(1)(lambda device: _runtime.Function(source, {**options, "device": device}))
    on(_runtime.home())
    return lambda: on(_runtime.home())


def compile_graph(
    options: Mapping[str, Any], module: Any, examples: Sequence[Any], *, is_forward: bool
) -> Callable[[list[Any]], list[Any]]:
    context = torch._guards.TracingContext.get()
    nodes = module.graph.find_nodes(op="placeholder")
    traced = [node.meta.setdefault("val", x) for node, x in zip(nodes, examples, strict=True)]
    made = tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    is_resident = any(torch.is_tensor(each) and tensors.is_here(each) for each in made)
    forms = [traced_form(x) if torch.is_tensor(x) and not x.is_cpu else None for x in traced]

    # PyTorch may compile this module again, so the updates leave a copy of it.
    module = torch.fx.GraphModule(module, module.graph.__deepcopy__())
    updates, lowering = _take_out_updates(module), Lowering(context.fake_mode)
    taken = [i for i, each in enumerate(traced) if lowering.add_argument(each, forms[i])]
    lowering.run(module)
    results = Results(lowering, traced)
    new_values = [
        lowering.stored(value, forms[i] or row_major(value.dim())) for i, value in updates.items()
    ]
    source = lowering.finish([*results.wanted, *new_values])
    weights = context.fw_metadata.static_input_indices if is_forward else ()
    graph = _Graph(
        _placer(source, options, is_resident),
        results,
        [(i, forms[i], _fixed_layout(traced[i], forms[i]) if is_forward else None) for i in taken],
        {i for i in weights if torch.is_tensor(traced[i])} - updates.keys(),
        list(updates),
        lowering.builder.draws,
        is_resident,
    )
    results.wanted.clear()  # They would keep the trace alive.

    def run(inputs: list[Any]) -> list[Any]:
        return graph.run(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


@dataclass
class _Graph:
    place: Callable[[], _runtime.Function]
    results: Results
    taken: list[tuple[int, Form | None, Layout | None]]
    """The position of each input that the kernel takes. Those on the device have a form."""
    weights: set[int]
    updated: list[int]
    """The inputs whose new values follow the other results."""
    draws: int
    is_resident: bool
    """Whether any of its tensors is on the device."""

    def run(self, inputs: list[Any]) -> list[Any]:
        function, arguments, located = self.place(), list[Any](), {}
        for position, form, found in self.taken:
            given = inputs[position]
            if form is not None:
                # A storage that is shaped for this very layout holds just this tensor.
                if found is None or (storage := given.untyped_storage()).layout is not found:
                    found, storage = resident(given, form)
                located[position] = found, storage, len(arguments)
                arguments.append(found.array(storage))
            elif position in self.weights:
                function.kernel()  # It opens a lost device again.
                arguments.append(ResidentWeights.on(function.device)[given])
            else:
                arguments.append(for_runtime(given))
        if self.draws:
            key = (
                _generator.default.take(self.draws)
                if self.is_resident
                else _generator.key_from_cpu()
            )
            arguments += key

        arrays = function(arguments, self._replaced(located) if self.updated else None)
        if not self.is_resident:
            _runtime.synchronize(function.device)
        outputs = self.results.rebuild(inputs, arrays)
        for position, array in zip(self.updated, arrays[self.results.count :], strict=True):
            target = inputs[position]
            if position not in located:
                target.data.copy_(_runtime.download(array, target.dtype))
                continue
            found, storage, _ = located[position]
            is_ready = storage.layout is found and array.dtype == found.array_dtype
            if is_ready and storage is target.untyped_storage():
                storage.array = array
            else:
                copies.assign(target, found, tensors.holding(array, found.size))
        return outputs

    def _replaced(self, located: Mapping[int, Any]) -> dict[int, int]:
        """A new value may overwrite the old one, unless another input reads that storage."""
        uses = Counter([id(storage) for _, storage, _ in located.values()])
        return {
            result: located[position][2]
            for result, position in enumerate(self.updated, self.results.count)
            if position in located and uses[id(located[position][1])] == 1
        }
