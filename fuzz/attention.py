"""Adds `spirv_ext.attention`, and the op of IREE that becomes it."""

import math
from dataclasses import replace

import numpy as np

from conformance.attention import attention
from conformance.formats import FORMATS, Array
from conformance.inputs import moderate, nearest
from conformance.oracle import Value, bits_of

from .ir import Frame, Shape, Statement, Variable, types
from .lanes import depending_on_all
from .scope import Scope

_KEYS = (1, 2, 7, 32, 33, 70, 96, 130)
_LONG_KEYS = (1000, 4097, 4129)
_MOST_STEPS = 1 << 20
_TINY = 2.0**-30
"""No step on larger operands can meet a subnormal."""


def _any_float(scope: Scope) -> str:
    floats = [each for each in scope.plan.floats if bits_of(each) <= 32]
    return scope.random.choice([*floats, "f32"])


def _floats(scope: Scope, shape: Shape | None, element: str) -> Variable:
    """Mostly of ordinary numbers, since one NaN spoils a whole row."""
    if scope.depth or scope.chance(0.2):
        return scope.operand(element, shape)
    x = scope.input(element, shape)
    scope.plan.inputs[x] = moderate(element, x.size, scope.random.getrandbits(32), 2)
    return x


def _mask(scope: Scope, shape: Shape) -> Variable:
    """It may leave out long runs of keys, as padding does."""
    if scope.depth or scope.chance(0.3):
        return scope.operand("i1", shape)
    x = scope.input("i1", shape)
    first, last = sorted(scope.random.choices(range(shape[-1]), k=2))
    keys, noise = np.arange(x.size) % shape[-1], scope.plan.inputs[x] | scope.chance(0.5)
    scope.plan.inputs[x] = noise & (keys >= first) & (keys <= last)
    return x


def _queries(scope: Scope, x: Variable, shape: Shape) -> tuple[Variable, Shape]:
    """Whatever came before, where it suits, so that it is fused into the loads."""
    if len(shape) >= 3 and x.element in FORMATS and bits_of(x.element) <= 32:
        return x, shape
    choose = scope.random.choice
    shape = (*[2] * scope.chance(0.3), choose([1, 2, 4]), choose([1, 1, 3, 17, 33, 70]))
    shape = (*shape, choose([1, 3, 8, 16, 33]))
    return _floats(scope, shape, _any_float(scope)), shape


def _promised(result: Value, operands: list[Value], frame: Frame) -> Value:
    numbers = np.concatenate([x.data for x in operands if x.type in FORMATS])
    is_finite = np.isfinite(numbers).all() and np.abs(numbers).max() < 1 / _TINY
    may_flush = frame.options.denormals == "flush" and (np.abs(numbers[numbers != 0]) < _TINY).any()
    result = replace(
        result, defined=np.bool_(not may_flush), finite=np.isfinite(result.data) & is_finite
    )
    return replace(depending_on_all(result, operands), from_f32=True)


def add_attention(scope: Scope, x: Variable, shape: Shape) -> Variable:
    random = scope.random
    query, (*batch, heads, rows, depth) = _queries(scope, x, shape)
    groups = random.choice([n for n in range(1, heads + 1) if heads % n == 0])
    columns = random.choice([depth, depth, 1, 5, 12])
    most = _MOST_STEPS // (math.prod(batch) * heads * rows * (depth + columns))
    keys = random.choice([n for n in _KEYS + _LONG_KEYS * (not scope.depth) if n <= max(most, 1)])
    cache, scores = _any_float(scope), (*batch, heads, rows, keys)
    operands = {
        "query": query,
        "key": _floats(scope, (*batch, groups, keys, depth), cache),
        "value": _floats(scope, (*batch, groups, keys, columns), cache),
        "scale": scope.variable("f32", None),
    }
    scale = nearest("f32", np.array([random.choice([depth**-0.5, 1, -0.3, 0.01])]))
    text = f"{operands['scale']} = arith.constant {float(scale[0]):.9e} : f32"
    scope.add(text, [], [operands["scale"]], lambda *_: [Value.from_array("f32", scale)])

    element = _any_float(scope)
    output = scope.variable(element, (*scores[:-1], columns), poison=True)
    log_sums = scope.variable("f32", scores[:-1], poison=True)
    lines, given = [], list(operands.values())
    for name in "mask", "bias":
        if scope.chance(0.4):
            own = tuple(1 if scope.chance(0.4) else size for size in scores)
            y = _mask(scope, own) if name == "mask" else _floats(scope, own, _any_float(scope))
            # Only a static size of 1 repeats.
            static = scope.type_of(y.element, own, [n > 1 and n in scope.plan.dynamic for n in own])
            lines.append(f"{output}.{name} = tensor.cast {y} : {y.type} to {static}")
            operands[name] = y
            given.append(replace(y, name=f"{output}.{name}", type=static))
    causal = scope.chance(0.3)

    def meaning(statement: Statement, frame: Frame) -> list[Value]:
        def array(y: Variable) -> Array:
            return (frame[y].data != 0 if y.element == "i1" else frame[y].data).reshape(
                y.shape or ()
            )

        exact = attention(**{name: array(y) for name, y in operands.items()}, causal=causal)  # type: ignore[arg-type]
        saturates = frame.options.overflow == "saturate"
        rounded = FORMATS[element].round(exact[0].astype(np.float64).ravel(), saturate=saturates)
        results = Value(element, rounded), Value.from_array("f32", exact[1].ravel())
        sources = [frame[y] for y in operands.values()]
        return [_promised(each, sources, frame) for each in results[: len(statement.results)]]

    if not causal and groups == heads and len(given) < 6 and scope.chance(0.5):
        lines.append(_as_iree(scope, given, output))
        return scope.add("\n".join(lines), list(operands.values()), [output], meaning)
    named = "".join(f" {name} {y}" for name, y in [*zip(operands, given, strict=True)][3:])
    lines.append(
        f"{output}, {log_sums} = spirv_ext.attention {query}, {given[1]}, {given[2]}{named}"
        f"{' causal' * causal} : ({types(given)}) -> ({types([output, log_sums])})"
    )
    scope.add("\n".join(lines), list(operands.values()), [output, log_sums], meaning)
    return log_sums if scope.chance(0.15) else output


def _as_iree(scope: Scope, given: list[Variable], output: Variable) -> str:
    batch = "".join(f"b{dim}, " for dim in range(len(output.shape or ()) - 2))
    maps = [f"{batch}q, d", f"{batch}k, d", f"{batch}k, c", "", f"{batch}q, k"][: len(given)]
    listed = ", ".join(f"affine_map<({batch}q, k, d, c) -> ({x})>" for x in [*maps, f"{batch}q, c"])
    return f"""{output}.empty = tensor.empty({scope.dynamic_sizes(output.shape or ())}) : {output.type}
{output} = iree_linalg_ext.attention <indexing_maps = [{listed}]>
    ins({", ".join(map(str, given))} : {types(given)}) outs({output}.empty : {output.type}) {{
^score({output}.score: f32):
  iree_linalg_ext.yield {output}.score : f32
}} -> {output.type}"""
