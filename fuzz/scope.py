"""A region under construction, and the choices that one program shares among its regions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Literal

import numpy as np

from conformance.formats import Array
from conformance.inputs import nearest
from conformance.oracle import Value

from .data import elements, literal
from .ir import Frame, Region, Shape, Statement, Variable

Kind = Literal["tensor", "gpu", "host"]
BLOCK, THREADS = 12, 96


@dataclass(frozen=True)
class Plan:
    """In a tensor function each size in `dynamic` is a `?`, and an argument `%size5` holds it."""

    name: str
    kind: Kind
    random: Random
    floats: Sequence[str]
    integers: Sequence[str]
    dynamic: frozenset[int]
    passes: str = ""
    has_subgroups: bool = False
    inputs: dict[Variable, Array] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)


@dataclass
class Scope:
    """Only the outermost scope, of depth 0, can add inputs."""

    plan: Plan
    visible: list[Variable] = field(default_factory=list)
    depth: int = 0
    statements: list[Statement] = field(default_factory=list)

    @property
    def random(self) -> Random:
        return self.plan.random

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def any_element(self) -> str:
        return self.random.choice(self.plan.floats if self.chance(0.65) else self.plan.integers)

    def type_of(self, element: str, shape: Shape | None, dynamic: Sequence[bool] = ()) -> str:
        if shape is None:
            return element
        dynamic = dynamic or [size in self.plan.dynamic for size in shape]
        sizes = "".join("?x" if hide else f"{n}x" for n, hide in zip(shape, dynamic, strict=True))
        return f"{'vector' if self.plan.kind == 'gpu' else 'tensor'}<{sizes}{element}>"

    def size(self, size: int) -> str:
        return f"%size{size}" if size in self.plan.dynamic else str(size)

    def dynamic_sizes(self, shape: Shape) -> str:
        return ", ".join(self.size(size) for size in shape if size in self.plan.dynamic)

    def variable(self, element: str, shape: Shape | None, poison: bool = False) -> Variable:
        name = f"%v{next(self.plan.numbers)}"
        return Variable(name, element, shape, self.type_of(element, shape), poison)

    def add(
        self,
        text: str,
        operands: Sequence[Variable],
        results: Sequence[Variable],
        meaning: Callable[[Statement, Frame], Sequence[Value]],
        regions: Sequence[Region] = (),
        helper: str = "",
    ) -> Variable:
        self.statements.append(Statement(text, operands, results, meaning, regions, helper))
        self.visible += results
        return results[0]

    def nested(self, visible: Sequence[Variable]) -> "Scope":
        return Scope(self.plan, list(visible), self.depth + 1)

    def input(self, element: str, shape: Shape | None) -> Variable:
        variable = self.variable(element, shape)
        is_per_thread = self.plan.kind == "gpu" and (shape is not None or self.chance(0.85))
        size = variable.size * (THREADS if is_per_thread else 1)
        self.plan.inputs[variable] = elements(self.random, element, size)
        self.visible.insert(0, variable)
        return variable

    def constant(self, element: str, shape: Shape | None, number: int | None = None) -> Variable:
        result = self.variable(element, shape)
        is_splat = number is not None or not shape or not 0 < result.size <= 64 or self.chance(0.5)
        if number is None:
            array = elements(self.random, element, 1 if is_splat else result.size)
        else:
            array = nearest(element, np.array([number]))
        text = literal(element, array.reshape(() if is_splat else shape or ()))
        scalar = f"arith.constant {text}" + (f" : {element}" * (element != "i1"))
        if shape is None:
            text = f"{result} = {scalar}"
        elif "?" not in result.type:
            text = f"{result} = arith.constant dense<{text}> : {result.type}"
        elif is_splat:
            text = f"{result}.s = {scalar}"
            text += f"\n{result} = tensor.splat {result}.s[{self.dynamic_sizes(shape)}]"
            text += f" : {result.type}"
        else:
            static = self.type_of(element, shape, [False] * len(shape))
            text = f"{result}.s = arith.constant dense<{text}> : {static}\n"
            text += f"{result} = tensor.cast {result}.s : {static} to {result.type}"
        value = Value.from_array(element, np.resize(array, result.size))
        self.statements.append(Statement(text, [], [result], lambda *_: [value]))
        return result

    def recent(self, accepts: Callable[[Variable], bool] = lambda _: True) -> Variable | None:
        """Prefers late variables, so that ops form chains."""
        found = [x for x in self.visible if accepts(x)]
        return found[-1 - int(self.random.expovariate(1.5)) % len(found)] if found else None

    def recent_of_shape(self, shape: Shape | None) -> Variable | None:
        return self.recent(lambda x: x.shape == shape)

    def operand(self, element: str, shape: Shape | None, sound: bool = False) -> Variable:
        """An old or a new variable; if `sound`, one that is never poison."""
        found = [
            x
            for x in self.visible
            if (x.element, x.shape) == (element, shape) and not (sound and x.may_be_poison)
        ]
        if found and self.chance(0.8 if self.depth else 0.25 * min(len(found), 3)):
            return self.random.choice(found)
        if self.depth == 0 and self.chance(0.75):
            return self.input(element, shape)
        return self.constant(element, shape)
