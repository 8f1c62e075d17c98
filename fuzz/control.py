"""Adds loops, branches and calls, each in all its spellings."""

from collections.abc import Callable, Sequence

import numpy as np

from conformance.formats import FORMATS
from conformance.oracle import Value

from .arithmetic import add_elementwise, compare, convert, with_number
from .ir import Frame, Region, Statement, Variable, declarations, names, types
from .lanes import choose
from .scope import Scope

MAX_DEPTH = 2
_MAX_TRIPS = 3

Fill = Callable[[Scope, int], None]
"""Adds a number of steps to a region."""


def grow(scope: Scope, steps: int) -> None:
    """Adds ops that treat all elements of a tensor alike, and so may stand in any region."""
    for _ in range(steps):
        x = scope.recent() or scope.constant(scope.any_element(), None)
        is_nested = scope.depth < MAX_DEPTH and scope.chance(0.12)
        (add_control_flow if is_nested else add_elementwise)(scope, x)


def _region(
    inner: Scope, arguments: Sequence[Variable], results: Sequence[Variable], fill: Fill = grow
) -> Region:
    fill(inner, inner.random.choice([0, 1, 1, 2]))
    yielded = []
    for result in results:
        x = inner.recent_of_shape(result.shape) or inner.operand(result.element, result.shape)
        yielded.append(convert(inner, x, result.element))
        # The next result takes something else.
        inner.visible = [x, *(y for y in inner.visible if y not in (x, yielded[-1]))]
    return Region(arguments, inner.statements, yielded)


def _inside(scope: Scope, x: Variable, last: Sequence[Variable], fill: Fill) -> Scope:
    """Under `grow`, the tensors in a loop or a branch all have one shape."""
    visible = [y for y in scope.visible if fill is not grow or y.shape in (None, x.shape)]
    return scope.nested([*visible, *last])


def _like(scope: Scope, variables: Sequence[Variable]) -> list[Variable]:
    return [scope.variable(x.element, x.shape, poison=True) for x in variables]


def sound_scalar(scope: Scope) -> Variable:
    """To branch on poison is undefined."""
    found = scope.recent(lambda x: x.shape is None and not x.may_be_poison)
    return found or scope.operand(scope.any_element(), None, sound=True)


def mask_below(size: int) -> int:
    """The greatest mask of low bits that is less than `size`."""
    return (1 << (size.bit_length() - 1)) - 1


def small_number(scope: Scope, element: str, mask: int) -> Variable:
    x = sound_scalar(scope)
    if x.element in FORMATS:
        x = compare(scope, x, sound=True)
    return with_number(scope, "arith.andi", convert(scope, x, element), mask)


def _run_loop(statement: Statement, frame: Frame) -> list[Value]:
    trips, *carried = (frame[x] for x in statement.operands)
    for trip in range(_MAX_TRIPS):
        counter = Value(trips.type, np.full(frame.lanes, trip))
        updated = statement.regions[0].run(frame, [counter, *carried])
        runs = (trip < trips.data).astype(int)
        carried = [choose(pair, runs, trips) for pair in zip(carried, updated, strict=True)]
    return carried


def add_loop(scope: Scope, values: Sequence[Variable], fill: Fill = grow) -> Variable:
    type = scope.random.choice(["index", "index", "i32", "i8"])
    trips = small_number(scope, type, _MAX_TRIPS)
    counter, carried, results = (
        scope.variable(type, None),
        _like(scope, values),
        _like(scope, values),
    )
    inner = _inside(scope, values[0], [counter, *carried], fill)
    region = _region(inner, [counter, *carried], results, fill)
    r, state, all_types = results[0], declarations([counter, *carried]), f"{type}, {types(values)}"
    starts = ", ".join(f"{a} = {b}" for a, b in zip(carried, values, strict=True))
    test = f"{r}.more = arith.cmpi slt, {counter}, {trips} : {type}"
    step = f"{r}.next = arith.addi {counter}, {r}.one : {type}"
    unsigned = scope.random.choice(["", "unsigned "])
    spellings = [
        (
            f"{names(results)} = scf.for {unsigned}{counter} = {r}.zero to {trips} step {r}.one"
            f" iter_args({starts}) -> ({types(values)}) : {type} {{\n"
            f"$body0\n  scf.yield $yield0 : {types(values)}\n}}"
        ),
        (
            f"{r}.end, {names(results)} = scf.while ({counter} = {r}.zero, {starts})"
            f" : ({all_types}) -> ({all_types}) {{\n"
            f"  {test}\n  scf.condition({r}.more) {names([counter, *carried])} : {all_types}\n"
            f"}} do {{\n^body({state}):\n$body0\n  {step}\n"
            f"  scf.yield {r}.next, $yield0 : {all_types}\n}}"
        ),
        (
            f"{names(results)} = scf.execute_region -> ({types(values)}) {{\n"
            f"  cf.br ^test({r}.zero, {names(values)} : {all_types})\n"
            f"^test({state}):\n  {test}\n  cf.cond_br {r}.more, ^body, ^done\n"
            f"^body:\n$body0\n  {step}\n  cf.br ^test({r}.next, $yield0 : {all_types})\n"
            f"^done:\n  scf.yield {names(carried)} : {types(values)}\n}}"
        ),
    ]
    text = f"{r}.zero = arith.constant 0 : {type}\n{r}.one = arith.constant 1 : {type}\n"
    text += scope.random.choices(spellings, [2, 1, 1])[0]
    return scope.add(text, [trips, *values], results, _run_loop, [region])


