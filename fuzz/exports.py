"""Adds the idioms in which PyTorch's and JAX's exporters write slices, lookups and norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.oracle import Op, Value, evaluate

from .arithmetic import convert, with_number
from .control import mask_below, small_number
from .folds import fold
from .ir import Frame, Shape, Statement, Variable, declarations, names, types
from .lanes import depending_on_all, take
from .moves import Move, move, number_elements, resized
from .scope import Scope
from .structured import any_reduction_step, rows_along

_INT64_MAX = 2**63 - 1


def pick(
    scope: Scope,
    text: str,
    sources: Sequence[Variable],
    deciders: Sequence[Variable],
    shape: Shape,
    rearrange: Callable[..., Any],
) -> Variable:
    """As `move`, but `rearrange` also gets the numbers in `deciders`."""
    _, numbered = number_elements(sources)

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        numbers = [frame[x].data.reshape(x.shape or ()) for x in deciders]
        value = take([frame[x] for x in sources], np.asarray(rearrange(*numbered, *numbers)))
        return [depending_on_all(value, [frame[x] for x in deciders])]

    r = scope.variable(sources[0].element, shape, any(x.may_be_poison for x in sources))
    text = text.replace("$r", r.name).replace("$R", r.type)
    return scope.add(text, [*sources, *deciders], [r], meaning)


def indices(scope: Scope, shape: Shape, mask: int) -> Variable:
    """Front ends index with i64, whatever the target."""
    element = scope.random.choice(["i32", "i64"])
    return with_number(scope, "arith.andi", scope.operand(element, shape, sound=True), mask)


def _generic(
    inputs: Sequence[Variable], result: Variable, maps: Sequence[Sequence[int | None]], body: str
) -> str:
    """`None` in a map stands for a unit dimension. The loops that the result lacks reduce."""
    rank = max(map(len, maps))
    loops = ", ".join(f"d{dim}" for dim in range(rank))
    spelt = [", ".join("0" if dim is None else f"d{dim}" for dim in map) for map in maps]
    all_maps = ", ".join(f"affine_map<({loops}) -> ({map})>" for map in spelt)
    kinds = ", ".join('"parallel"' if dim in maps[-1] else '"reduction"' for dim in range(rank))
    return f"""linalg.generic {{indexing_maps = [{all_maps}], iterator_types = [{kinds}]}}
    ins({names(inputs)} : {types(inputs)}) outs({result} : {result.type}) {{
{body}
}} -> {result.type}"""


def normalize(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Reduces along one dimension, keeps it as 1, and combines each element with its total."""
    dim = scope.random.choice([len(shape) - 1, scope.random.randrange(len(shape))])
    every, kept = list(range(len(shape))), [None if n == dim else n for n in range(len(shape))]
    start = scope.operand(x.element, resized(shape, dim, 1))
    steps = [any_reduction_step(scope, x.element) for _ in range(2)]
    into, back = (
        f"^point({declarations(step.arguments[::-1])}{more}):\n{step.mlir()}\n"
        f"  linalg.yield {step.results[0]} : {x.element}"
        for step, more in zip(
            steps, ["", f", {start}.unused{x.name[1:]}: {x.element}"], strict=True
        )
    )

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        totals = fold(steps[0], frame, frame[start], (frame[x], rows_along(shape, dim)))
        spread = np.broadcast_to(np.arange(start.size).reshape(start.shape or ()), shape)
        return steps[1].run(frame, [take([totals], spread), frame[x]], x.size)

    totals = scope.variable(x.element, start.shape)
    r = scope.variable(x.element, shape, poison=True)
    text = f"{totals} = {_generic([x], start, [every, kept], into)}\n"
    text += f"{r} = {_generic([x, totals], x, [every, kept, every], back)}"
    return scope.add(text, [x, start], [r], meaning)


