"""An elementwise function that both prints as MLIR and evaluates through the oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .float_ops import CLASSIFIERS, FLOAT_PREDICATES
from .formats import ROUNDINGS, Array, Rounding
from .integer_ops import INTEGER_PREDICATES
from .oracle import Op, Options, Value, evaluate

WORKGROUP = 64
_TENSOR = "tensor<?x{}>"
_MEMREF = "memref<?x{}>"


@dataclass(frozen=True)
class Variable:
    """An SSA value. Its operators add float ops to its function."""

    function: "Function"
    name: str
    type: str

    def _apply(self, name: str, other: "Variable | float", predicate: str = "") -> "Variable":
        if not isinstance(other, Variable):
            other = self.function.constant(other, self.type)
        return self.function.apply(name, self, other, predicate=predicate)

    def __add__(self, other: "Variable | float") -> "Variable":
        return self._apply("arith.addf", other)

    def __sub__(self, other: "Variable | float") -> "Variable":
        return self._apply("arith.subf", other)

    def __mul__(self, other: "Variable | float") -> "Variable":
        return self._apply("arith.mulf", other)

    def __truediv__(self, other: "Variable | float") -> "Variable":
        return self._apply("arith.divf", other)

    def __neg__(self) -> "Variable":
        return self.function.apply("arith.negf", self)

    def __lt__(self, other: "Variable | float") -> "Variable":
        return self._apply("arith.cmpf", other, "olt")

    def __ne__(self, other: "Variable | float") -> "Variable":  # type: ignore[override]
        return self._apply("arith.cmpf", other, "une")


@dataclass(frozen=True)
class Step:
    op: Op
    operands: tuple[Variable, ...]
    results: tuple[Variable, ...]
    fastmath: str

    @property
    def label(self) -> str:
        """The op, as a report names it."""
        op = self.op
        words = [op.name, op.predicate, op.rounding, "saturate" * op.saturate, self.fastmath]
        types = ", ".join(operand.type for operand in self.operands)
        return f"{' '.join(filter(None, words))} ({types}) -> {op.type}"

    def mlir(self, spelling: str) -> str:
        """In generic form, which is the same for every op. `spelling` wraps each element type."""
        attributes = []
        if self.op.predicate:
            table = FLOAT_PREDICATES if self.op.name == "arith.cmpf" else INTEGER_PREDICATES
            attributes.append(f"predicate = {list(table).index(self.op.predicate)}")
        if self.op.rounding:
            attributes.append(f"roundingmode = {ROUNDINGS.index(self.op.rounding)} : i32")
        if self.op.saturate:
            attributes.append("spirv_ext.saturate")
        if self.fastmath:
            attributes.append(f"fastmath = #arith.fastmath<{self.fastmath}>")
        return (
            f'{_names(self.results)} = "{self.op.name}"({_names(self.operands)}) '
            f"{{{', '.join(attributes)}}} : "
            f"({_types(self.operands, spelling)}) -> ({_types(self.results, spelling)})"
        )


@dataclass(eq=False)
class Function:
    """A function on one-dimensional tensors. It returns `outputs`, or else every result of every op."""

    arguments: list[Variable] = field(default_factory=list)
    constants: list[tuple[Variable, float]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    name: str = "f"

    def argument(self, type: str) -> Variable:
        self.arguments.append(Variable(self, f"%a{len(self.arguments)}", type))
        return self.arguments[-1]

    def constant(self, value: float, type: str) -> Variable:
        variable = Variable(self, f"%c{len(self.constants)}", type)
        self.constants.append((variable, value))
        return variable

    def apply(
        self,
        name: str,
        *operands: Variable,
        to: str = "",
        predicate: str = "",
        rounding: Rounding | None = None,
        saturate: bool = False,
        fastmath: str = "",
    ) -> Variable:
        """Add an op and give its first result. Only a cast needs `to`."""
        if predicate or name in CLASSIFIERS:
            to = "i1"
        types = [to or operands[name == "arith.select"].type]
        if name.endswith(("_extended", "sincos")):
            types.append("i1" if name == "arith.addui_extended" else types[0])
        results = tuple(
            Variable(self, f"%v{len(self.steps)}_{i}", type) for i, type in enumerate(types)
        )
        op = Op(name, types[0], predicate, rounding, saturate)
        self.steps.append(Step(op, operands, results, fastmath))
        return results[0]

    @property
    def results(self) -> list[Variable]:
        return self.outputs or [result for step in self.steps for result in step.results]

    def sources(self, results: Sequence[Variable]) -> set[str]:
        """The names of `results`, and of all that they depend on."""
        names = {result.name for result in results}
        for step in reversed(self.steps):
            if any(x.name in names for x in step.results):
                names.update(x.name for x in step.operands)
        return names

    def split(self, max_arrays: int) -> list["Function"]:
        """Functions of the same arguments, each with the next results that fit `max_arrays`."""
        results, room = self.results, max_arrays - len(self.arguments)
        parts = []
        for number, start in enumerate(range(0, len(results), room)):
            outputs = results[start : start + room]
            needed = self.sources(outputs)
            steps = [step for step in self.steps if any(x.name in needed for x in step.results)]
            name = f"{self.name}{number or ''}"
            parts.append(replace(self, steps=steps, outputs=outputs, name=name))
        return parts

    def mlir(self) -> str:
        """Ops on whole tensors; a `linalg.generic` if there are constants, which need a shape."""
        if self.constants:
            return self.mlir_around(self._scalar_ops())
        body = [step.mlir(_TENSOR) for step in self.steps]
        return self._mlir(_names(self.arguments, _TENSOR), body, _names(self.results))

    def mlir_around(self, scalar_ops: Sequence[str]) -> str:
        """The function that applies `scalar_ops`, which define its results, to each element."""
        inputs = [Variable(self, f"%in{i}", x.type) for i, x in enumerate(self.arguments)]
        empty = [Variable(self, f"%empty{i}", x.type) for i, x in enumerate(self.results)]
        unused = [Variable(self, f"%unused{i}", x.type) for i, x in enumerate(self.results)]
        outputs = [Variable(self, f"%out{i}", x.type) for i, x in enumerate(self.results)]
        maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + len(outputs)))
        body = [
            "%axis = arith.constant 0 : index",
            f"%size = tensor.dim %in0, %axis : {_types(inputs[:1], _TENSOR)}",
            *(f"{x.name} = tensor.empty(%size) : {_types([x], _TENSOR)}" for x in empty),
            f"{_names(outputs)} = linalg.generic",
            f'    {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}',
            f"    ins({_names(inputs)} : {_types(inputs, _TENSOR)})",
            f"    outs({_names(empty)} : {_types(empty, _TENSOR)}) {{",
            f"^bb0({_names(self.arguments + unused, '{}')}):",
            *(f"  {line}" for line in scalar_ops),
            f"  linalg.yield {_names(self.results)} : {_types(self.results, '{}')}",
            f"}} -> ({_types(outputs, _TENSOR)})",
        ]
        return self._mlir(_names(inputs, _TENSOR), body, _names(outputs))

    def gpu_mlir(self) -> str:
        """A `gpu.func` on scalars, which takes a memref for each argument and each result."""
        inputs = [Variable(self, f"%in{i}", x.type) for i, x in enumerate(self.arguments)]
        outputs = [Variable(self, f"%out{i}", x.type) for i, x in enumerate(self.results)]
        body = [
            f"{x.name} = memref.load {memory.name}[%i] : {_types([x], _MEMREF)}"
            for x, memory in zip(self.arguments, inputs, strict=True)
        ]
        body += self._scalar_ops()
        body += [
            f"memref.store {x.name}, {memory.name}[%i] : {_types([x], _MEMREF)}"
            for x, memory in zip(self.results, outputs, strict=True)
        ]
        lines = [
            f"gpu.func @{self.name}({_names(inputs + outputs, _MEMREF)}) kernel",
            f"    attributes {{known_block_size = array<i32: {WORKGROUP}, 1, 1>}} {{",
            "  %i = gpu.global_id x",
            "  %axis = arith.constant 0 : index",
            f"  %size = memref.dim %in0, %axis : {_types(inputs[:1], _MEMREF)}",
            "  %inside = arith.cmpi ult, %i, %size : index",
            "  scf.if %inside {",
            *(f"    {line}" for line in body),
            "  }",
            "  gpu.return",
            "}",
        ]
        return "\n  ".join([f"gpu.module @{self.name}_module {{", *lines]) + "\n}\n"

    def _scalar_ops(self) -> list[str]:
        constants = [f"{c.name} = arith.constant {x:.17e} : {c.type}" for c, x in self.constants]
        return constants + [step.mlir("{}") for step in self.steps]

    def _mlir(self, arguments: str, body: Sequence[str], returned: str) -> str:
        types = _types(self.results, _TENSOR)
        lines = [
            f"func.func @{self.name}({arguments}) -> ({types}) {{",
            *body,
            f"return {returned} : {types}",
        ]
        return "\n  ".join(lines) + "\n}\n"

    def evaluate(
        self, arrays: Sequence[Array], options: Options | None = None
    ) -> Iterator[tuple[int, Step, Value]]:
        """Each result in the order computed: its position, the op that gives it, its value."""
        values = {
            argument.name: Value.from_array(argument.type, array)
            for argument, array in zip(self.arguments, arrays, strict=True)
        }
        for constant, number in self.constants:
            array = Value(constant.type, np.full(len(arrays[0]), number, float)).to_array()
            values[constant.name] = Value.from_array(constant.type, array)
        positions = {result.name: i for i, result in enumerate(self.results)}
        for step in self.steps:
            results = evaluate(step.op, [values[x.name] for x in step.operands], options)
            for variable, value in zip(step.results, results, strict=True):
                values[variable.name] = value
                if variable.name in positions:
                    yield positions[variable.name], step, value


def _names(variables: Sequence[Variable], spelling: str = "") -> str:
    """The names, each with its type if `spelling` is given."""
    return ", ".join(x.name + (spelling and ": " + spelling.format(x.type)) for x in variables)


def _types(variables: Sequence[Variable], spelling: str) -> str:
    return ", ".join(spelling.format(x.type) for x in variables)
