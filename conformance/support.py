"""The tables of docs/support.md, made from the sweeps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .float_ops import CLASSIFIERS, FLOAT_OPS
from .formats import SMALL_FLOATS
from .markdown import table
from .sweeps import EIGHT_BITS_OR_LESS, NARROW_INTEGERS, SWEEPS, TARGETS

_COLUMNS = {
    "Small floats": SMALL_FLOATS,
    "f32": ("f32",),
    "f64": ("f64",),
    "i1 to i32": NARROW_INTEGERS,
    "i64": ("i64",),
}
_FAMILIES = {"small floats": SMALL_FLOATS, "floats of up to 8 bits": EIGHT_BITS_OR_LESS}


def support_tables() -> str:
    return f"## Ops\n\n{_ops()}\n## Sweeps\n\n{_sweeps()}"


def _list_types(types: Iterable[str]) -> str:
    left, families = list(dict.fromkeys(types)), []
    for family, members in _FAMILIES.items():
        if set(members) <= set(left):
            families.append(family)
            left = [type for type in left if type not in members]
    return ", ".join(families + left)


def _ops() -> str:
    """Ops that behave alike share a row. A cast counts under each of its two types."""
    targets_of: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sweep in SWEEPS.values():
        targets = [target for target in TARGETS if not sweep.is_refused(target)]
        for step in sweep.function.steps:
            operands = step.operands[-1:] if step.op.name == "arith.select" else step.operands[:1]
            is_cast = step.op.type != operands[0].type and not (
                step.op.predicate or step.op.name in CLASSIFIERS
            )
            for x in operands + (step.results if is_cast else ()):
                targets_of[step.op.name][x.type].update(targets)
    ops_with: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, targets_by_type in targets_of.items():
        cells = tuple(_cell(name, types, targets_by_type) for types in _COLUMNS.values())
        ops_with[cells].append(name.split(".")[1])
    rows = [
        [" ".join(f"`{name}`" for name in sorted(names)), *cells]
        for cells, names in sorted(ops_with.items(), key=lambda row: (-len(row[1]), row[1]))
    ]
    return table(["Ops", *_COLUMNS], rows)


def _cell(name: str, types: Iterable[str], targets_by_type: dict[str, set[str]]) -> str:
    """The promise that the sweeps check for all of `types`, and its targets unless that is all."""
    if not all(type in targets_by_type for type in types):
        return ""
    targets = [t for t in TARGETS if all(t in targets_by_type[type] for type in types)]
    ulp = FLOAT_OPS[name].ulp if name in FLOAT_OPS else 0
    promise = "exact" if not ulp else "< 1 ULP" if types == SMALL_FLOATS else f"{ulp:g} ULP"
    return promise + ("" if tuple(targets) == TARGETS else f"; {_list_targets(targets)}")


def _list_targets(targets: Sequence[str]) -> str:
    missing = [target for target in TARGETS if target not in targets]
    if len(missing) == 1:
        return f"not `{missing[0]}`"
    return ", ".join(f"`{target}`" for target in targets) + " only" if missing else "all"


def _sweeps() -> str:
    types_with: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for sweep in SWEEPS.values():
        topic = "strict-*" if sweep.topic.startswith("strict-") else sweep.topic
        targets = tuple(target for target in TARGETS if not sweep.is_refused(target))
        types_with[topic, sweep.inputs_summary, targets].append(sweep.type)
    rows = [
        [f"`{topic}`", _list_types(types), inputs, _list_targets(on)]
        for (topic, inputs, on), types in types_with.items()
    ]
    return table(["Sweep", "Types", "Inputs", "Targets"], rows)
