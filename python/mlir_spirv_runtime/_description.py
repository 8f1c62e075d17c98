"""Parses and validates a launch description, as docs/calling-convention.md defines it."""

import base64
import json
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ._elements import ELEMENTS, INDEX_LIMIT, Element
from ._errors import ProgramError

FORMAT_VERSION = 1
MAX_DIRECT_PARAMETERS = 32
_MAX_EXPRESSION_DEPTH = 256
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda x, y: -(-x // y),
    "mod": operator.mod,
}
RELATIONS: dict[str, Callable[[int, int], bool]] = {"==": operator.eq, "<=": operator.le}

Expression: TypeAlias = int | tuple[Any, ...]
_T = TypeVar("_T")


class Value(NamedTuple):
    """An argument, a result or a temporary."""

    element: Element
    shape: tuple[Any, ...] | None  # Sizes or None for an argument, else expressions.
    written: bool = False

    def spell(self, container: str) -> str:
        if self.shape is None:
            return self.element.name
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        return f"{container}<{sizes}{self.element.name}>"


class Check(NamedTuple):
    left: Expression
    relation: str
    right: Expression
    message: str


class Dispatch(NamedTuple):
    entry_point: str
    workgroup_size: tuple[int, ...]
    workgroup_memory: int
    workgroups: Expression | None  # None in a gpu.func, whose caller chooses the grid.
    grid: tuple[int, ...] | None


class KernelDescription(NamedTuple):
    name: str
    kind: str
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    temporaries: tuple[Value, ...]
    constants: tuple[bytes, ...]
    checks: tuple[Check, ...]
    parameters: tuple[Expression, ...]
    dispatches: tuple[Dispatch, ...]

    @property
    def has_parameter_buffer(self) -> bool:
        return len(self.parameters) > MAX_DIRECT_PARAMETERS

    @property
    def direct_parameter_count(self) -> int:
        return 0 if self.has_parameter_buffer else len(self.parameters)

    @property
    def buffer_count(self) -> int:
        arrays = sum(argument.shape is not None for argument in self.arguments)
        own = len(self.results) + len(self.temporaries) + len(self.constants)
        return arrays + own + self.has_parameter_buffer

    def spell(self, value: Value) -> str:
        """Return the MLIR type of an argument or a result."""
        return value.spell("tensor" if self.kind == "tensor" else "memref")

    @property
    def signature(self) -> str:
        arguments = f"({', '.join(map(self.spell, self.arguments))})"
        results = ", ".join(map(self.spell, self.results))
        if len(self.results) > 1:
            results = f"({results})"
        return f"{arguments} -> {results}" if results else arguments


class Description(NamedTuple):
    api: str
    kernels: dict[str, KernelDescription]


def evaluate(expression: Expression, kernel: KernelDescription, facts: Sequence[Any]) -> int:
    """Evaluate an expression. `facts` has the shape of each array and the bits of each scalar."""
    if isinstance(expression, int):
        return expression
    name, first, last = expression[0], expression[1], expression[-1]
    if name in _OPERATORS:
        return _OPERATORS[name](evaluate(first, kernel, facts), evaluate(last, kernel, facts))
    fact = facts[first]
    if name == "dim":
        return int(fact[last])
    if name == "bits":
        return int(fact >> 32 * last & 0xFFFFFFFF)
    sign = 1 << (kernel.arguments[first].element.bits - 1)
    return int((fact ^ sign) - sign)


class _Node:
    """A JSON value that knows its place, so that an error can name it."""

    def __init__(self, value: Any, path: str) -> None:
        self.value = value
        self.path = path

    def error(self, problem: str) -> ProgramError:
        return ProgramError(f"invalid launch description: {self.path or 'the top level'} {problem}")

    def typed(self, kind: type[_T], name: str) -> _T:
        if type(self.value) is not kind:
            raise self.error(f"must be {name}")
        return self.value

    def __contains__(self, key: str) -> bool:
        return key in self.typed(dict, "an object")

    def __getitem__(self, key: str) -> "_Node":
        if key not in self:
            raise self.error(f'has no "{key}"')
        return _Node(self.value[key], f"{self.path}.{key}" if self.path else key)

    def items(self) -> list["_Node"]:
        values = self.typed(list, "a list")
        return [_Node(value, f"{self.path}[{index}]") for index, value in enumerate(values)]

    def list_field(self, key: str) -> list["_Node"]:
        return self[key].items() if key in self else []

    def text(self) -> str:
        return self.typed(str, "a string")

    def choice(self, choices: Collection[str]) -> str:
        if self.text() not in choices:
            raise self.error(f"is {self.value!r:.60}, not one of {', '.join(choices)}")
        return self.text()

    def integer(self, least: int, limit: int) -> int:
        value = self.typed(int, "an integer")
        if not least <= value < limit:
            raise self.error(f"must be at least {least} and less than {limit}")
        return value

    def triple(self, least: int) -> tuple[int, ...]:
        if len(self.items()) != 3:
            raise self.error("must have three items")
        return tuple(item.integer(least, INDEX_LIMIT) for item in self.items())


