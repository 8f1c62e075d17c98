"""Ops on the scalar of each thread that only a `gpu.func` has: affine maps, and subgroup ops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.formats import FORMATS
from conformance.oracle import Op, Value, evaluate

from .arithmetic import compare, convert
from .control import sound_scalar
from .ir import Frame, Statement, Variable
from .lanes import choose, depending_on, take
from .scope import Scope

_DIVISIONS: dict[str, Callable[[Any, int], Any]] = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "ceildiv": lambda a, b: -(-a // b),
}
_REDUCTIONS = {"add": "addi", "mul": "muli", "xor": "xori", "minsi": "minsi", "maxui": "maxui"}


def divide_affinely(scope: Scope, x: Variable) -> Variable:
    x = convert(scope, convert(scope, x, "i32"), "index")
    r, divisor = scope.variable("index", None, x.may_be_poison), scope.random.randint(1, 9)
    # Stock's own lowering of `ceildiv` is wrong for the least integer.
    name = scope.random.choice([*_DIVISIONS][: 2 if "lower-affine" in scope.plan.passes else 3])

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        return [depending_on(Value("index", _DIVISIONS[name](frame[x].data, divisor)), frame[x])]

    text = f"{r} = affine.apply affine_map<(n) -> (n {name} {divisor})>({x})"
    return convert(scope, scope.add(text, [x], [r], meaning), "i32")


def reduce_cluster(scope: Scope, x: Variable) -> Variable:
    """Only some threads take part. A cluster lies within four lanes, which every subgroup has."""
    x = convert(scope, x, "i32") if x.element == "index" else x
    is_active = compare(scope, sound_scalar(scope), sound=True)
    r, type = scope.variable(x.element, None, poison=True), x.element
    kind = scope.random.choice(["maximumf", "minimumf"] if type in FORMATS else [*_REDUCTIONS])
    size, stride = scope.random.choice([(2, 1), (2, 2), (4, 1)])
    text = f"""{r} = scf.if {is_active} -> {type} {{
  {r}.all = gpu.subgroup_reduce {kind} {x} cluster(size = {size}, stride = {stride})
      : ({type}) -> {type}
  scf.yield {r}.all : {type}
}} else {{
  scf.yield {x} : {type}
}}"""

    def meaning(_: Statement, frame: Frame) -> list[Value]:
        op, total = Op(f"arith.{_REDUCTIONS.get(kind, kind)}", type), frame[x]
        for step in range(1, size):
            other = np.arange(frame.lanes) ^ step * stride
            (combined,) = evaluate(op, [total, take([frame[x]], other)], frame.options)
            counts = take([frame[is_active]], other)
            total = choose([total, combined], counts.data & 1, counts)
        return [choose([frame[x], total], frame[is_active].data & 1, frame[is_active])]

    return scope.add(text, [x, is_active], [r], meaning)
