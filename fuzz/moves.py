"""Adds the ops that move the elements of tensors and vectors, and change none."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.oracle import Value

from .control import mask_below, small_number
from .ir import Frame, Shape, Statement, Variable, names, types
from .lanes import depending_on, take
from .scope import BLOCK, THREADS, Scope

Move = Callable[[Scope, Variable, Shape], Variable]


def number_elements(variables: Sequence[Variable]) -> tuple[Array, list[Array]]:
    """With `variables` laid end to end: where each starts, and the position of each element."""
    starts = np.cumsum([0, *(x.size for x in variables)])
    numbered = [
        start + np.arange(x.size).reshape(x.shape or ())
        for start, x in zip(starts, variables, strict=False)
    ]
    return starts, numbered


def move(
    scope: Scope,
    text: str,
    operands: Sequence[Variable],
    rearrange: Callable[..., Any],
    dynamic: Sequence[bool] = (),
) -> Variable:
    """`rearrange` does in NumPy what `text` does, in which `$r` is the result and `$R` its type.

    If the op itself decides which sizes are `dynamic`, a cast to the usual type follows it.
    """
    starts, numbered = number_elements(operands)
    picks = np.asarray(rearrange(*numbered))
    sources = np.searchsorted(starts, picks.ravel(), "right") - 1

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        first, size = starts[sources], np.diff(starts)[sources]
        within = np.arange(frame.lanes)[:, None] * size + picks.ravel() - first
        return [take([frame[x] for x in operands], first * frame.lanes + within)]

    shape = None if " = vector.extract " in text and not picks.ndim else picks.shape
    result = scope.variable(operands[0].element, shape, any(x.may_be_poison for x in operands))
    own = scope.type_of(result.element, shape, dynamic)
    if own != result.type:
        text = text.replace("$r", "$r.own") + f"\n$r = tensor.cast $r.own : {own} to {result.type}"
    return scope.add(
        text.replace("$r", result.name).replace("$R", own), operands, [result], meaning
    )


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def _permutation(scope: Scope, shape: Shape) -> list[int]:
    return scope.random.sample(range(len(shape)), len(shape))


def _empty(scope: Scope, shape: Sequence[int]) -> str:
    return f"$r.e = tensor.empty({scope.dynamic_sizes(tuple(shape))}) : $R\n"


def _transpose_tensor(scope: Scope, x: Variable, shape: Shape) -> Variable:
    order = _permutation(scope, shape)
    text = _empty(scope, [shape[dim] for dim in order])
    text += f"$r = linalg.transpose ins({x} : {x.type}) outs($r.e : $R) permutation = {order}"
    return move(scope, text, [x], lambda a: a.transpose(order))


def broadcast_tensor(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim, size = scope.random.randint(0, len(shape)), scope.random.choice([1, 2, 3, 4, 8])
    text = _empty(scope, [*shape[:dim], size, *shape[dim:]])
    text += f"$r = linalg.broadcast ins({x} : {x.type}) outs($r.e : $R) dimensions = [{dim}]"
    return move(scope, text, [x], lambda a: np.expand_dims(a, dim).repeat(size, dim))


def _groups(rank: int, pair: int) -> list[list[int]]:
    """Groups of dimensions for a reshape, in which only `pair` and the next belong together."""
    return [[dim, dim + 1] if dim == pair else [dim] for dim in range(rank) if dim != pair + 1]


def _collapse(scope: Scope, x: Variable, shape: Shape) -> Variable:
    if len(shape) == 1:
        return _expand(scope, x, shape)
    groups = _groups(len(shape), scope.random.randrange(len(shape) - 1))
    sizes = [math.prod(shape[dim] for dim in group) for group in groups]
    dynamic = [any(shape[dim] in scope.plan.dynamic for dim in group) for group in groups]
    text = f"$r = tensor.collapse_shape {x} {groups} : {x.type} into $R"
    return move(scope, text, [x], lambda a: a.reshape(sizes), dynamic)


def _factors(scope: Scope, size: int) -> list[int]:
    factor = scope.random.choice([n for n in range(1, size + 1) if size % n == 0])
    return [size // factor, factor]


def _expand(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim = scope.random.randrange(len(shape))
    sizes = [*shape[:dim], *_factors(scope, shape[dim]), *shape[dim + 1 :]]
    dynamic = [size in scope.plan.dynamic for size in shape]
    dynamic.insert(dim + scope.chance(0.3), False)
    stated = ", ".join(f"%size{n}" if d else str(n) for n, d in zip(sizes, dynamic, strict=True))
    text = f"$r = tensor.expand_shape {x} {_groups(len(sizes), dim)} output_shape [{stated}]"
    return move(scope, f"{text} : {x.type} into $R", [x], lambda a: a.reshape(sizes), dynamic)


def _window(scope: Scope, shape: Shape, steps: Sequence[int]) -> tuple[list[slice], Shape]:
    window = []
    for size in shape:
        start = scope.random.randrange(size) if scope.chance(0.6) else 0
        stop = scope.random.randint(start + 1, size) if scope.chance(0.5) else size
        window.append(slice(start, stop, scope.random.choice(steps)))
    return window, tuple(len(range(part.start, part.stop, part.step)) for part in window)


def _tensor_window(scope: Scope, shape: Shape) -> tuple[tuple[slice, ...], Shape, str]:
    window, sizes = _window(scope, shape, [1, 1, 1, 2, 3])
    lists = [part.start for part in window], sizes, [part.step for part in window]
    return tuple(window), sizes, " ".join(f"[{', '.join(map(scope.size, x))}]" for x in lists)


def _extract_slice(scope: Scope, x: Variable, shape: Shape) -> Variable:
    window, _, text = _tensor_window(scope, shape)
    text = f"$r = tensor.extract_slice {x}{text} : {x.type} to $R"
    return move(scope, text, [x], lambda a: a[window])


def _replacing(where: Any) -> Callable[[Array, Array], Array]:
    def replaced(whole: Array, part: Array) -> Array:
        whole = whole.copy()
        whole[where] = part
        return whole

    return replaced


def _insert_slice(scope: Scope, x: Variable, shape: Shape) -> Variable:
    window, sizes, text = _tensor_window(scope, shape)
    part = scope.operand(x.element, sizes)
    text = f"$r = tensor.insert_slice {part} into {x}{text} : {part.type} into {x.type}"
    return move(scope, text, [x, part], _replacing(window))


def _pad(scope: Scope, x: Variable, shape: Shape) -> Variable:
    low, high = ([scope.random.choice([0, 0, 1, 3, 4]) for _ in shape] for _ in range(2))
    padding = scope.operand(x.element, None)
    indices = ", ".join(f"$r.i{dim}: index" for dim in range(len(shape)))
    text = f"$r = tensor.pad {x} low{low} high{high} {{\n^pad({indices}):\n"
    text += f"  tensor.yield {padding} : {x.element}\n}} : {x.type} to $R"
    widths = list(zip(low, high, strict=True))
    dynamic = [size in scope.plan.dynamic for size in shape]
    return move(
        scope, text, [x, padding], lambda a, b: np.pad(a, widths, constant_values=b), dynamic
    )


def _concat(scope: Scope, x: Variable, shape: Shape) -> Variable:
    dim = scope.random.randrange(len(shape))
    size = scope.random.choice([shape[dim], 1, 4, 5])
    parts = scope.random.sample([x, scope.operand(x.element, resized(shape, dim, size))], 2)
    dynamic = [n in scope.plan.dynamic for n in shape]
    dynamic[dim] |= size in scope.plan.dynamic
    text = f"$r = tensor.concat dim({dim}) {names(parts)} : ({types(parts)}) -> $R"
    return move(scope, text, parts, lambda *arrays: np.concatenate(arrays, dim), dynamic)


TENSOR_MOVES: Sequence[Move] = (
    _transpose_tensor,
    broadcast_tensor,
    _collapse,
    _expand,
    _extract_slice,
    _insert_slice,
    _pad,
    _concat,
)


def _transpose_vector(scope: Scope, x: Variable, shape: Shape) -> Variable:
    order = _permutation(scope, shape)
    text = f"$r = vector.transpose {x}, {order} : {x.type} to $R"
    return move(scope, text, [x], lambda a: a.transpose(order))


def broadcast_vector(scope: Scope, x: Variable, shape: Shape) -> Variable:
    sizes = (scope.random.choice([1, 2, 3]), *shape)
    text = f"$r = vector.broadcast {x} : {x.type} to $R"
    return move(scope, text, [x], lambda a: np.broadcast_to(a, sizes))


def _shape_cast(scope: Scope, x: Variable, _: Shape) -> Variable:
    sizes = _factors(scope, x.size)
    text = f"$r = vector.shape_cast {x} : {x.type} to $R"
    return move(scope, text, [x], lambda a: a.reshape(sizes))


def _shuffle(scope: Scope, x: Variable, shape: Shape) -> Variable:
    parts = [x, scope.operand(x.element, shape)]
    mask = scope.random.choices(range(2 * shape[0]), k=scope.random.randint(1, 4))
    text = f"$r = vector.shuffle {names(parts)} {mask} : {types(parts)}"
    return move(scope, text, parts, lambda *arrays: np.concatenate(arrays)[mask])


def _interleave(scope: Scope, x: Variable, shape: Shape) -> Variable:
    parts = [x, scope.operand(x.element, shape)]
    text = f"$r = vector.interleave {names(parts)} : {x.type} -> $R"
    return move(scope, text, parts, lambda *a: np.stack(a, -1).reshape(*shape[:-1], -1))


def _extract(scope: Scope, x: Variable, shape: Shape) -> Variable:
    at = scope.random.randrange(shape[0])
    return move(scope, f"$r = vector.extract {x}[{at}] : $R from {x.type}", [x], lambda a: a[at])


def _insert(scope: Scope, x: Variable, shape: Shape) -> Variable:
    at, part = scope.random.randrange(shape[0]), scope.operand(x.element, shape[1:] or None)
    text = f"$r = vector.insert {part}, {x}[{at}] : {part.type} into {x.type}"
    return move(scope, text, [x, part], _replacing(at))


def _strided_slice(scope: Scope, x: Variable, shape: Shape) -> Variable:
    window, sizes = _window(scope, shape, [1])
    place = f"offsets = {[part.start for part in window]}, strides = {[1] * len(shape)}"
    if scope.chance(0.5):
        text = f"$r = vector.extract_strided_slice {x} {{{place}, sizes = {list(sizes)}}}"
        return move(scope, f"{text} : {x.type} to $R", [x], lambda a: a[tuple(window)])
    part = scope.operand(x.element, sizes)
    text = f"$r = vector.insert_strided_slice {part}, {x} {{{place}}} : {part.type} into {x.type}"
    return move(scope, text, [x, part], _replacing(tuple(window)))


def look_up(scope: Scope, table: Variable, shape: Shape) -> Variable:
    """Reads one element of a tensor or a vector, at indices known only at run time."""
    indices = [small_number(scope, "index", mask_below(size)) for size in shape]

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        whole, at = frame.values[table], [frame[index] for index in indices]
        first = np.arange(frame.lanes) * table.size % len(whole.data)
        value = take([whole], first + np.ravel_multi_index([x.data for x in at], shape, "clip"))
        for index in at:
            value = depending_on(value, index)
        return [value]

    result = scope.variable(table.element, None, table.may_be_poison)
    text = f"{result} = tensor.extract {table}[{names(indices)}] : {table.type}"
    if scope.plan.kind == "gpu":
        text = (
            f"{result} = vector.extract {table}[{names(indices)}] : {result.type} from {table.type}"
        )
    return scope.add(text, [table, *indices], [result], meaning)


VECTOR_MOVES: Sequence[Move] = (
    _transpose_vector,
    broadcast_vector,
    _shape_cast,
    _shuffle,
    _interleave,
    _extract,
    _insert,
    _strided_slice,
    look_up,
)


def exchange(scope: Scope, x: Variable) -> Variable:
    """Passes a scalar to another thread through workgroup memory."""
    shift = scope.random.randrange(1, BLOCK)
    block, thread = np.divmod(np.arange(THREADS), BLOCK)
    picks = block * BLOCK + (thread + shift) % BLOCK
    r = scope.variable(x.element, None, x.may_be_poison)
    memory = f"memref<{BLOCK}x{x.element}, #gpu.address_space<workgroup>>"
    text = f"""{r}.shared = memref.alloc() : {memory}
{r}.own = gpu.thread_id x
{r}.other = affine.apply affine_map<(t) -> ((t + {shift}) mod {BLOCK})>({r}.own)
memref.store {x}, {r}.shared[{r}.own] : {memory}
gpu.barrier
{r} = memref.load {r}.shared[{r}.other] : {memory}
gpu.barrier"""
    return scope.add(text, [x], [r], lambda _, frame: [take([frame[x]], picks)])