def _run_branch(statement: Statement, frame: Frame) -> list[Value]:
    """The regions are for 0, 1 and so on; the last is also for all other numbers."""
    decider = frame[statement.operands[0]]
    choice = np.minimum(np.abs(decider.data), len(statement.regions) - 1)
    outcomes = [region.run(frame, []) for region in statement.regions]
    return [choose(options, choice, decider) for options in zip(*outcomes, strict=True)]


def add_branch(scope: Scope, values: Sequence[Variable], fill: Fill = grow) -> Variable:
    results, all_types = _like(scope, values), types(values)
    arms = [f"{{\n$body{n}\n  scf.yield $yield{n} : {all_types}\n}}" for n in range(3)]
    if scope.chance(0.7):
        count, decider = 2, compare(scope, sound_scalar(scope), sound=True)
        structured = f"scf.if {decider} -> ({all_types}) {arms[1]} else {arms[0]}"
        jump = f"cf.cond_br {decider}, ^arm1, ^arm0"
    else:
        count, decider = 3, small_number(scope, "index", 3)
        structured = f"scf.index_switch {decider} -> {all_types}\n"
        structured += f"case 1 {arms[1]} case 0 {arms[0]} default {arms[2]}"
        jump = f"{results[0]}.n = arith.index_cast {decider} : index to i8\n"
        jump += f"  cf.switch {results[0]}.n : i8, [default: ^arm2, 0: ^arm0, 1: ^arm1]"
    joined = _like(scope, values)
    blocks = "".join(
        f"^arm{n}:\n$body{n}\n  cf.br ^join($yield{n} : {all_types})\n" for n in range(count)
    )
    unstructured = f"scf.execute_region -> ({all_types}) {{\n  {jump}\n{blocks}"
    unstructured += f"^join({declarations(joined)}):\n  scf.yield {names(joined)} : {all_types}\n}}"
    regions = [
        _region(_inside(scope, values[0], values, fill), [], results, fill) for _ in range(count)
    ]
    text = f"{names(results)} = {structured if scope.chance(0.7) else unstructured}"
    return scope.add(text, [decider], results, _run_branch, regions)


def _run_call(statement: Statement, frame: Frame) -> list[Value]:
    return statement.regions[0].run(frame, [frame[x] for x in statement.operands])


def _add_call(scope: Scope, values: Sequence[Variable]) -> Variable:
    parameters, results = _like(scope, values), _like(scope, values)
    region = _region(scope.nested(parameters), parameters, results)
    name = f"@{scope.plan.name}_{results[0].name[1:]}"
    sizes = [f"%size{n}" for n in sorted(scope.plan.dynamic.intersection(values[0].shape or ()))]
    helper = f"func.func private {name}({declarations(parameters)}"
    helper += "".join(f", {size}: index" for size in sizes)
    helper += f") -> ({types(results)}) {{\n$body0\n  return $yield0 : {types(results)}\n}}"
    text = f"{names(results)} = func.call {name}({', '.join([names(values), *sizes])})"
    text += f" : ({types(values)}{', index' * len(sizes)}) -> ({types(results)})"
    return scope.add(text, values, results, _run_call, [region], helper)


def add_control_flow(scope: Scope, x: Variable) -> Variable:
    values = [x]
    if scope.chance(0.35):
        values.append(
            scope.operand(x.element if scope.chance(0.6) else scope.any_element(), x.shape)
        )
    if scope.chance(1 / 7):
        return _add_call(scope, values)
    return scope.random.choice([add_loop, add_branch])(scope, values, grow)
