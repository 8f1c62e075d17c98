"""The matrices of a host function, and the views that it takes of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

State = dict[str, Any]
"""The NumPy array or the number behind each name."""
Known = int | None
"""A number of a type, or None for `?`."""


def spell(number: Known) -> str:
    return "?" if number is None else str(number)


def _times(a: Known, b: Known) -> Known:
    return 0 if 0 in (a, b) else None if a is None or b is None else a * b


def _static(operand: int | str) -> Known:
    return operand if isinstance(operand, int) else None


@dataclass(frozen=True)
class Memref:
    """`ops` make it, from names that are there already, and `find` does the same in NumPy."""

    name: str
    element: str
    shape: tuple[int, int]
    sizes: Sequence[int | str]  # The same, as literals or as the names of values.
    find: Callable[[State], Any]
    layout: tuple[Sequence[Known], Known] | None = None  # Strides and offset, unless contiguous.
    ops: str = ""

    def type_as(self, container: str, layout: str = "") -> str:
        sizes = "".join(f"{spell(_static(size))}x" for size in self.sizes)
        return f"{container}<{sizes}{self.element}{layout}>"

    @property
    def type(self) -> str:
        if self.layout is None:
            return self.type_as("memref")
        strides = ", ".join(map(spell, self.layout[0]))
        return self.type_as("memref", f", strided<[{strides}], offset: {spell(self.layout[1])}>")

    def __str__(self) -> str:
        return self.name

    def renamed(self, name: str) -> "Memref":
        """One of the same type, which the state holds under `name`."""
        return replace(self, name=name, find=lambda state: state[name], ops="")

    def _strides_and_offset(self) -> tuple[Sequence[Known], Known]:
        return self.layout or ([_static(self.sizes[1]), 1], 0)

    def part(
        self,
        name: str,
        starts: Sequence[int | str],
        shape: tuple[int, int],
        sizes: Sequence[int | str],
        steps: Sequence[int] = (1, 1),
    ) -> "Memref":
        def find(state: State) -> Any:
            firsts = [state[each] if isinstance(each, str) else each for each in starts]
            rest = self.find(state)[firsts[0] :: steps[0], firsts[1] :: steps[1]]
            return rest[: shape[0], : shape[1]]

        strides, offset = self._strides_and_offset()
        for start, stride in zip(starts, strides, strict=True):
            skipped = _times(_static(start), stride)
            offset = None if offset is None or skipped is None else offset + skipped
        layout = list(map(_times, strides, steps)), offset
        view = Memref(name, self.element, shape, sizes, find, layout)
        lists = " ".join(f"[{each[0]}, {each[1]}]" for each in (starts, sizes, steps))
        op = f"{name} = memref.subview {self}{lists} : {self.type} to {view.type}\n"
        return replace(view, ops=self.ops + op)

    def transposed(self, name: str) -> "Memref":
        strides, offset = self._strides_and_offset()
        view = Memref(
            name,
            self.element,
            self.shape[::-1],
            self.sizes[::-1],
            lambda state: self.find(state).T,
            (strides[::-1], offset),
        )
        op = f"{name} = memref.transpose {self} (i, j) -> (j, i) : {self.type} to {view.type}\n"
        return replace(view, ops=self.ops + op)

    def refolded(self, name: str, *, by_strides: bool) -> "Memref":
        """The elements of a contiguous matrix in their order, with its two sizes exchanged."""
        shape, (columns, rows) = self.shape[::-1], self.sizes
        view = Memref(
            name, self.element, shape, (rows, columns), lambda s: self.find(s).reshape(shape)
        )
        if by_strides:
            op = f"memref.reinterpret_cast {self} to offset: [0], sizes: [{rows}, {columns}], "
            op += f"strides: [{columns}, 1] : {self.type} to {view.type}"
            return replace(view, ops=f"{name} = {op}\n")
        flat = f"memref<{spell(_times(_static(rows), _static(columns)))}x{self.element}>"
        ops = f"{name}.flat = memref.collapse_shape {self} [[0, 1]] : {self.type} into {flat}\n"
        ops += f"{name} = memref.expand_shape {name}.flat [[0, 1]] output_shape [{rows}, {columns}]"
        return replace(view, ops=f"{ops} : {flat} into {view.type}\n")
