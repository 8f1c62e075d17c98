"""A whole random program: its MLIR, its arguments, and the verdict on its results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from conformance.formats import Array
from conformance.oracle import Options, Value

from .buffers import Buffer
from .ir import Frame, Region, Variable, declarations, names, types
from .scope import BLOCK, THREADS, Kind

_TWO_ROUNDS = f"""%id = gpu.global_id x
%zero = arith.constant 0 : index
%half = arith.constant {THREADS // 2} : index
%all = arith.constant {THREADS} : index
scf.for %base = %zero to %all step %half {{
  %thread = arith.addi %base, %id : index"""


class Verdict(NamedTuple):
    elements: int
    compared: int
    mismatch: str


@dataclass(frozen=True)
class Program:
    """`inputs` are flat. In a `gpu.func`, a single element is a scalar argument."""

    number: int
    kind: Kind
    options: Options
    inputs: Mapping[Variable, Array]
    body: Region
    passes: str = ""

    @property
    def name(self) -> str:
        return f"p{self.number}"

    @property
    def pipeline(self) -> str:
        return self.passes and f"gpu.module({self.passes})"

    def pruned(self) -> "Program":
        """Without the statements and inputs that no result needs."""
        body = self.body.pruned()
        used = body.uses()
        return replace(self, inputs={x: a for x, a in self.inputs.items() if x in used}, body=body)

    @property
    def workgroups(self) -> int:
        """Some kernels get half the threads, and loop twice over their loads and stores."""
        return THREADS // BLOCK // Random(self.name).choice([1, 1, 2])

    @cached_property
    def frame(self) -> Frame:
        """The value of every variable outside regions."""
        values = {x: Value.from_array(x.element, array) for x, array in self.inputs.items()}
        with np.errstate(all="ignore"):
            return self.body.trace(
                Frame(THREADS if self.kind == "gpu" else 1, self.options, values), []
            )

    @cached_property
    def _sizes(self) -> list[int]:
        return sorted({int(n) for n in re.findall(r"%size(\d+)", self.body.mlir())})

    @cached_property
    def _loaded(self) -> dict[Variable, Buffer]:
        arrays = [x for x, array in self.inputs.items() if len(array) > 1]
        return {x: Buffer.choose(self.name, f"{x}.in", x) for x in arrays}

    @cached_property
    def _stored(self) -> list[Buffer]:
        return [Buffer.choose(self.name, f"{x}.out", x) for x in self.body.results]

    @cached_property
    def mlir(self) -> str:
        lines = [x.spell(x.helper) for x in self.body.walk() if x.helper]
        if self.kind == "tensor":
            results = self.body.results
            arguments = [declarations([x]) for x in self.inputs]
            arguments += [f"%size{n}: index" for n in self._sizes]
            lines.append(f"func.func @{self.name}({', '.join(arguments)}) -> ({types(results)}) {{")
            body = [self.body.mlir(), f"return {names(results)} : {types(results)}"]
            return "\n".join([*lines, indent("\n".join(body), "  "), "}\n"])
        buffers = [*self._loaded.values(), *self._stored]
        arguments = [f"{buffer.name}: {buffer.type}" for buffer in buffers]
        arguments += [f"{x.name}.twin: {x.type}" for x in self._stored if x.has_twin]
        arguments += [declarations([x]) for x in self.inputs if x not in self._loaded]
        lines.append(f"gpu.func @{self.name}({', '.join(arguments)}) kernel")
        lines.append(f"    attributes {{known_block_size = array<i32: {BLOCK}, 1, 1>}} {{")
        body = [buffer.load() for buffer in self._loaded.values()]
        body += [self.body.mlir(), *(buffer.store() for buffer in self._stored)]
        if self.workgroups * BLOCK == THREADS:
            body = ["%thread = gpu.global_id x", *body, "gpu.return"]
        else:
            body = [_TWO_ROUNDS, indent("\n".join(body), "  "), "}", "gpu.return"]
        text = "\n".join([*lines, indent("\n".join(body), "  "), "}"])
        return f"gpu.module @{self.name}_module {{\n{indent(text, '  ')}\n}}\n"

    def arguments(self) -> list[Any]:
        if self.kind == "tensor":
            inputs = self.inputs.items()
            return [
                *(a[0] if x.shape is None else a.reshape(x.shape) for x, a in inputs),
                *self._sizes,
            ]
        outputs = [buffer.filled() for buffer in self._stored]
        return [
            *(buffer.filled(self.inputs[x]) for x, buffer in self._loaded.items()),
            *outputs,
            *(array for array, x in zip(outputs, self._stored, strict=True) if x.has_twin),
            *(array[0] for x, array in self.inputs.items() if x not in self._loaded),
        ]

    def judge(self, arrays: Sequence[Array], target: str) -> Verdict:
        """`arrays` are the results of a tensor function, or the arguments after a `gpu.func`."""
        mismatches, elements, compared = [], 0, 0
        for number, x in enumerate(self.body.results):
            if self.kind == "gpu":
                buffer = self._stored[number]
                got, between = buffer.split(arrays[len(self._loaded) + number])
                if between.tobytes() != buffer.split(buffer.filled())[1].tobytes():
                    mismatches.append(f"the store of {x} changed its neighbours")
            elif arrays[number].shape == (x.shape or ()):
                got = arrays[number].ravel()
            else:
                return Verdict(0, 0, f"{x} has the shape {arrays[number].shape}, not {x.shape}")
            want = self.frame[x]
            elements += got.size
            compared += int(want.promised(target).sum())
            if len(wrong := np.flatnonzero(want.wrong(got, target))):
                mismatches.append(self._describe(x, got, wrong))
        return Verdict(elements, compared, "; ".join(mismatches))

    def _describe(self, x: Variable, got: Array, wrong: Array) -> str:
        at, want = wrong[0], self.frame[x].data
        text = f"{len(wrong)} of {len(want)} elements of {x} are wrong: "
        text += f"element {at} is {Value.from_array(x.element, got).data[at]}, not {want[at]}"
        for y, array in self.inputs.items():
            if len(array) in (1, len(want)):
                text += f", {y} = {Value.from_array(y.element, array).data[at % len(array)]}"
        return text
