"""Sends the vector of a `gpu.func` through private memory, by carried indices and by views."""

import numpy as np

from conformance.formats import FORMATS, Array
from conformance.oracle import Op, Value, bits_of, evaluate

from .control import small_number
from .ir import Frame, Statement, Variable
from .lanes import choose, take
from .scope import Scope


def _constants(r: Variable, **numbers: int) -> str:
    return "".join(f"{r}.{name} = arith.constant {n} : index\n" for name, n in numbers.items())


def _flat(x: Variable) -> str:
    return f"vector<{x.size}x{x.element}>"


def _flatten(r: Variable, x: Variable) -> str:
    return f"{r}.flat = vector.shape_cast {x} : {x.type} to {_flat(x)}\n"


def _rearranged(frame: Frame, x: Variable, picks: Array) -> Value:
    return take([frame[x]], np.arange(frame.lanes)[:, None] * x.size + picks)


def _add(scope: Scope, text: str, x: Variable, r: Variable, picks: Array) -> Variable:
    """`text` makes `.last` of `.flat`."""
    text = f"{_flatten(r, x)}{text}\n{r} = vector.shape_cast {r}.last : {_flat(x)} to {r.type}"
    return scope.add(text, [x], [r], lambda _, frame: [_rearranged(frame, x, picks)])


def walk(scope: Scope, x: Variable) -> Variable:
    """Loads from copies of `x` at a loop's counter, or at an index or a view that it carries."""
    random, r = scope.random, scope.variable(x.element, x.shape, x.may_be_poison)
    low, start = (random.choice([0, 0, 1, 2, 4, 8]) for _ in range(2))
    step, advance = (random.choice([1, 2, 3, 4, 4, 8]) for _ in range(2))
    trips = random.randint(1, 3)
    high, copies = low + trips * step - random.randrange(step), 32 // x.size + 2
    memory, flat = f"memref<{copies * x.size}x{x.element}>", _flat(x)
    window = f"memref<{x.size}x{x.element}, strided<[1], offset: ?>>"
    text = _constants(r, zero=0, low=low, high=high, step=step, start=start, advance=advance)
    loop = random.choice(
        [
            f"scf.for {r}.i = {r}.low to {r}.high step {r}.step",
            f"affine.for {r}.i = {low} to {high} step {step}",
        ]
    )
    source, at = random.choice(
        [
            (f"{r}.memory[{r}.i] : {memory}", low + (trips - 1) * step),
            (f"{r}.memory[{r}.p] : {memory}", start + (trips - 1) * advance),
            (f"{r}.view[{r}.zero] : {window}", start + (trips - 1) * advance),
        ]
    )
    types, cut = f"{flat}, index", f"[{x.size}] [1] : {memory} to {window}"
    results, carried = f"{r}.last, {r}.end", f"{r}.v = {r}.flat, {r}.p = {r}.start"
    text += f"""{r}.memory = memref.alloca() : {memory}
affine.for {r}.k = 0 to {copies} {{
  affine.vector_store {r}.flat, {r}.memory[{r}.k * {x.size}] : {memory}, {flat}
}}\n"""
    step_on, yielded = f"{r}.q = arith.addi {r}.p, {r}.advance : index", f"{r}.w, {r}.q"
    if window in source:
        text += f"{r}.first = memref.subview {r}.memory[{r}.start] {cut}\n"
        step_on += f"\n  {r}.next = memref.subview {r}.memory[{r}.q] {cut}"
        types, results = f"{types}, {window}", f"{results}, {r}.end_view"
        carried, yielded = f"{carried}, {r}.view = {r}.first", f"{yielded}, {r}.next"
    text += f"""{results} = {loop} iter_args({carried}) -> ({types}) {{
  {r}.w = vector.load {source}, {flat}
  {step_on}
  {loop.split(".")[0]}.yield {yielded} : {types}
}}"""
    return _add(scope, text, x, r, (at + np.arange(x.size)) % x.size)


