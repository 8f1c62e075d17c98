"""The text of the function that is being written, and the scalars in it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .scalars import Scalar
from .sizes import SYMBOLIC, compute, plain
from .types import INDEX, Dtype, Size, Unsupported, is_float, kind, literal, quote


class Function:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = self.place = ""
        self.symbols: dict[Any, Scalar] = {}
        """The value of each of PyTorch's symbols."""
        self.key: list[Scalar] = []
        """The function's last parameters, if it draws random numbers: a seed, and a count."""
        self.draws = 0
        self._block = self.lines
        self._names = (f"%{number}" for number in itertools.count())
        self._computed: dict[tuple[Any, Dtype], Scalar] = {}

    def move_to(self, op: object, file: str = "", line: str = "1") -> None:
        """Say where the next ops come from, for the compiler's errors and for failed checks."""
        self.place = f"{op} in {file}" if file else str(op)
        self.location = f"loc({quote(self.place)}:{line}:1)"

    def name(self) -> str:
        return next(self._names)

    def random_key(self) -> list[Scalar]:
        self.key = self.key or [Scalar(self, self.name(), torch.uint32) for _ in range(4)]
        return self.key

    def say(self, op: str) -> None:
        """Emit an op without results."""
        self._block.append(f"{op} {self.location}")

    def emit(self, op: str, results: int = 1) -> str:
        name = self.name()
        self.say(f"{name}{f':{results}' * (results > 1)} = {op}")
        return name

    @contextmanager
    def _within(self, block: list[str]) -> Iterator[None]:
        outer, self._block = self._block, block
        try:
            yield
        finally:
            self._block = outer

    def region(
        self, dtypes: Sequence[Dtype], body: Callable[..., Any], end: str
    ) -> tuple[list[Scalar], str, list[Scalar]]:
        """Return the arguments, the text and the results of a body that ends in the op `end`."""
        arguments = [Scalar(self, self.name(), dtype) for dtype in dtypes]
        lines: list[str] = []
        with self._within(lines):
            results = body(*arguments)
            results = [results] if isinstance(results, Scalar) else list(results)
            self.say(f"{end} {typed(results)}")
        return arguments, "".join(f"\n  {line}" for line in lines) + "\n", results

    def loop(self, count: Any, start: Sequence[Scalar], step: Callable[..., Any]) -> list[Scalar]:
        """Repeat `step(trip, *state)`, which gives the next state."""
        dtypes = [each.dtype for each in start]
        (trip, *state), text, _ = self.region([INDEX, *dtypes], step, "scf.yield")
        carried = ", ".join(f"{x.name} = {y.name}" for x, y in zip(state, start, strict=True))
        name = self.emit(
            f"scf.for {trip.name} = {self.index(0)} to {self.index(count)} step {self.index(1)} "
            f"iter_args({carried}) -> ({', '.join(each.type for each in start)}) {{{text}}}",
            len(start),
        )
        return [Scalar(self, f"{name}#{number}", dtype) for number, dtype in enumerate(dtypes)]

    def require(self, condition: Scalar, message: str) -> None:
        self.say(f"cf.assert {condition.name}, {quote(f'{message} ({self.place})')}")

    def index(self, size: Size) -> str:
        return self.scalar(size, INDEX).name

    def scalar(self, value: Any, dtype: Dtype) -> Scalar:
        """A scalar, a number or a symbolic number, as a scalar of `dtype`."""
        if isinstance(value, Scalar):
            return value.to(dtype)
        if isinstance(value := plain(value), SYMBOLIC):
            return self.evaluate(value.node.expr, dtype)
        if kind(dtype) == "complex":
            return self.scalar(value.real, dtype.to_real()).with_imaginary(value.imag)
        if dtype == torch.float4_e2m1fn_x2 and value:
            raise Unsupported(f"on {dtype}")
        text = literal(value, dtype)
        if (text, dtype) not in self._computed:
            with self._within(self.lines):
                name = self.emit(f"arith.constant {text}")
            self._computed[text, dtype] = Scalar(self, name, dtype)
        return self._computed[text, dtype]

    def evaluate(self, expression: Any, dtype: Dtype) -> Scalar:
        """Each expression is computed once, outside any body, where the host can follow it."""
        if isinstance(expression, int) or not expression.free_symbols:
            is_whole = isinstance(expression, int) or expression.is_Integer
            convert = int if is_whole else bool if expression.is_Boolean else float
            return self.scalar(convert(expression), dtype)
        if (expression, dtype) not in self._computed:
            if expression.is_Relational or expression.is_Boolean:
                own = torch.bool
            elif expression.is_integer:
                own = INDEX if dtype is INDEX else torch.int64
            else:
                own = dtype if is_float(dtype) and dtype.itemsize == 4 else torch.float64
            with self._within(self.lines):
                if expression in self.symbols:
                    value = self.symbols[expression]
                else:
                    value = compute(expression, own, self.evaluate)
                self._computed[expression, dtype] = value.to(dtype)
        return self._computed[expression, dtype]

    def learn(self, number: Any, value: Callable[[], Scalar]) -> None:
        """Take from the value of a symbolic number, such as `s` or `2 * s + 1`, that of its symbol."""
        if not isinstance(number, SYMBOLIC):
            return
        unknown = (expression := number.node.expr).free_symbols - self.symbols.keys()
        if len(unknown) != 1:
            return
        if expression == (symbol := unknown.pop()):
            self.symbols[symbol] = value()
        elif isinstance(number, torch.SymBool):  # PyTorch writes it as `symbol == 1`.
            self.symbols[symbol] = value().to(torch.int64)
        elif (step := expression.coeff(symbol)).is_Integer and step > 0:
            start = expression - step * symbol
            if symbol not in start.free_symbols:
                given = value()
                self.symbols[symbol] = (given - self.evaluate(start, given.dtype)) // int(step)


def typed(values: Sequence[Any]) -> str:
    """`%a, %b : type, type`."""
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"


def header(arguments: Sequence[Any]) -> str:
    return ", ".join(f"{each.name}: {each.type}" for each in arguments)
