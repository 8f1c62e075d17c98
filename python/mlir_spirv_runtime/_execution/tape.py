"""The integers of a trace, and how each follows from the sizes and scalars of the call.

A new seed, position or length seldom changes which dispatches a call makes. So the trace computes
with terms that remember their origin, and notes a condition wherever it relies on a value. The notes
form a short Python function. It gives the numbers for any other call that meets the conditions, and
is short because layers that compute the same terms share them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from .._errors import ArgumentValueError
from .._format.elements import Value
from .._format.expressions import OPERATORS, Expression, signed
from .._format.values import Shape

_MAX_LINES = 1 << 14
_OPERATORS: dict[str, Callable[[int, int], int]] = {**OPERATORS, "max": max}
_SPELLINGS = {
    "add": "{} + {}",
    "mul": "{} * {}",
    "floordiv": "{} // {}",
    "ceildiv": "-(-{} // {})",
    "mod": "{} % {}",
    "max": "max({}, {})",
}


class Symbol:
    """An integer that may differ in another call."""

    __slots__ = ("name", "scalars", "value")

    def __init__(self, name: str, value: int, scalars: int) -> None:
        self.name = name
        self.value = value
        self.scalars = scalars  # A bit for each scalar argument that it depends on.

    def __repr__(self) -> str:
        return self.name


Term: TypeAlias = int | Symbol


class Call(NamedTuple):
    """All that the steps can know of the arguments without the device."""

    shapes: Sequence[Shape]  # Of the arrays.
    scalars: Sequence[int]  # Their bits.
    grid: Shape | None
    in_place: tuple[int, ...]  # The results that have the memory of the argument that they update.


def value_of(term: Term) -> int:
    return term if isinstance(term, int) else term.value


def values_of(terms: Any) -> Any:
    """Return nested tuples of terms as those of their values."""
    return tuple(map(values_of, terms)) if isinstance(terms, tuple) else value_of(terms)


def scalars_of(*terms: Term) -> int:
    scalars = 0
    for term in terms:
        scalars |= 0 if isinstance(term, int) else term.scalars
    return scalars


class Formula:
    """Gives the values of some terms for other calls, or None for one that breaks a condition."""

    def __init__(self, lines: Sequence[str], terms: object) -> None:
        self._lines = [*lines, f"return {terms!r}"]

    def __len__(self) -> int:
        return len(self._lines)

    @cached_property
    def evaluate(self) -> Callable[[Sequence[Shape], Sequence[int]], Any]:
        # The text holds only integers, and names and operators from this file.
        body = "".join(f"  {line}\n" for line in self._lines)
        scope: dict[str, Any] = {}
        exec(f"def f(shapes, scalars):\n try:\n{body} except ZeroDivisionError: return", scope)  # noqa: S102
        function: Callable[[Sequence[Shape], Sequence[int]], Any] = scope.pop("f")
        return function


class Tape:
    def __init__(self, arguments: Sequence[Value], call: Call, *, is_recording: bool) -> None:
        self.variables: dict[int, Term] = {}
        self._call = call
        self._arguments = arguments
        self._is_recording = is_recording  # Otherwise every new term is a plain integer.
        self._lines: dict[str, None] = {}
        self._symbols: dict[str, Symbol] = {}
        # The position of each argument among the arrays, or among the scalars.
        counts = [0, 0]
        self._positions = []
        for argument in arguments:
            self._positions.append(counts[argument.shape is None])
            counts[argument.shape is None] += 1

    def formula(self, terms: object) -> Formula | None:
        return Formula(list(self._lines), terms) if self._is_recording else None

    def term(self, expression: Expression) -> Term:
        if isinstance(expression, int):
            return expression
        name, first, second = expression
        if name == "var":
            return self.variables.get(first, 0)  # The step that sets it may be in another branch.
        if name in OPERATORS:
            return self.apply(name, self.term(first), self.term(second))
        position = self._positions[first]
        if name == "dim":
            size = self._call.shapes[position][second]
            is_static = (self._arguments[first].shape or ())[second] is not None
            return size if is_static else self._symbol(f"shapes[{position}][{second}]", size, 0)
        bits, text = self._call.scalars[position], f"scalars[{position}]"
        if name == "bits":
            word = bits >> 32 * second & 0xFFFFFFFF
            return self._symbol(f"{text} >> {32 * second} & 0xFFFFFFFF", word, 1 << position)
        sign = 1 << second - 1
        return self._symbol(f"({text} ^ {sign}) - {sign}", signed(bits, second), 1 << position)

    def apply(self, name: str, x: Term, y: Term) -> Term:
        try:
            value = _OPERATORS[name](value_of(x), value_of(y))
        except ZeroDivisionError:
            raise ArgumentValueError("a size is divided by zero") from None
        if isinstance(x, int) and isinstance(y, int):
            return value
        if y == 1 and name in ("mul", "floordiv", "ceildiv"):
            return x
        return self._symbol(_SPELLINGS[name].format(x, y), value, scalars_of(x, y))

    def assume(self, x: Term, relation: str, y: Term) -> None:
        """Note that the trace relies on a comparison, which holds in this call."""
        if not (isinstance(x, int) and isinstance(y, int)):
            self._add(f"if not {x} {relation} {y}: return")

    def assume_between(self, least: int, term: Term, most: int) -> None:
        if not isinstance(term, int):
            self._add(f"if not {least} <= {term} <= {most}: return")

    def is_true(self, term: Term) -> bool:
        self.assume(term, "!=" if value_of(term) else "==", 0)
        return bool(value_of(term))

    def _symbol(self, text: str, value: int, scalars: int) -> Term:
        if not self._is_recording:
            return value
        if text not in self._symbols:
            symbol = self._symbols[text] = Symbol(f"v{len(self._symbols)}", value, scalars)
            self._add(f"{symbol} = {text}")
        return self._symbols[text]

    def _add(self, line: str) -> None:
        self._is_recording &= len(self._lines) < _MAX_LINES
        if self._is_recording:
            self._lines[line] = None