def reallocate(scope: Scope, x: Variable) -> Variable:
    """Each trip of a loop fills a new array from the array of the trip before last."""
    r, size = scope.variable(x.element, x.shape, poison=True), x.size
    trips, turn = small_number(scope, "index", 7), scope.random.randrange(size)
    memory, allocate = f"memref<{size}x{x.element}>", scope.random.choice(["alloc", "alloca"])
    text = f"""{_flatten(r, x)}{_constants(r, zero=0, one=1)}{r}.first = memref.alloca() : {memory}
vector.store {r}.flat, {r}.first[{r}.zero] : {memory}, {_flat(x)}
{r}.ends:2 = scf.for {r}.i = {r}.zero to {trips} step {r}.one
    iter_args({r}.a = {r}.first, {r}.b = {r}.first) -> ({memory}, {memory}) {{
  {r}.new = memref.{allocate}() : {memory}
  affine.for {r}.k = 0 to {size} {{
    {r}.e = affine.load {r}.a[({r}.k + {turn}) mod {size}] : {memory}
    affine.store {r}.e, {r}.new[{r}.k] : {memory}
  }}
  scf.yield {r}.b, {r}.new : {memory}, {memory}
}}
{r}.last = vector.load {r}.ends#0[{r}.zero] : {memory}, {_flat(x)}
{r} = vector.shape_cast {r}.last : {_flat(x)} to {r.type}"""

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        turned = [_rearranged(frame, x, (np.arange(size) + n * turn) % size) for n in range(4)]
        return [choose(turned, (frame[trips].data & 7) // 2, frame[trips])]

    return scope.add(text, [x, trips], [r], meaning)


def move_bytes(scope: Scope, x: Variable) -> Variable:
    """Stores through one view of bytes, moves the bytes, and loads through another."""
    r, bits = scope.variable(x.element, x.shape, x.may_be_poison), bits_of(x.element)
    bits = 8 if bits in (1, 6) else bits
    length, skipped = -(-x.size * bits // 8), scope.random.choice([0, 2, 4])
    source, target = (scope.random.choice([0, 1, 2, 3, 4, 6, 8, 16]) for _ in range(2))
    raw, typed = f"memref<{length + 48}xi8>", f"memref<{x.size + skipped}x{x.element}>"
    part = f"memref<{x.size}x{x.element}, strided<[1], offset: {skipped}>>"
    text = _constants(r, zero=0, source=source, fixed=target)
    # The compiler cannot know that this is 0.
    hidden = f"{r}.y = gpu.block_id y\n{r}.target = arith.addi {r}.fixed, {r}.y : index\n"
    text += hidden if scope.chance(0.5) else _constants(r, target=target)
    text += f"""{r}.a = memref.alloca() : {raw}
{r}.b = memref.alloca() : {raw}
{r}.to = memref.view {r}.a[{r}.source][] : {raw} to {typed}
vector.store {r}.flat, {r}.to[{r}.zero] : {typed}, {_flat(x)}
affine.for {r}.k = 0 to {length} {{
  {r}.byte = affine.load {r}.a[{r}.k + {source}] : {raw}
  affine.store {r}.byte, {r}.b[{r}.k + {target + skipped * bits // 8}] : {raw}
}}
{r}.from = memref.view {r}.b[{r}.target][] : {raw} to {typed}
{r}.part = memref.subview {r}.from[{skipped}] [{x.size}] [1] : {typed} to {part}
{r}.last = vector.load {r}.part[{r}.zero] : {part}, {_flat(x)}"""
    return _add(scope, text, x, r, np.arange(x.size))


def reduce_in_parallel(scope: Scope, x: Variable) -> Variable:
    r, memory = scope.variable(x.element, None, x.may_be_poison), f"memref<{x.size}x{x.element}>"
    is_float = x.element in FORMATS
    kind = scope.random.choice(["maximumf", "minimumf"] if is_float else ["addi", "muli", "ori"])
    if x.element == "index":
        return walk(scope, x)
    text = f"""{_flatten(r, x)}{r}.memory = memref.alloca() : {memory}
affine.vector_store {r}.flat, {r}.memory[0] : {memory}, {_flat(x)}
{r} = affine.parallel ({r}.k) = (0) to ({x.size}) reduce ("{kind}") -> {x.element} {{
  {r}.e = affine.load {r}.memory[{r}.k] : {memory}
  affine.yield {r}.e : {x.element}
}}"""

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        total, *rest = (_rearranged(frame, x, np.array([k])) for k in range(x.size))
        for value in rest:
            (total,) = evaluate(Op(f"arith.{kind}", x.element), [total, value], frame.options)
        return [total]

    return scope.add(text, [x], [r], meaning)


MEMORY_MOVES = (walk, walk, reallocate, move_bytes, reduce_in_parallel)
