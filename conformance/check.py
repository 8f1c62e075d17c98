"""Runs one sweep on its targets and judges every result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .formats import Array
from .function import WORKGROUP
from .inputs import random_codes
from .outcome import Outcome, judge
from .sweeps import Sweep

Kernels = Mapping[str, Callable[..., Any]]


def check(sweep: Sweep, kernels: Mapping[str, Kernels]) -> dict[str, Outcome]:
    """The outcome for each target's kernels. The oracle runs once for all of them."""
    if not kernels:
        return {}
    function, inputs = sweep.function, sweep.inputs()
    results = {target: _launch(sweep, loaded, inputs) for target, loaded in kernels.items()}
    outcomes = {target: Outcome() for target in kernels}
    for position, step, expected in function.evaluate(inputs, sweep.options):
        label = sweep.labels[position] if sweep.labels else step.label
        if sweep.ulp and expected.exact is not None:
            expected = replace(expected, ulp=sweep.ulp)
        sources = function.sources(step.results[:1])
        used = [x for x, a in zip(inputs, function.arguments, strict=True) if a.name in sources]
        for target, result in results.items():
            outcome = judge(label, expected, result[position], target, used)
            if not outcome.checked:
                outcome.faults.append(f"{label}: no input has a promised result")
            outcomes[target].add(outcome)
    return outcomes


def _launch(sweep: Sweep, kernels: Kernels, inputs: Sequence[Array]) -> list[Array]:
    count, results = len(inputs[0]), []
    for part in sweep.parts():
        kernel = kernels[part.name]
        if sweep.scalar:
            outputs = [random_codes(x.type, count) for x in part.results]
            kernel(*inputs, *outputs, grid=(-(-count // WORKGROUP), 1, 1))
        else:
            outputs = kernel(*inputs) if len(part.results) > 1 else [kernel(*inputs)]
        results += outputs
    return results
