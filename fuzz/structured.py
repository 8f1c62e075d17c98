"""Adds `linalg.generic`, with broadcasts, transposes and reductions, and vector reductions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.oracle import Op, Value

from .arithmetic import apply, convert
from .control import grow
from .folds import fold
from .ir import Frame, Region, Shape, Statement, Variable, declarations, names, types
from .lanes import take
from .moves import look_up
from .scope import Scope

# The kinds of `vector.reduction`, and their ops.
_FLOAT_KINDS = {"add": "addf", "mul": "mulf"}
_FLOAT_KINDS |= {kind: kind for kind in ("maximumf", "minimumf", "maxnumf", "minnumf")}
_INTEGER_KINDS = {kind: kind + "i" for kind in ("add", "mul", "and", "or", "xor")}
_INTEGER_KINDS |= {kind: kind for kind in ("maxsi", "minsi", "maxui", "minui")}


def combiner(scope: Scope, element: str) -> tuple[str, Op]:
    kinds = _FLOAT_KINDS if element in FORMATS else _INTEGER_KINDS
    kind = scope.random.choice(["add", "add", *kinds])
    return kind, Op(f"arith.{kinds[kind]}", element)


def reduction_step(scope: Scope, op: Op, term: Variable, flags: Sequence[str] = ()) -> Region:
    """The region that adds `term` to a running result."""
    inner, total = scope.nested([]), scope.variable(term.element, None, poison=True)
    result = apply(inner, op, scope.random.sample([total, term], 2), flags)
    return Region([total, term], inner.statements, [result])


def any_reduction_step(scope: Scope, element: str) -> Region:
    return reduction_step(scope, combiner(scope, element)[1], scope.variable(element, None))


def rows_along(shape: Shape, dim: int) -> Array:
    """Row `n` holds the positions of the elements whose index along `dim` is `n`."""
    return np.moveaxis(np.arange(math.prod(shape)).reshape(shape), dim, 0).reshape(shape[dim], -1)


def add_vector_reduction(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim = scope.random.randrange(len(shape))
    kept = (*shape[:dim], *shape[dim + 1 :])
    start = scope.operand(x.element, kept or None)
    kind, op = combiner(scope, x.element)
    step = reduction_step(scope, op, scope.variable(x.element, None))

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        picks = np.moveaxis(np.arange(frame.lanes * x.size).reshape(-1, *shape), dim + 1, 0)
        terms = frame[x], picks.reshape(shape[dim], -1)
        return [fold(step, frame, frame[start], terms, is_chain=True)]

    r = scope.variable(x.element, start.shape, x.may_be_poison or start.may_be_poison)
    text = f"{r} = vector.multi_reduction <{kind}>, {x}, {start} [{dim}] : {x.type} to {r.type}"
    if not kept and scope.chance(0.7):
        text = f"{r} = vector.reduction <{kind}>, {x}, {start} : {x.type} into {r.type}"
    return scope.add(text, [x, start], [r], meaning)


def _some_loops(scope: Scope, loops: Sequence[int], count: int) -> list[int]:
    chosen = scope.random.sample(loops, count)
    return chosen if scope.chance(0.3) else sorted(chosen)


def add_generic(scope: Scope, x: Variable, shape: Shape, long: Sequence[int] = ()) -> Variable:
    """`x` spans the first loops. Another input may bring one more, as in a matrix product.

    The loops in `long` reduce, and most often by a sum.
    """
    sizes = (*shape, scope.random.choice([2, 3, 4, 5])) if scope.chance(0.2) or not shape else shape
    loops = range(len(sizes))
    inputs, maps = [x], [list(range(len(shape)))]
    if sizes != shape or scope.chance(0.5):
        dims = _some_loops(scope, loops, scope.random.randint(0, len(sizes)))
        maps.append(dims + [n for n in loops[len(shape) :] if n not in dims])
        element = x.element if scope.chance(0.6) else scope.any_element()
        inputs.append(scope.operand(element, tuple(sizes[dim] for dim in maps[-1])))
    reduced = _some_loops(scope, loops, scope.random.choice([0, 0, 1, 1, 1, 2]) % (len(sizes) + 1))
    if len(reduced) == 1 and shape and scope.chance(0.5):
        reduced = [len(shape) - 1]
    reduced = list(long) or reduced
    parallel = [dim for dim in loops if dim not in reduced]
    kept = _some_loops(scope, parallel, len(parallel))
    # Lanes run through the reduction loops, and within each step through the result.
    order = [*sorted(reduced), *kept]

    arguments = [scope.variable(y.element, None, y.may_be_poison) for y in inputs]
    index, indexed = scope.variable("index", None), scope.random.choice(loops)
    captured = [y for y in scope.visible if y.shape is None]
    inner = scope.nested([*captured, *([index] if scope.chance(0.3) else []), *arguments[::-1]])
    table = scope.recent(lambda y: bool(y.shape) and y.size > 0)
    if table and table.shape and scope.chance(0.15):
        look_up(inner, table, table.shape)
    term = inner.visible[-1]
    if len(arguments) == 2:
        operands = [term, convert(inner, arguments[1], term.element)]
        apply(inner, combiner(scope, term.element)[1], operands)
    grow(inner, scope.random.choice([0, 0, 1, 2]))
    term = inner.visible[-1]
    op, flags = combiner(scope, term.element)[1], []
    if long and scope.chance(0.8):
        term = convert(inner, term, term.element if term.element in FORMATS else "f32")
        op = Op("arith.addf", term.element)
    if reduced and term.element not in FORMATS and scope.chance(0.35):
        # Small whole terms, whose sum is the same in any order.
        term = convert(inner, convert(inner, term, "i4"), "f32")
        op, flags = Op("arith.addf", "f32"), ["reassoc"]
    body = Region([index, *arguments], inner.statements, [term])
    start = scope.operand(term.element, tuple(sizes[dim] for dim in kept))
    step = reduction_step(scope, op, replace(term, name="$yield0"), flags)
    accumulates = bool(reduced) or scope.chance(0.2)

    def meaning(statement: Statement, frame: Frame) -> list[Value]:
        count = math.prod(sizes)
        points = np.indices([sizes[dim] for dim in order]).reshape(len(order), count)
        at = dict(zip(order, points, strict=True))
        values = [Value("index", at[indexed])]
        for operand, dims in zip(inputs, maps, strict=True):
            picks = np.zeros(count, int)
            for dim in dims:
                picks = picks * sizes[dim] + at[dim]
            values.append(take([frame[operand]], picks))
        if count == 0:
            return [frame[start]]
        (terms,) = statement.regions[0].run(frame, values, count)
        rows = np.arange(count).reshape(-1, start.size)
        return [fold(step, frame, frame[start], (terms, rows)) if accumulates else terms]

    def spell(dims: Sequence[int]) -> str:
        return "(" + ", ".join(f"d{dim}" for dim in dims) + ")"

    all_maps = ", ".join(f"affine_map<{spell(loops)} -> {spell(m)}>" for m in (*maps, kept))
    kinds = ", ".join('"reduction"' if dim in reduced else '"parallel"' for dim in loops)
    r = scope.variable(start.element, start.shape, poison=True)
    last = (
        f"{step.mlir()}\n  linalg.yield {step.results[0]}"
        if accumulates
        else "linalg.yield $yield0"
    )
    text = f"""{r} = linalg.generic {{indexing_maps = [{all_maps}], iterator_types = [{kinds}]}}
    ins({names(inputs)} : {types(inputs)}) outs({start} : {start.type}) {{
^point({declarations([*arguments, step.arguments[0]])}):
  {index} = linalg.index {indexed} : index
$body0
  {last} : {r.element}
}} -> {r.type}"""
    return scope.add(text, [*inputs, start], [r], meaning, [body])


def add_product(
    scope: Scope, x: Variable, shape: Shape, widths: Sequence[int] = (130, 257, 352)
) -> Variable:
    """Sums over the last dimension of `x`. The default counts of columns are usually tiled."""
    *outer, depth = shape
    columns, is_transposed = scope.random.choice(widths), scope.chance(0.5)
    y = scope.operand(x.element, (columns, depth) if is_transposed else (depth, columns))
    start = scope.operand(x.element, (*outer, columns))
    inner, suffix = scope.nested([]), "f" if x.element in FORMATS else "i"
    a, b, total = (scope.variable(x.element, None, poison=True) for _ in range(3))
    # The oracle's fma of f64 is too slow for so many.
    if x.element in FORMATS and x.element != "f64" and scope.chance(0.5):
        sum = apply(inner, Op("math.fma", x.element), [a, b, total])
    else:
        product = apply(inner, Op(f"arith.mul{suffix}", x.element), [a, b])
        sum = apply(inner, Op(f"arith.add{suffix}", x.element), [total, product])
    step = Region([total, a, b], inner.statements, [sum])

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        row, column = np.divmod(np.arange(start.size), columns)
        k = np.arange(depth)[:, None]
        at = column * depth + k if is_transposed else k * columns + column
        return [fold(step, frame, frame[start], (frame[x], row * depth + k), (frame[y], at))]

    rows = "".join(f"d{dim}, " for dim in range(len(outer)))
    maps = [f"{rows}k", "n, k" if is_transposed else "k, n", f"{rows}n"]
    all_maps = ", ".join(f"affine_map<({rows}n, k) -> ({each})>" for each in maps)
    kinds = '"parallel", ' * len(shape) + '"reduction"'
    r = scope.variable(x.element, start.shape, poison=True)
    text = f"""{r} = linalg.generic {{indexing_maps = [{all_maps}], iterator_types = [{kinds}]}}
    ins({names([x, y])} : {types([x, y])}) outs({start} : {start.type}) {{
^point({declarations([a, b, total])}):
{step.mlir()}
  linalg.yield {sum} : {x.element}
}} -> {r.type}"""
    return scope.add(text, [x, y, start], [r], meaning)
