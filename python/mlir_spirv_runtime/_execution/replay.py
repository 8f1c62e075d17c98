"""Adapts a launch to new values of scalars that reach only checks and parameters.

A scale, or a position in a cache, changes at each call and leaves the sizes and the order of the
commands as they were. Then only the arithmetic of the trace has to be done again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from .._drivers import commands
from .._format import steps
from .._format.description import MAX_DIRECT_PARAMETERS, KernelDescription
from .._format.expressions import Expression, leaves
from .arithmetic import Arithmetic

# The steps that a trace took, each with the position of the next command at that time.
Tape: TypeAlias = list[tuple[steps.Set | steps.Check | steps.Dispatch, int]]


def replayable_scalars(kernel: KernelDescription) -> set[int]:
    """Return the positions of the scalar arguments that decide no size, grid or branch."""
    scalars = {position for position, value in enumerate(kernel.arguments) if value.shape is None}
    if not scalars:
        return scalars
    decisive: list[Expression] = [size for value in kernel.results for size in value.shape or ()]
    definitions: defaultdict[int, list[Expression]] = defaultdict(list)
    for action in _actions(kernel.steps):
        if isinstance(action, steps.Set):
            for variable, value in action.assignments:
                definitions[variable].append(value)
        elif isinstance(action, steps.Allocate):
            decisive += action.shape
        elif isinstance(action, steps.If | steps.Loop):
            decisive.append(action.condition)
        elif isinstance(action, steps.Dispatch):
            decisive.append(action.workgroups or 0)
            if len(action.parameters) > MAX_DIRECT_PARAMETERS:
                decisive += action.parameters
    while decisive:
        for name, number in leaves(decisive.pop()):
            if name == "var":
                decisive += definitions.pop(number, ())
            else:
                scalars.discard(number)
    return scalars


def replay(launch: commands.Launch, tape: Tape, facts: Sequence[Any]) -> commands.Launch:
    arithmetic = Arithmetic(facts)
    adapted: list[Any] = list(launch.commands)
    for step, position in tape:
        if isinstance(step, steps.Set):
            arithmetic.assign(step)
        elif isinstance(step, steps.Check):
            arithmetic.check(step)
        elif (words := arithmetic.words(step)) != adapted[position].words:
            adapted[position] = adapted[position]._replace(words=words)
    return commands.Launch(adapted, launch.regions, launch.notes)


def _actions(block: steps.Steps) -> Iterator[steps.Action]:
    for action, _ in block:
        yield action
        if isinstance(action, steps.If):
            yield from _actions(action.then + action.otherwise)
        elif isinstance(action, steps.Loop):
            yield from _actions(action.before + action.body)
