"""How each op is lowered. A name without an overload, such as "sum", stands for all of them."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

Rule: TypeAlias = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

LEAVES: dict[str, Rule] = {}
"""`rule(builder, out, *arguments)` emits an op. `out` is the traced result, and the arguments are
all those of the op's schema. What it returns is then converted and reshaped to be like `out`."""

DECOMPOSITIONS: dict[str, Rule] = {}
"""`rule(*arguments)` restates an op in other PyTorch ops, where PyTorch has no fit rule itself."""


def _adder(table: dict[str, Rule], names: str) -> Callable[[_Rule], _Rule]:
    def add(rule: _Rule) -> _Rule:
        table.update((name if "::" in name else f"aten::{name}", rule) for name in names.split())
        return rule

    return add


def leaf(names: str) -> Callable[[_Rule], _Rule]:
    return _adder(LEAVES, names)


def decomposition(names: str) -> Callable[[_Rule], _Rule]:
    return _adder(DECOMPOSITIONS, names)


_OWN_OPS = torch.library.Library("spirv_ext", "DEF")


def own_op(schema: str, trace: Rule, tags: Any = ()) -> Any:
    """Define an op that PyTorch lacks. `trace` gives a tensor like its result."""
    name = _OWN_OPS.define(schema, tags=tags)
    _OWN_OPS.impl(name, trace, "Meta")
    return getattr(torch.ops.spirv_ext, name).default


def find(table: dict[str, Rule], op: Any) -> Rule | None:
    name = op._schema.name
    return table.get(f"{name}.{op._overloadname}") or table.get(name)
