"""Parses and validates a launch description, as docs/calling-convention.md defines it."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import ProgramError
from .elements import Value
from .expressions import Expression, parse_expression
from .json_node import Node
from .prints import Print, parse_print
from .step_parser import StepParser, parse_check
from .steps import Allocate, Dispatch, Step, Steps

FORMAT_VERSION = 3
MAX_DIRECT_PARAMETERS = 32


class EntryPoint(NamedTuple):
    name: str
    workgroup_size: tuple[int, ...]
    workgroup_memory: int
    bindings: int  # With the buffer of parameters, if there is one.
    direct_parameters: int
    least_subgroup_size: int = 1
    subgroup_size: int | None = None  # If no other will do.
    matrix_products: tuple[tuple[int | str, ...], ...] = ()  # M, N, K, and the types of A, B and C.
    # The runtime's own variants. The direct parameters may have moved to one more buffer, and
    # some bindings may hold the address of their array.
    has_moved_parameters: bool = False
    addressed_bindings: tuple[int, ...] = ()


class KernelDescription(NamedTuple):
    """A kernel of any format version.

    Buffers are numbered: array arguments, results, constants, weights, the flag if there are
    assertions or prints, and temporaries.
    """

    name: str
    kind: str
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    constants: tuple[bytes, ...]
    entry_points: tuple[EntryPoint, ...]
    steps: Steps
    weights: tuple[tuple[str, Value], ...] = ()
    assertions: tuple[str, ...] = ()
    prints: tuple[Print, ...] = ()
    updates: tuple[tuple[int, int], ...] = ()  # A result, and the argument that it may overwrite.
    has_reads: bool = False
    known_grid: tuple[int, ...] | None = None

    @property
    def has_flag(self) -> bool:
        return bool(self.assertions or self.prints)

    @property
    def max_bindings(self) -> int:
        return max((entry_point.bindings for entry_point in self.entry_points), default=0)

    def spell(self, value: Value) -> str:
        """Return the MLIR type of an argument or a result."""
        has_buffers = self.kind == "gpu" or any(each.written for each in self.arguments)
        return value.spell("memref" if has_buffers else "tensor")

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
    weights: dict[str, Value]  # Of all kernels.
    needs: tuple[str, ...]  # What the code counts on in a device, and SPIR-V cannot state.


def count_arrays(values: Sequence[Value]) -> int:
    return sum(value.shape is not None for value in values)


def _value(node: Node, size: Callable[[Node], Expression | None]) -> Value:
    return Value(
        node["type"].element(),
        tuple(map(size, node["shape"].items())) if "shape" in node else None,
        "written" in node and node["written"].typed(bool, "true or false"),
    )


def _size(node: Node) -> int:
    return node.integer(0, 1 << 63)


def _argument_size(node: Node) -> int | None:
    return None if node.value is None else _size(node)


def _constant(node: Node) -> bytes:
    text = node.text()
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise node.error("is not base64") from None


def _weight(node: Node) -> tuple[str, Value]:
    element = node["type"].element()
    return node["name"].text(), Value(element, tuple(map(_size, node["shape"].items())))


def _matrix_product(node: Node) -> tuple[int | str, ...]:
    fields = list(node.items())
    return *map(_size, fields[:3]), *(field.text() for field in fields[3:])


def _entry_point(node: Node, name: Node, buffers: int, parameters: int) -> EntryPoint:
    is_direct = parameters <= MAX_DIRECT_PARAMETERS
    return EntryPoint(
        name.text(),
        node["workgroup_size"].triple(least=1),
        _size(node["workgroup_memory"]),
        buffers if is_direct else buffers + 1,
        parameters if is_direct else 0,
        _size(node["least_subgroup_size"]) if "least_subgroup_size" in node else 1,
        _size(node["subgroup_size"]) if "subgroup_size" in node else None,
        tuple(map(_matrix_product, node.list_field("matrix_products"))),
    )


def _with_dispatches(node: Node, kernel: KernelDescription) -> KernelDescription:
    """Complete a kernel that has no steps, by spelling its fixed order of work as steps."""

    def expression(item: Node) -> Expression:
        return parse_expression(item, kernel.arguments, variables=())

    results = tuple(_value(item, expression) for item in node.list_field("results"))
    temporaries = [_value(item, expression) for item in node.list_field("temporaries")]
    parameters = tuple(map(expression, node.list_field("parameters")))
    dispatches = node["dispatches"].items()
    if kernel.kind == "gpu" and (results or len(dispatches) != 1):
        raise node.error("is a gpu.func, so it must have no results and one dispatch")

    first_result = count_arrays(kernel.arguments)
    first_constant = first_result + len(results)
    flag = first_constant + len(kernel.constants)
    first_temporary = flag + kernel.has_flag
    # Here the temporaries and the flag are bound before the constants.
    bound = (
        *range(first_constant),
        *range(first_temporary, first_temporary + len(temporaries)),
        *range(flag, first_temporary),
        *range(first_constant, flag),
    )
    steps = [Step(parse_check(item, expression), item.path) for item in node.list_field("checks")]
    for buffer, value in zip(bound[first_result:], [*results, *temporaries], strict=False):
        steps.append(Step(Allocate(buffer, value.element, value.shape or ()), node.path))
    known_grid = None
    for number, item in enumerate(dispatches):
        grid = (expression(item["workgroups"]),) if kernel.kind == "tensor" else ()
        steps.append(Step(Dispatch(number, bound, parameters, grid), item.path))
        known_grid = item["grid"].triple(least=0) if "grid" in item else None
    entry_points = tuple(
        _entry_point(item, item["entry_point"], len(bound), len(parameters)) for item in dispatches
    )
    return kernel._replace(
        results=results, entry_points=entry_points, steps=tuple(steps), known_grid=known_grid
    )


def _with_steps(node: Node, kernel: KernelDescription) -> KernelDescription:
    if kernel.kind != "tensor":
        raise node.error('is a gpu.func, so it cannot have "steps"')
    result_nodes = node.list_field("results")
    weights = tuple(map(_weight, node.list_field("weights")))
    first_result = count_arrays(kernel.arguments)
    result_buffers = range(first_result, first_result + len(result_nodes))
    first_temporary = result_buffers.stop + len(kernel.constants) + len(weights) + kernel.has_flag

    parser = StepParser(node, kernel.arguments, result_buffers, first_temporary)
    steps = parser.parse(node["steps"])
    results = tuple(_value(item, parser.expression) for item in result_nodes)
    entry_points = tuple(
        _entry_point(item, item["name"], *parser.interfaces.get(number, (0, 0)))
        for number, item in enumerate(node.list_field("entry_points"))
    )
    return kernel._replace(
        results=results,
        entry_points=entry_points,
        steps=steps,
        weights=weights,
        updates=tuple(
            (position, _updated(item["updates"], results[position], kernel.arguments))
            for position, item in enumerate(result_nodes)
            if "updates" in item
        ),
        has_reads=parser.has_reads,
    )


def _updated(node: Node, result: Value, arguments: Sequence[Value]) -> int:
    position = node.integer(0, len(arguments))
    element, shape, is_written = arguments[position]
    if is_written:
        raise node.error('names a "written" argument')
    if shape is None or result.shape is None or element.bits != result.element.bits:
        raise node.error("must join an array argument and an array result of one element width")
    return position


def _kernel(node: Node, version: int) -> KernelDescription:
    kind = node["kind"].choice(["tensor", "gpu"])
    arguments = tuple(_value(item, _argument_size) for item in node["arguments"].items())
    written = [value for value in arguments if value.written]
    if any(value.shape is None for value in written):
        raise node.error('has a "written" argument that is not an array')
    if written and kind != "gpu" and version < 3:
        raise node.error('has a "written" argument, which needs a gpu.func or format version 3')
    constants = tuple(map(_constant, node.list_field("constants")))
    kernel = KernelDescription(node["name"].text(), kind, arguments, (), constants, (), ())
    kernel = kernel._replace(
        assertions=tuple(item.text() for item in node.list_field("assertions")),
        prints=tuple(map(parse_print, node.list_field("prints"))),
    )
    if "steps" not in node:
        return _with_dispatches(node, kernel)
    if version < 2:
        raise node.error('has "steps", which need format version 2')
    return _with_steps(node, kernel)


def parse_description(text: bytes) -> Description:
    try:
        # Other tools may add strings of their own right after the description.
        document: Mapping[str, Any] = json.JSONDecoder().raw_decode(text.decode())[0]
    except (ValueError, RecursionError) as error:
        raise ProgramError(f"the launch description is not valid JSON: {error}") from None
    root = Node(document, "")
    version = root["mlir_spirv_ext"].integer(1, 1 << 63)
    if version > FORMAT_VERSION:
        raise ProgramError(
            f"the program has format version {version}, and this runtime reads up to version "
            f"{FORMAT_VERSION}: upgrade mlir-spirv-ext"
        )
    needs = tuple(item.text() for item in root.list_field("needs"))
    description = Description(root["api"].choice(["vulkan", "opencl"]), {}, {}, needs)
    for node in root["kernels"].items():
        kernel = _kernel(node, version)
        if description.kernels.setdefault(kernel.name, kernel) is not kernel:
            raise node.error(f"repeats the name {kernel.name!r}")
        for name, weight in kernel.weights:
            if description.weights.setdefault(name, weight) != weight:
                raise node.error(f"gives the weight {name!r} a second type")
    return description
