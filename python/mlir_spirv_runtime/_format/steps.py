"""The steps that a host takes to run a kernel, whichever format they were saved in."""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._errors import ArgumentValueError
from .elements import Element
from .expressions import Expression

RELATIONS: dict[str, Callable[[int, int], bool]] = {"==": operator.eq, "<=": operator.le}


class Set(NamedTuple):
    assignments: tuple[tuple[int, Expression], ...]


class Check(NamedTuple):
    left: Expression
    relation: str
    right: Expression
    message: str


class Allocate(NamedTuple):
    buffer: int
    element: Element
    shape: tuple[Expression, ...]


class Copy(NamedTuple):
    source: int
    target: int


class Overwrite(NamedTuple):
    """A copy into an argument, which keeps its memory."""

    source: int
    target: int


class Free(NamedTuple):
    buffer: int


class Move(NamedTuple):
    targets: tuple[int, ...]
    sources: tuple[int, ...]


class Dispatch(NamedTuple):
    entry_point: int
    buffers: tuple[int, ...]
    parameters: tuple[Expression, ...]
    # A count of workgroups, or their three sizes. Empty in a gpu.func, whose caller chooses those.
    grid: tuple[Expression, ...]
    place: str | None = None  # In the source.

    def error(self, problem: str) -> ArgumentValueError:
        return ArgumentValueError(f"{self.place}: {problem}" if self.place else problem)


class Read(NamedTuple):
    buffer: int
    element: Element
    variable: int


class If(NamedTuple):
    condition: Expression
    then: "Steps"
    otherwise: "Steps"


class Loop(NamedTuple):
    before: "Steps"
    condition: Expression
    body: "Steps"


Action: TypeAlias = (
    Set | Check | Allocate | Copy | Overwrite | Free | Move | Dispatch | Read | If | Loop
)


class Step(NamedTuple):
    action: Action
    path: str  # In the description, for an error that shows only when the step runs.


Steps: TypeAlias = tuple[Step, ...]
