"""Reads JSON with checks, and says where it is wrong."""

from collections.abc import Collection
from typing import Any, TypeVar

from .._errors import ProgramError
from .elements import ELEMENTS, INDEX_LIMIT, Element

_T = TypeVar("_T")


class Node:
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

    def __getitem__(self, key: str) -> "Node":
        if key not in self:
            raise self.error(f'has no "{key}"')
        return Node(self.value[key], f"{self.path}.{key}" if self.path else key)

    def items(self) -> list["Node"]:
        values = self.typed(list, "a list")
        return [Node(value, f"{self.path}[{index}]") for index, value in enumerate(values)]

    def list_field(self, key: str) -> list["Node"]:
        return self[key].items() if key in self else []

    def pair(self) -> tuple["Node", "Node"]:
        items = self.items()
        if len(items) != 2:
            raise self.error("must have two items")
        return items[0], items[1]

    def three_items(self) -> list["Node"]:
        items = self.items()
        if len(items) != 3:
            raise self.error("must have three items")
        return items

    def text(self) -> str:
        return self.typed(str, "a string")

    def choice(self, choices: Collection[str]) -> str:
        if self.text() not in choices:
            raise self.error(f"is {self.value!r:.60}, not one of {', '.join(choices)}")
        return self.text()

    def element(self) -> Element:
        return ELEMENTS[self.choice(ELEMENTS)]

    def integer(self, least: int, limit: int) -> int:
        value = self.typed(int, "an integer")
        if not least <= value < limit:
            raise self.error(f"must be at least {least} and less than {limit}")
        return value

    def triple(self, least: int) -> tuple[int, ...]:
        return tuple(item.integer(least, INDEX_LIMIT) for item in self.three_items())
