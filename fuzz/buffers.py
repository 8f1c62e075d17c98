"""How the threads of a `gpu.func` find their scalar or vector in a memref."""

import re
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from conformance.formats import Array
from conformance.inputs import random_codes

from .ir import Variable
from .scope import THREADS


@dataclass(frozen=True)
class Buffer:
    """A matrix with a row for each thread, which uses the columns from `offset` on."""

    name: str
    variable: Variable
    offset: int
    columns: int
    style: str
    has_twin: bool  # Whether an output is passed a second time, as `.twin`.

    @staticmethod
    def choose(program: str, name: str, variable: Variable) -> "Buffer":
        """The names alone decide, so shrinking a program leaves its buffers as they were."""
        random = Random(program + name)
        offset, gap = (random.choice([0, 0, 0, 1, 2, 3, 4, 8]) for _ in range(2))
        style = random.choice(["flat", "static", "dynamic", "subview"])
        return Buffer(
            name, variable, offset, offset + variable.size + gap, style, random.random() < 0.15
        )

    @property
    def type(self) -> str:
        sizes = {"flat": "?", "static": f"{THREADS}x{self.columns}"}.get(self.style, "?x?")
        return f"memref<{sizes}x{self.variable.element}>"

    def filled(self, array: Array | None = None) -> Array:
        """The argument to pass, with noise wherever `array` does not go."""
        whole = random_codes(self.variable.element, THREADS * self.columns).reshape(THREADS, -1)
        if array is not None:
            whole[:, self._used()] = array.reshape(THREADS, -1)
        return whole.ravel() if self.style == "flat" else whole

    def split(self, whole: Array) -> tuple[Array, Array]:
        """The elements of the variable, and those between them."""
        rows = whole.reshape(THREADS, -1)
        return rows[:, self._used()].ravel(), np.delete(rows, self._used(), axis=1)

    def _used(self) -> slice:
        return slice(self.offset, self.offset + self.variable.size)

    def _address(self) -> tuple[str, str, str]:
        """The ops that find the first element, the element, and the type of its memref."""
        name, x = self.name, self.variable
        if self.style == "flat":
            at = f"affine.apply affine_map<(i) -> (i * {self.columns} + {self.offset})>(%thread)"
            return f"{name}.at = {at}", f"{name}[{name}.at]", self.type
        if self.style != "subview":
            at = f"{name}.at = arith.constant {self.offset} : index"
            return at, f"{name}[%thread, {name}.at]", self.type
        view = f"memref<{x.size}x{x.element}, strided<[1], offset: ?>>"
        ops = f"{name}.at = arith.constant 0 : index\n{name}.row = memref.subview {name}"
        ops += f"[%thread, {self.offset}] [1, {x.size}] [1, 1] : {self.type} to {view}"
        return ops, f"{name}.row[{name}.at]", view

    def load(self) -> str:
        ops, element, type = self._address()
        x, flat = self.variable, f"vector<{self.variable.size}x{self.variable.element}>"
        if x.shape is None:
            return f"{ops}\n{x} = memref.load {element} : {type}"
        ops += f"\n{self.name}.flat = vector.load {element} : {type}, {flat}"
        return f"{ops}\n{x} = vector.shape_cast {self.name}.flat : {flat} to {x.type}"

    def store(self) -> str:
        if not self.has_twin:
            return self._store()

        def copy(name: str, source: str) -> "Buffer":
            variable = replace(self.variable, name=f"{self.name}.{name}")
            return replace(self, name=source, variable=variable)

        # The value survives only if the twin's second load sees the store between the two.
        twin = f"{self.name}.twin"
        before, after = copy("before", twin), copy("after", twin)
        steps = [before.load(), self._store(), after.load()]
        steps += [copy(name, self.name)._store() for name in ("before", "after")]
        # Each step has names of its own.
        return "\n".join(
            re.sub(r"\.(at|row|flat)\b", rf".\g<1>{number}", step)
            for number, step in enumerate(steps)
        )

    def _store(self) -> str:
        ops, element, type = self._address()
        x, flat = self.variable, f"vector<{self.variable.size}x{self.variable.element}>"
        if x.shape is None:
            return f"{ops}\nmemref.store {x}, {element} : {type}"
        ops += f"\n{self.name}.flat = vector.shape_cast {x} : {x.type} to {flat}"
        return f"{ops}\nvector.store {self.name}.flat, {element} : {type}, {flat}"
