"""Runs one sweep on its targets and judges every result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .formats import Array
from .function import WORKGROUP, Function, Variable
from .inputs import random_codes
from .outcome import Outcome, judge
from .sweeps import Sweep


def check(sweep: Sweep, kernels: Mapping[str, Callable[..., Any]]) -> dict[str, Outcome]:
    """The outcome for each target's kernel. The oracle runs once for all of them."""
    function, inputs = sweep.function, sweep.inputs()
    results = {target: _launch(sweep, kernel, inputs) for target, kernel in kernels.items()}
    outcomes = {target: Outcome() for target in kernels}
    for position, step, expected in function.evaluate(inputs, sweep.options):
        label = sweep.labels[position] if sweep.labels else step.label
        if sweep.ulp and expected.exact is not None:
            expected = replace(expected, ulp=sweep.ulp)
        sources = _sources(function, step.results[0])
        used = [x for x, a in zip(inputs, function.arguments, strict=True) if a.name in sources]
        for target, result in results.items():
            outcome = judge(label, expected, result[position], target, used)
            if not outcome.checked:
                outcome.faults.append(f"{label}: no input has a promised result")
            outcomes[target].add(outcome)
    return outcomes


def _launch(sweep: Sweep, kernel: Callable[..., Any], inputs: list[Array]) -> list[Array]:
    if not sweep.scalar:
        results = kernel(*inputs)
        return list(results) if isinstance(results, tuple) else [results]
    count = len(inputs[0])
    outputs = [random_codes(x.type, count) for x in sweep.function.results]
    kernel(*inputs, *outputs, grid=(-(-count // WORKGROUP), 1, 1))
    return outputs


def _sources(function: Function, result: Variable) -> set[str]:
    """The names of all that `result` depends on."""
    names = {result.name}
    for step in reversed(function.steps):
        if any(x.name in names for x in step.results):
            names.update(x.name for x in step.operands)
    return names
