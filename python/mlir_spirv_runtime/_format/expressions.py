"""The integer expressions of a launch description."""

import operator
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from .._errors import ProgramError
from .elements import Value
from .json_node import Node

Expression: TypeAlias = int | tuple[Any, ...]

_MAX_DEPTH = 256
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda x, y: -(-x // y),
    "mod": operator.mod,
}
_OPERAND_COUNTS = {"dim": 2, "value": 1, "bits": 2, "var": 1} | dict.fromkeys(_OPERATORS, 2)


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
    if name in _OPERATORS:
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


def evaluate(expression: Expression, facts: Sequence[Any], variables: Mapping[int, int]) -> int:
    """Evaluate an expression. `facts` has the shape of each array and the bits of each scalar."""
    if isinstance(expression, int):
        return expression
    name, first, second = expression
    if name == "var":
        return variables.get(first, 0)  # The step that sets it may be in a branch not taken.
    if name == "dim":
        return int(facts[first][second])
    if name == "bits":
        return int(facts[first] >> 32 * second & 0xFFFFFFFF)
    if name == "value":
        return signed(facts[first], second)
    return _OPERATORS[name](evaluate(first, facts, variables), evaluate(second, facts, variables))


def leaves(expression: Expression) -> Iterator[tuple[str, int]]:
    """Yield the kind and the number of each variable or argument that an expression uses."""
    if not isinstance(expression, int):
        name, first, second = expression
        if name in _OPERATORS:
            yield from leaves(first)
            yield from leaves(second)
        else:
            yield name, first


def signed(code: int, bits: int) -> int:
    """Read the low bits of a number as two's complement."""
    sign = 1 << (bits - 1)
    return (code & (2 * sign - 1) ^ sign) - sign
