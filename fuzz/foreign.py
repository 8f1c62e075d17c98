"""Adds the scans, scatters and sorts of `tm_tensor` and `iree_linalg_ext`."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array
from conformance.oracle import Value

from .control import mask_below
from .exports import indices, pick
from .ir import Frame, Shape, Statement, Variable, declarations, types
from .lanes import depending_on_all, take
from .moves import Move
from .scope import Scope
from .structured import any_reduction_step, rows_along


def _dialect(scope: Scope) -> str:
    return scope.random.choice(["tm_tensor", "iree_linalg_ext"])


def _scan(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, dialect = scope.random.randrange(len(shape)), _dialect(scope)
    last = scope.operand(x.element, (*shape[:dim], *shape[dim + 1 :]))
    step = any_reduction_step(scope, x.element)
    rows = rows_along(shape, dim)

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        totals = [take([frame[x]], rows[0])]
        for row in rows[1:]:
            totals += step.run(frame, [totals[-1], take([frame[x]], row)], len(row))
        return [take(totals, np.argsort(rows.ravel()))]

    r = scope.variable(x.element, shape, poison=True)
    text = f"""{r}, {r}.last = {dialect}.scan dimension({dim}) inclusive(true)
    ins({x} : {x.type}) outs({x}, {last} : {types([x, last])}) {{
^step({declarations(step.arguments)}):
{step.mlir()}
  {dialect}.yield {step.results[0]} : {x.element}
}} -> {types([x, last])}"""
    return scope.add(text, [x, last], [r], meaning)


def _scatter(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Rows repeat, and some lie outside."""
    count = scope.random.choice([1, 3, 5, 12])
    rows = indices(scope, (count, 1), 2 * mask_below(shape[0]) + 1)
    updates = scope.operand(x.element, (count, 1, *shape[1:]))
    step = any_reduction_step(scope, x.element)
    (old, new), combines, width = step.arguments, scope.chance(0.5), x.size // shape[0]

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        whole = [take([frame[x]], row) for row in np.arange(x.size).reshape(-1, width)]
        for number, row in enumerate(frame[rows].data):
            update = take([frame[updates]], number * width + np.arange(width))
            if row < shape[0]:
                whole[row] = step.run(frame, [whole[row], update], width)[0] if combines else update
        return [depending_on_all(take(whole, np.arange(x.size)), [frame[rows]])]

    r = scope.variable(x.element, shape, poison=True)
    static = scope.type_of(rows.element, rows.shape, [count in scope.plan.dynamic, False])
    text = f"""{r}.rows = tensor.cast {rows} : {rows.type} to {static}
{r} = tm_tensor.scatter {{dimension_map = array<i64: 0>}} unique_indices(false)
    ins({updates}, {r}.rows : {updates.type}, {static}) outs({x} : {x.type}) {{
^step({declarations([new, old])}):
{step.mlir() if combines else ""}
  tm_tensor.yield {step.results[0] if combines else new} : {x.element}
}} -> {x.type}"""
    return scope.add(text, [x, rows, updates], [r], meaning)


def _sort(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Sorts by keys with many ties."""
    dim, dialect, keys = (
        scope.random.randrange(len(shape)),
        _dialect(scope),
        indices(scope, shape, 7),
    )
    predicate = scope.random.choice(["slt", "sle", "sgt", "uge"])
    text = f"""$r.keys, $r = {dialect}.sort dimension({dim}) outs({keys}, {x} : {types([keys, x])}) {{
^order($r.a: {keys.element}, $r.b: {keys.element}, $r.x: {x.element}, $r.y: {x.element}):
  $r.before = arith.cmpi {predicate}, $r.a, $r.b : {keys.element}
  {dialect}.yield $r.before : i1
}} -> {types([keys, x])}"""

    def ordered(array: Array, keys: Array) -> Array:
        order = np.argsort(keys if "l" in predicate else -keys, dim, "stable")
        return np.take_along_axis(array, order, dim)

    return pick(scope, text, [x], [keys], shape, ordered)


FOREIGN_OPS: Sequence[Move] = (_scan, _scatter, _sort)
"""Each keeps the shape."""
