"""Parses and validates the "steps" of a kernel."""

from collections.abc import Callable, Sequence

from . import steps
from .elements import INDEX_LIMIT, Value
from .expressions import Expression, parse_expression
from .json_node import Node

_MAX_NESTING = 64


def parse_check(node: Node, expression: Callable[[Node], Expression]) -> steps.Check:
    left, right = expression(node["left"]), expression(node["right"])
    relation = node["relation"].choice(steps.RELATIONS)
    return steps.Check(left, relation, right, node["message"].text())


class StepParser:
    """Refuses the use of a buffer or a variable that no earlier step of the text provides.

    Whether a temporary is still allocated depends on the path taken, so the trace checks that.
    """

    def __init__(
        self, kernel: Node, arguments: Sequence[Value], results: range, first_temporary: int
    ) -> None:
        def count(key: str) -> int:
            return kernel[key].integer(0, INDEX_LIMIT) if key in kernel else 0

        self._arguments = arguments
        arrays = (value for value in arguments if value.shape is not None)
        self._written = {buffer for buffer, value in enumerate(arrays) if value.written}
        self._results = results
        self._temporaries = range(first_temporary, first_temporary + count("temporaries"))
        self._variable_count = count("variables")
        self._entry_point_count = len(kernel.list_field("entry_points"))
        self._variables: set[int] = set()
        self._allocated = set(range(first_temporary)).difference(results)
        self._depth = 0
        self.has_reads = False
        # The counts of buffers and of parameters of each entry point that is dispatched.
        self.interfaces: dict[int, tuple[int, int]] = {}

    def parse(self, node: Node) -> steps.Steps:
        parsed = self._steps(node.items())
        for position, buffer in enumerate(self._results):
            if buffer not in self._allocated:
                raise node.error(f"never allocate result {position}")
        return parsed

    def expression(self, node: Node) -> Expression:
        return parse_expression(node, self._arguments, self._variables)

    def _steps(self, nodes: list[Node]) -> steps.Steps:
        parsed = []
        for node in nodes:
            kinds = [key for key in node.typed(dict, "an object") if key in _PARSERS]
            if len(kinds) != 1:
                raise node.error(f"must have exactly one of {', '.join(_PARSERS)}")
            parsed.append(steps.Step(_PARSERS[kinds[0]](self, node), node.path))
        return tuple(parsed)

    def _nested(self, node: Node, key: str) -> steps.Steps:
        if self._depth == _MAX_NESTING:
            raise node.error("is nested too deeply")
        self._depth += 1
        parsed = self._steps(node.list_field(key))
        self._depth -= 1
        return parsed

    def _assigned(self, node: Node) -> int:
        variable = node.integer(0, self._variable_count)
        self._variables.add(variable)
        return variable

    def _used(self, node: Node) -> int:
        buffer = node.integer(0, self._temporaries.stop)
        if buffer not in self._allocated:
            raise node.error(f"uses buffer {buffer}, which is not allocated")
        return buffer

    def _temporary(self, node: Node) -> Node:
        if node.typed(int, "an integer") not in self._temporaries:
            raise node.error("must be a temporary")
        return node

    def _defined(self, node: Node) -> int:
        buffer = node.typed(int, "an integer")
        if buffer in self._results:
            if self._depth or buffer in self._allocated:
                raise node.error("is a result, which just one top-level step must allocate")
        elif buffer not in self._temporaries:
            raise node.error("must be a result or a temporary")
        self._allocated.add(buffer)
        return buffer

    def _set(self, node: Node) -> steps.Set:
        pairs = [item.pair() for item in node["set"].items()]
        values = [self.expression(value) for _, value in pairs]
        variables = [self._assigned(variable) for variable, _ in pairs]
        if len(set(variables)) < len(pairs):
            raise node.error("sets a variable twice")
        return steps.Set(tuple(zip(variables, values, strict=True)))

    def _check(self, node: Node) -> steps.Check:
        return parse_check(node["check"], self.expression)

    def _allocate(self, node: Node) -> steps.Allocate:
        element, count = node["type"].element(), self.expression(node["count"])
        return steps.Allocate(self._defined(node["allocate"]), element, (count,))

    def _copy(self, node: Node) -> steps.Copy | steps.Overwrite:
        source = self._used(node["copy"])
        if node["to"].typed(int, "an integer") in self._written:
            return steps.Overwrite(source, node["to"].value)
        return steps.Copy(source, self._defined(node["to"]))

    def _free(self, node: Node) -> steps.Free:
        return steps.Free(self._used(self._temporary(node["free"])))

    def _move(self, node: Node) -> steps.Move:
        pairs = [item.pair() for item in node["move"].items()]
        sources = tuple(self._used(self._temporary(source)) for _, source in pairs)
        targets = tuple(self._defined(self._temporary(target)) for target, _ in pairs)
        if min(len(set(sources)), len(set(targets))) < len(pairs):
            raise node.error("moves from a temporary twice, or to one twice")
        return steps.Move(targets, sources)

    def _dispatch(self, node: Node) -> steps.Dispatch:
        entry_point = node["dispatch"].integer(0, self._entry_point_count)
        buffers = tuple(map(self._used, node.list_field("buffers")))
        parameters = tuple(map(self.expression, node.list_field("parameters")))
        interface = len(buffers), len(parameters)
        if self.interfaces.setdefault(entry_point, interface) != interface:
            raise node.error(
                "differs from an earlier dispatch of its entry point in the count of buffers or "
                "of parameters"
            )
        sizes = node["grid"].three_items() if "grid" in node else [node["workgroups"]]
        grid = tuple(map(self.expression, sizes))
        place = node["place"].text() if "place" in node else None
        return steps.Dispatch(entry_point, buffers, parameters, grid, place)

    def _read(self, node: Node) -> steps.Read:
        element = node["type"].element()
        if element.integers is None:
            raise node["type"].error("must be an integer type")
        self.has_reads = True
        return steps.Read(self._used(node["read"]), element, self._assigned(node["into"]))

    def _if(self, node: Node) -> steps.If:
        condition = self.expression(node["if"])
        return steps.If(condition, self._nested(node, "then"), self._nested(node, "else"))

    def _loop(self, node: Node) -> steps.Loop:
        before = self._nested(node, "loop")
        return steps.Loop(before, self.expression(node["while"]), self._nested(node, "do"))


_PARSERS: dict[str, Callable[[StepParser, Node], steps.Action]] = {
    "set": StepParser._set,
    "check": StepParser._check,
    "allocate": StepParser._allocate,
    "copy": StepParser._copy,
    "free": StepParser._free,
    "move": StepParser._move,
    "dispatch": StepParser._dispatch,
    "read": StepParser._read,
    "if": StepParser._if,
    "loop": StepParser._loop,
}
