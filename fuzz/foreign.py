"""Adds the scans, scatters and sorts of `tm_tensor` and `iree_linalg_ext`, argmax and attention."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.inputs import nearest
from conformance.oracle import Op, Value

from .arithmetic import apply
from .attention import add_attention
from .control import mask_below
from .exports import indices, pick
from .ir import Frame, Region, Shape, Statement, Variable, declarations, names, types
from .lanes import depending_on_all, take
from .moves import Move
from .scope import Scope
from .structured import any_reduction_step, combiner, reduction_step, rows_along


def _dialect(scope: Scope) -> str:
    return scope.random.choice(["tm_tensor", "iree_linalg_ext"])


def _running_totals(step: Region, frame: Frame, terms: list[Value], is_tree: bool) -> list[Value]:
    """Each later node of the tree adds the total of its elder siblings to all its own totals."""
    element, width = terms[0].type, len(terms[0].data)

    def add(total: Value, term: Value) -> Value:
        return step.run(frame, [total, term], width)[0]

    totals = terms[:1]
    for number, term in enumerate(terms[1:], 1):
        before = totals[-1]
        if is_tree and number % 32 == 0:
            before = Value.from_array(element, nearest(element, -np.zeros(width)))
        totals.append(add(before, term))
    size = 32
    while is_tree and size < len(terms):
        for number in range(len(terms)):
            if (first := number - number % size) % (128 * size):
                totals[number] = add(totals[first - 1], totals[number])
        size *= 128
    return totals


def _scan(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, dialect = scope.random.randrange(len(shape)), _dialect(scope)
    last = scope.operand(x.element, (*shape[:dim], *shape[dim + 1 :]))
    kind, op = combiner(scope, x.element)
    step = reduction_step(scope, op, scope.variable(x.element, None))
    rows = rows_along(shape, dim)
    is_sum = kind == "add" and x.element in FORMATS and FORMATS[x.element].signed

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        terms = [take([frame[x]], row) for row in rows]
        is_tree = is_sum and frame.options.sums == "tree"
        totals = _running_totals(step, frame, terms, is_tree)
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
    count = scope.random.choice([1, 3, 12, 17, 70])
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
    """Sorts by keys with many ties, and may keep only the first elements, as top-k does."""
    dim, dialect, keys = (
        scope.random.randrange(len(shape)),
        _dialect(scope),
        indices(scope, shape, 7),
    )
    predicate = scope.random.choice(["slt", "sle", "sgt", "uge"])
    count = scope.random.choice([shape[dim], scope.random.randint(1, shape[dim])])
    kept = (*shape[:dim], count, *shape[dim + 1 :])
    whole = "$r" if kept == shape else "$r.all"
    text = f"""$r.keys, {whole} = {dialect}.sort dimension({dim}) outs({keys}, {x} : {types([keys, x])}) {{
^order($r.a: {keys.element}, $r.b: {keys.element}, $r.x: {x.element}, $r.y: {x.element}):
  $r.before = arith.cmpi {predicate}, $r.a, $r.b : {keys.element}
  {dialect}.yield $r.before : i1
}} -> {types([keys, x])}"""
    if kept != shape:
        text += f"""
$r = tensor.extract_slice $r.all{[0] * len(kept)} [{", ".join(map(scope.size, kept))}]
    {[1] * len(kept)} : {x.type} to $R"""

    def ordered(array: Array, keys: Array) -> Array:
        order = np.argsort(keys if "l" in predicate else -keys, dim, "stable")
        return np.take_along_axis(array, np.take(order, range(count), dim), dim)

    return pick(scope, text, [x], [keys], kept, ordered)


def _argmax(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Any comparison and any extremum, so some bodies are no argmax, and must keep their order."""
    random, dim, element = scope.random, scope.random.randrange(len(shape)), x.element
    kept = (*shape[:dim], *shape[dim + 1 :])
    starts = [scope.operand(element, kept), scope.operand("i32", kept)]
    inner = scope.nested([])
    index, term, best, at = (
        scope.variable(each, None, poison=True) for each in ("i32", element, element, "i32")
    )
    relation = random.choice(["gt", "gt", "ge", "lt", "le"])
    sense = "max" if ("g" in relation) == scope.chance(0.9) else "min"
    if element in FORMATS:
        compare = Op("arith.cmpf", "i1", random.choice("ooou") + relation)
        extremum = sense + random.choice(["imumf", "numf"])
    else:
        sign = random.choice("su")
        compare = Op("arith.cmpi", "i1", sign + relation)
        extremum = f"{sense}{sign}i"
    better = apply(inner, compare, [term, best])
    if scope.chance(0.5):
        value = apply(inner, Op(f"arith.{extremum}", element), [term, best])
    else:
        value = apply(inner, Op("arith.select", element), [better, term, best])
    place = apply(inner, Op("arith.select", "i32"), [better, index, at])
    step = Region([index, term, best, at], inner.statements, [value, place])

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        state = [frame[each] for each in starts]
        for number, row in enumerate(rows_along(shape, dim)):
            position = Value("i32", np.full(len(row), number))
            state = step.run(frame, [position, take([frame[x]], row), *state], len(row))
        return state

    loops = [f"d{loop}" for loop in range(len(shape))]
    maps = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>"
        for each in (loops, *[loops[:dim] + loops[dim + 1 :]] * 2)
    )
    kinds = ", ".join('"reduction"' if loop == loops[dim] else '"parallel"' for loop in loops)
    results = [scope.variable(each.element, kept, poison=True) for each in starts]
    text = f"""{names(results)} = linalg.generic
    {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
    ins({x} : {x.type}) outs({names(starts)} : {types(starts)}) {{
^step({declarations([term, best, at])}):
  {index}.loop = linalg.index {dim} : index
  {index} = arith.index_cast {index}.loop : index to i32
{step.mlir()}
  linalg.yield {value}, {place} : {element}, i32
}} -> ({types(starts)})"""
    scope.add(text, [x, *starts], results, meaning)
    return random.choice(results)


FOREIGN_OPS: Sequence[Move] = (_scan, _scatter, _sort, _argmax, add_attention)