def _expression(node: _Node, arguments: Sequence[Value], depth: int = 0) -> Expression:
    if not isinstance(node.value, list):
        return node.integer(-(1 << 63), 1 << 64)
    if depth > _MAX_EXPRESSION_DEPTH:
        raise ProgramError("invalid launch description: an expression is nested too deeply")
    if not node.value:
        raise node.error("is empty")
    head, *operands = node.items()
    name = head.choice(["dim", "value", "bits", *_OPERATORS])
    if len(operands) != (1 if name == "value" else 2):
        raise node.error(f'has the wrong number of operands for "{name}"')
    if name in _OPERATORS:
        return (name, *(_expression(operand, arguments, depth + 1) for operand in operands))

    position = operands[0].integer(0, len(arguments))
    element, shape, _ = arguments[position]
    if (name == "dim") != (shape is not None) or (name == "value" and element.integers is None):
        raise node.error(f'cannot take "{name}" of argument {position}')
    if name == "value":
        return (name, position)
    limit = (element.bits + 31) // 32 if shape is None else len(shape)
    return (name, position, operands[1].integer(0, limit))


def _value(node: _Node, size: Callable[[_Node], Expression | None]) -> Value:
    return Value(
        ELEMENTS[node["type"].choice(ELEMENTS)],
        tuple(map(size, node["shape"].items())) if "shape" in node else None,
        "written" in node and node["written"].typed(bool, "true or false"),
    )


def _argument_size(node: _Node) -> int | None:
    return None if node.value is None else node.integer(0, 1 << 63)


def _constant(node: _Node) -> bytes:
    text = node.text()
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise node.error("is not base64") from None


def _kernel(node: _Node) -> KernelDescription:
    kind = node["kind"].choice(["tensor", "gpu"])
    arguments = tuple(_value(item, _argument_size) for item in node["arguments"].items())

    def expression(item: _Node) -> Expression:
        return _expression(item, arguments)

    def check(item: _Node) -> Check:
        left, right = expression(item["left"]), expression(item["right"])
        return Check(left, item["relation"].choice(RELATIONS), right, item["message"].text())

    def dispatch(item: _Node) -> Dispatch:
        return Dispatch(
            item["entry_point"].text(),
            item["workgroup_size"].triple(least=1),
            item["workgroup_memory"].integer(0, 1 << 63),
            expression(item["workgroups"]) if kind == "tensor" else None,
            item["grid"].triple(least=0) if "grid" in item else None,
        )

    kernel = KernelDescription(
        node["name"].text(),
        kind,
        arguments,
        tuple(_value(item, expression) for item in node.list_field("results")),
        tuple(_value(item, expression) for item in node.list_field("temporaries")),
        tuple(map(_constant, node.list_field("constants"))),
        tuple(map(check, node.list_field("checks"))),
        tuple(map(expression, node.list_field("parameters"))),
        tuple(map(dispatch, node["dispatches"].items())),
    )
    if kind == "gpu" and (kernel.results or len(kernel.dispatches) != 1):
        raise node.error("is a gpu.func, so it must have no results and one dispatch")
    if any(value.written and (kind != "gpu" or value.shape is None) for value in arguments):
        raise node.error('has a "written" argument that is not an array of a gpu.func')
    return kernel


def parse_description(text: bytes) -> Description:
    try:
        # Other tools may add strings of their own right after the description.
        document: Mapping[str, Any] = json.JSONDecoder().raw_decode(text.decode())[0]
    except (ValueError, RecursionError) as error:
        raise ProgramError(f"the launch description is not valid JSON: {error}") from None
    root = _Node(document, "")
    version = root["mlir_spirv_ext"].integer(1, 1 << 63)
    if version > FORMAT_VERSION:
        raise ProgramError(
            f"the program has format version {version}, and this runtime reads up to version "
            f"{FORMAT_VERSION}: upgrade mlir-spirv-ext"
        )
    description = Description(root["api"].choice(["vulkan", "opencl"]), {})
    for node in root["kernels"].items():
        kernel = _kernel(node)
        if description.kernels.setdefault(kernel.name, kernel) is not kernel:
            raise node.error(f"repeats the name {kernel.name!r}")
    return description