def _embed(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Looks up rows, and asserts that each exists."""
    count = scope.random.choice([1, 3, 8])
    rows = indices(scope, (count,), mask_below(shape[0]))
    sizes, rest = resized(shape, 0, count), range(1, len(shape))
    body = f"""^point($r.id: {rows.element}, $r.old: {x.element}):
  $r.0 = arith.index_cast $r.id : {rows.element} to index
  $r.ok = arith.cmpi slt, $r.0, $r.rows : index
  cf.assert $r.ok, "no such row"
"""
    body += "".join(f"  $r.{dim} = linalg.index {dim} : index\n" for dim in rest)
    at = ", ".join(f"$r.{dim}" for dim in range(len(shape)))
    body += f"  $r.x = tensor.extract {x}[{at}] : {x.type}\n  linalg.yield $r.x : {x.element}"
    text = f"$r.c = arith.constant 0 : index\n$r.rows = tensor.dim {x}, $r.c : {x.type}\n"
    text += f"$r.e = tensor.empty({scope.dynamic_sizes(sizes)}) : $R\n$r = "
    text += _generic([rows], Variable("$r.e", x.element, sizes, "$R"), [[0], [0, *rest]], body)
    return pick(scope, text, [x], [rows], sizes, lambda table, at: table[at])


def _gather(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, count = scope.random.randrange(len(shape)), scope.random.choice([2, 5])
    at = indices(scope, (count, 1), mask_below(shape[dim]))
    sizes = (count, *shape[:dim], *shape[dim + 1 :])
    static = scope.type_of(at.element, at.shape, [False, False])
    own = scope.type_of(x.element, sizes, [False, *(n in scope.plan.dynamic for n in sizes[1:])])
    text = f"$r.at = tensor.cast {at} : {at.type} to {static}\n"
    text += f"$r.own = tensor.gather {x}[$r.at] gather_dims([{dim}]) : ({x.type}, {static})"
    text += f" -> {own}\n$r = tensor.cast $r.own : {own} to $R"
    return pick(scope, text, [x], [at], sizes, lambda a, at: np.moveaxis(a, dim, 0)[at[:, 0]])


def _along(scope: Scope, shape: Shape, dim: int, offset: str, size: str, step: int = 1) -> str:
    """The brackets of a slice that takes all of the other dimensions."""
    rank = len(shape)
    columns = (
        (["0"] * rank, offset),
        (list(map(scope.size, shape)), size),
        (["1"] * rank, str(step)),
    )
    return " ".join(f"[{', '.join([*row[:dim], own, *row[dim + 1 :]])}]" for row, own in columns)


def _python_slice(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Bounds count from the end if negative, are clamped, and may be open."""
    dim, step = scope.random.randrange(len(shape)), scope.random.choice([1, 1, 2, 3])
    start, stop = (scope.random.randint(-shape[dim] - 2, shape[dim] + 2) for _ in range(2))
    stop = _INT64_MAX if scope.chance(0.5) else stop
    lines = [f"$r.{name} = arith.constant {n} : index" for name, n in [("c0", 0), ("dim", dim)]]
    lines += [f"$r.step = arith.constant {step} : index"]
    lines += [f"$r.size = tensor.dim {x}, $r.dim : {x.type}"]
    for name, bound, least in ("$r.start", start, "$r.c0"), ("$r.stop", stop, "$r.start"):
        lines += [
            f"{name}.given = arith.constant {bound} : index",
            f"{name}.back = arith.addi {name}.given, $r.size : index",
            f"{name}.negative = arith.cmpi slt, {name}.given, $r.c0 : index",
            f"{name}.either = arith.select {name}.negative, {name}.back, {name}.given : index",
            f"{name}.above = arith.maxsi {name}.either, {least} : index",
            f"{name} = arith.minsi {name}.above, $r.size : index",
        ]
    lines += ["$r.span = arith.subi $r.stop, $r.start : index"]
    lines += ["$r.count = arith.ceildivsi $r.span, $r.step : index"]
    window = _along(scope, shape, dim, "$r.start", "$r.count", step)
    text = "\n".join([*lines, f"$r = tensor.extract_slice {x}{window} : {x.type} to $R"])
    dynamic = [n == dim or size in scope.plan.dynamic for n, size in enumerate(shape)]
    where = (*[slice(None)] * dim, slice(start, stop, step))
    return move(scope, text, [x], lambda a: a[where], dynamic)


def _data_window(scope: Scope, shape: Shape) -> tuple[int, Variable, Shape, str]:
    dim = scope.random.randrange(len(shape))
    size = scope.random.randint(1, shape[dim])
    offset = small_number(scope, "index", mask_below(shape[dim] - size + 1))
    window = _along(scope, shape, dim, offset.name, scope.size(size))
    return dim, offset, resized(shape, dim, size), window


def _dynamic_slice(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, offset, sizes, window = _data_window(scope, shape)
    text = f"$r = tensor.extract_slice {x}{window} : {x.type} to $R"
    return pick(scope, text, [x], [offset], sizes, lambda a, n: a.take(n + range(sizes[dim]), dim))


def update_cache(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, offset, sizes, window = _data_window(scope, shape)
    part = scope.operand(x.element, sizes)

    def updated(whole: Array, part: Array, start: Array) -> Array:
        whole = whole.copy()
        whole[(*[slice(None)] * dim, slice(start, start + sizes[dim]))] = part
        return whole

    text = f"$r = tensor.insert_slice {part} into {x}{window} : {part.type} into {x.type}"
    return pick(scope, text, [x, part], [offset], shape, updated)


def _reshape(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """One of the two new sizes is left for the compiler to find."""
    known = scope.random.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
    sizes = scope.random.sample([known, -1], 2)
    text = "".join(f"$r.{n} = arith.constant {size} : i32\n" for n, size in enumerate(sizes))
    text += "$r.shape = tensor.from_elements $r.0, $r.1 : tensor<2xi32>\n"
    text += f"$r = tensor.reshape {x}($r.shape) : ({x.type}, tensor<2xi32>) -> $R"
    return move(scope, text, [x], lambda a: a.reshape(sizes), [True, True])


def _flatten_unsigned(scope: Scope, x: Variable, shape: Shape) -> Variable:
    if x.element not in ("i8", "i16", "i32", "i64"):
        x = convert(scope, x, "i8")
    dynamic = [any(size in scope.plan.dynamic for size in shape)]
    before = scope.type_of("u" + x.element, shape)
    after = scope.type_of("u" + x.element, (x.size,), dynamic)
    text = f"$r.u = builtin.unrealized_conversion_cast {x} : {x.type} to {before}\n"
    text += f"$r.f = tensor.collapse_shape $r.u [{list(range(len(shape)))}] : {before} into {after}"
    text += f"\n$r = builtin.unrealized_conversion_cast $r.f : {after} to $R"
    return move(scope, text, [x], np.ravel, dynamic)


def _add_two_bit_weights(scope: Scope, x: Variable, shape: Shape) -> Variable:
    x, is_signed = convert(scope, x, "i8"), scope.chance(0.5)
    codes = np.array(scope.random.choices(range(-2, 2), k=x.size))
    narrow, wide = (scope.type_of(each, shape, [False] * len(shape)) for each in ("i2", "i8"))
    r = scope.variable("i8", shape, x.may_be_poison)
    text = f"""{r}.codes = arith.constant dense<{codes.reshape(shape).tolist()}> : {narrow}
{r}.wide = arith.{"extsi" if is_signed else "extui"} {r}.codes : {narrow} to {wide}
{r}.weights = tensor.cast {r}.wide : {wide} to {r.type}
{r} = arith.addi {x}, {r}.weights : {r.type}"""
    weights = Value("i8", codes if is_signed else codes % 4)
    add = Op("arith.addi", "i8")
    return scope.add(text, [x], [r], lambda _, frame: evaluate(add, [frame[x], weights]))


def _add_complex(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """Makes x + iy, subtracts y + ix, and takes one part."""
    x = convert(scope, x, "f32")
    y, every = scope.operand("f32", shape), list(range(len(shape)))
    r, part = scope.variable("f32", shape, poison=True), scope.random.choice(["re", "im"])
    empty, pairs = (scope.variable("complex<f32>", shape) for _ in range(2))
    make = f"""^point({r}.x: f32, {r}.y: f32, {r}.old: complex<f32>):
  {r}.a = complex.create {r}.x, {r}.y : complex<f32>
  {r}.b = complex.create {r}.y, {r}.x : complex<f32>
  {r}.z = complex.sub {r}.a, {r}.b : complex<f32>
  linalg.yield {r}.z : complex<f32>"""
    split = f"""^point({r}.z: complex<f32>, {r}.old: f32):
  {r}.part = complex.{part} {r}.z : complex<f32>
  linalg.yield {r}.part : f32"""
    text = f"{empty} = tensor.empty({scope.dynamic_sizes(shape)}) : {empty.type}\n"
    text += f"{pairs} = {_generic([x, y], empty, [every] * 3, make)}\n"
    text += f"{r} = {_generic([pairs], x, [every] * 2, split)}"
    order, subtract = [x, y] if part == "re" else [y, x], Op("arith.subf", "f32")
    return scope.add(
        text,
        order,
        [r],
        lambda _, frame: evaluate(subtract, [frame[z] for z in order], frame.options),
    )


def _add_tosa(scope: Scope, x: Variable, shape: Shape) -> Variable:
    """A size of 1 broadcasts, also where it is known only at run time."""
    x = convert(scope, x, x.element if x.element in ("f16", "bf16", "i32") else "f32")
    sizes = tuple(1 if scope.chance(0.5) else size for size in shape)
    y, name = scope.operand(x.element, sizes), scope.random.choice(["add", "sub"])
    op = Op(f"arith.{name}{'f' if x.element in FORMATS else 'i'}", x.element)
    spread = np.broadcast_to(np.arange(math.prod(sizes)).reshape(sizes), shape)

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        return evaluate(op, [frame[x], take([frame[y]], spread)], frame.options)

    r = scope.variable(x.element, shape, x.may_be_poison or y.may_be_poison)
    text = f"{r} = tosa.{name} {x}, {y} : ({types([x, y])}) -> {r.type}"
    return scope.add(text, [x, y], [r], meaning)


EXPORTED_IDIOMS: Sequence[Move] = (
    normalize,
    normalize,
    _embed,
    _gather,
    _python_slice,
    _dynamic_slice,
    update_cache,
    _reshape,
    _flatten_unsigned,
    _add_two_bit_weights,
    _add_complex,
    _add_tosa,
)
