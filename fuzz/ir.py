"""Statements that know both their MLIR and their meaning."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent

import numpy as np

from conformance.oracle import Options, Value

from .lanes import take

Shape = tuple[int, ...]


class UndefinedBehaviourError(Exception):
    """A program divides by zero, or writes what another trip of a parallel loop uses."""


@dataclass(frozen=True)
class Variable:
    """`shape` is None for a scalar, and holds the sizes at run time even where `type` has a `?`."""

    name: str
    element: str
    shape: Shape | None
    type: str
    may_be_poison: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())

    def __str__(self) -> str:
        return self.name


def names(variables: Sequence[Variable]) -> str:
    return ", ".join(x.name for x in variables)


def types(variables: Sequence[Variable]) -> str:
    return ", ".join(x.type for x in variables)


def declarations(variables: Sequence[Variable]) -> str:
    return ", ".join(f"{x}: {x.type}" for x in variables)


@dataclass(frozen=True)
class Frame:
    """The values in `lanes` instances of a region: threads, or the points of a linalg op.

    A value holds the elements of one lane, then those of the next; or one copy for all lanes.
    """

    lanes: int
    options: Options
    values: dict[Variable, Value] = field(default_factory=dict)

    def __getitem__(self, variable: Variable) -> Value:
        value, size = self.values[variable], self.lanes * variable.size
        return value if len(value.data) == size else take([value], np.arange(size) % variable.size)


@dataclass(frozen=True)
class Statement:
    """`text` and `helper`, a function beside the kernel, say `$body0` and `$yield0` for regions."""

    text: str
    operands: Sequence[Variable]
    results: Sequence[Variable]
    meaning: Callable[["Statement", Frame], Sequence[Value]]
    regions: Sequence["Region"] = ()
    helper: str = ""

    def spell(self, template: str) -> str:
        for number, region in enumerate(self.regions):
            template = template.replace(f"$body{number}", indent(region.mlir(), "  "))
            template = template.replace(f"$yield{number}", names(region.results))
        return template

    def uses(self) -> set[Variable]:
        return set(self.operands).union(*(region.uses() for region in self.regions))


@dataclass(frozen=True)
class Region:
    arguments: Sequence[Variable]
    statements: Sequence[Statement]
    results: Sequence[Variable]

    def mlir(self) -> str:
        return "\n".join(statement.spell(statement.text) for statement in self.statements)

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield statement
            for region in statement.regions:
                yield from region.walk()

    def uses(self) -> set[Variable]:
        return set(self.results).union(*(statement.uses() for statement in self.statements))

    def pruned(self) -> "Region":
        """Without the statements that no result needs."""
        live, kept = set(self.results), []
        for statement in reversed(self.statements):
            if live.intersection(statement.results):
                kept.append(replace(statement, regions=[x.pruned() for x in statement.regions]))
                live |= kept[-1].uses()
        return replace(self, statements=kept[::-1])

    def trace(self, outer: Frame, arguments: Sequence[Value], lanes: int | None = None) -> Frame:
        values = outer.values | dict(zip(self.arguments, arguments, strict=True))
        frame = Frame(outer.lanes if lanes is None else lanes, outer.options, values)
        for statement in self.statements:
            values.update(zip(statement.results, statement.meaning(statement, frame), strict=True))
        return frame

    def run(
        self, outer: Frame, arguments: Sequence[Value], lanes: int | None = None
    ) -> list[Value]:
        frame = self.trace(outer, arguments, lanes)
        return [frame[result] for result in self.results]
