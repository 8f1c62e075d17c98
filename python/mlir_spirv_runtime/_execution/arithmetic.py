"""The steps that only compute on the host."""

from collections.abc import Sequence
from typing import Any

from .._errors import ArgumentValueError
from .._format.elements import INDEX_LIMIT
from .._format.expressions import Expression, evaluate
from .._format.steps import RELATIONS, Check, Dispatch, Set

_VARIABLE_LIMIT = 1 << 1024  # A loop that squares a variable would fill the host's memory.


class Arithmetic:
    """The variables of one call. `facts` has each array's shape and each scalar's bits."""

    def __init__(self, facts: Sequence[Any]) -> None:
        self._facts = facts
        self.variables: dict[int, int] = {}

    def value(self, expression: Expression) -> int:
        try:
            return evaluate(expression, self._facts, self.variables)
        except ZeroDivisionError:
            raise ArgumentValueError("a size is divided by zero") from None

    def assign(self, step: Set) -> None:
        values = {variable: self.value(value) for variable, value in step.assignments}
        if max(map(abs, values.values()), default=0) >= _VARIABLE_LIMIT:
            raise ArgumentValueError("a size is far past the 32-bit index type")
        self.variables.update(values)

    def check(self, step: Check) -> None:
        left, right = self.value(step.left), self.value(step.right)
        if not RELATIONS[step.relation](left, right):
            raise ArgumentValueError(f"{step.message} ({left} {step.relation} {right} is false)")

    def words(self, step: Dispatch) -> tuple[int, ...]:
        """Return the parameters of a dispatch."""
        words = []
        for value in map(self.value, step.parameters):
            if not -INDEX_LIMIT <= value < 2 * INDEX_LIMIT:
                raise step.error(f"a size of {value} is past the 32-bit index type")
            words.append(value & 0xFFFFFFFF)
        return tuple(words)
