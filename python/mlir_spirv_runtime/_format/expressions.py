"""The integer expressions of a launch description."""

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from .._errors import ProgramError
from .elements import Value
from .json_node import Node

Expression: TypeAlias = int | tuple[Any, ...]

_MAX_DEPTH = 256
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda x, y: -(-x // y),
    "mod": operator.mod,
}
_OPERAND_COUNTS = {"dim": 2, "value": 1, "bits": 2, "var": 1} | dict.fromkeys(OPERATORS, 2)


def parse_expression(
    node: Node, arguments: Sequence[Value], variables: Container[int], depth: int = 0
) -> Expression:
    """Parse an expression, which may use the `variables` that earlier steps set."""
    if not isinstance(node.value, list):
        return node.integer(-(1 << 63), 1 << 64)
    if depth > _MAX_DEPTH:
        raise ProgramError("invalid launch description: an expression is nested too deeply")
    if not node.value:
        raise node.error("is empty")
    head, *operands = node.items()
    name = head.choice(_OPERAND_COUNTS)
    if len(operands) != _OPERAND_COUNTS[name]:
        raise node.error(f'has the wrong number of operands for "{name}"')
    if name in OPERATORS:
        left = parse_expression(operands[0], arguments, variables, depth + 1)
        return (name, left, parse_expression(operands[1], arguments, variables, depth + 1))
    if name == "var":
        variable = operands[0].typed(int, "an integer")
        if variable not in variables:
            raise node.error(f"uses variable {variable}, which no earlier step sets")
        return (name, variable, None)

    position = operands[0].integer(0, len(arguments))
    element, shape, _ = arguments[position]
    if (name == "dim") != (shape is not None) or (name == "value" and element.integers is None):
        raise node.error(f'cannot take "{name}" of argument {position}')
    if name == "value":
        return (name, position, element.bits)
    limit = (element.bits + 31) // 32 if shape is None else len(shape)
    return (name, position, operands[1].integer(0, limit))


def signed(code: int, bits: int) -> int:
    """Read the low bits of a number as two's complement."""
    sign = 1 << (bits - 1)
    return (code & (2 * sign - 1) ^ sign) - sign
