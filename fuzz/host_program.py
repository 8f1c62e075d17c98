"""A random host function, whose meaning is what NumPy does to its arrays through views."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.oracle import Options

from .memrefs import State
from .program import Verdict
from .scope import Kind
from .spellings import nest


@dataclass(frozen=True)
class Step:
    """`text` says `$body0` for its first list of steps. No later step uses a name that it defines."""

    text: str
    meaning: Callable[["Step", State], object]
    bodies: Sequence[Sequence["Step"]] = ()
    helper: str = ""

    def mlir(self) -> str:
        text = self.text
        for number, body in enumerate(self.bodies):
            text = text.replace(f"$body{number}", "\n".join(step.mlir() for step in body))
        return text

    def helpers(self) -> str:
        return self.helper + "".join(step.helpers() for body in self.bodies for step in body)

    def run_body(self, number: int, state: State) -> None:
        run(self.bodies[number], state)


def run(steps: Sequence[Step], state: State) -> None:
    with np.errstate(all="ignore"):
        for step in steps:
            step.meaning(step, state)


def _with_one_less(steps: Sequence[Step]) -> Iterator[list[Step]]:
    for at, step in enumerate(steps):
        yield [*steps[:at], *steps[at + 1 :]]
        for number, body in enumerate(step.bodies):
            for shorter in _with_one_less(body):
                bodies = [*step.bodies[:number], shorter, *step.bodies[number + 1 :]]
                yield [*steps[:at], replace(step, bodies=bodies), *steps[at + 1 :]]


@dataclass(frozen=True)
class HostProgram:
    """`inputs` have their types and values by name. The function returns those in `returned`."""

    number: int
    inputs: Mapping[str, tuple[str, Any]]
    steps: Sequence[Step]
    returned: Sequence[str]
    dynamic: frozenset[int]
    passes: str
    options: Options = field(default_factory=Options)
    kind: Kind = "host"
    workgroups: int = 0

    @property
    def name(self) -> str:
        return f"p{self.number}"

    @property
    def pipeline(self) -> str:
        return self.passes and f"builtin.module({self.passes})"

    @cached_property
    def _body(self) -> str:
        return "\n".join(step.mlir() for step in self.steps)

    def _numbers(self, prefix: str) -> list[int]:
        return sorted({int(n) for n in re.findall(rf"%{prefix}(\d+)", self._body)})

    @cached_property
    def mlir(self) -> str:
        arguments = [f"{name}: {type}" for name, (type, _) in self.inputs.items()]
        lines = [f"%c{n} = arith.constant {n} : index" for n in self._numbers("c")]
        for n in self._numbers("size"):
            if n in self.dynamic:
                arguments.append(f"%size{n}: index")
            else:
                lines.append(f"%size{n} = arith.constant {n} : index")
        types = ", ".join(self.inputs[name][0] for name in self.returned)
        lines += [self._body, f"return {', '.join(self.returned)}{types and ' : '}{types}"]
        head = f"func.func @{self.name}({', '.join(arguments)}) -> ({types})"
        helpers = "".join(step.helpers() for step in self.steps)
        function = nest(head, "\n".join(lines))
        return nest("module attributes {gpu.container_module}", helpers + function, "\n")

    def start(self) -> State:
        return {name: value.copy() for name, (_, value) in self.inputs.items()}

    @cached_property
    def frame(self) -> State:
        """The state after the last step."""
        run(self.steps, state := self.start())
        return state

    def arguments(self) -> list[Any]:
        return [*self.start().values(), *(n for n in self._numbers("size") if n in self.dynamic)]

    def judge(self, arrays: Sequence[Array], _target: str) -> Verdict:
        """`arrays` are the results, and then the arguments after the call."""
        pairs = list(zip([*self.returned, *self.inputs], arrays, strict=False))
        mismatches = [
            f"{name} is {got.tolist()}, not {self.frame[name].tolist()}"
            for name, got in pairs
            if not np.array_equal(got, self.frame[name])
        ]
        elements = sum(got.size for _, got in pairs)
        return Verdict(elements, elements, "\n".join(mismatches))

    def simpler(self) -> Iterator["HostProgram"]:
        if self.returned:
            yield replace(self, returned=())
        for steps in _with_one_less(self.steps):
            yield replace(self, steps=steps)
