"""Makes the program that a seed and a number stand for."""

import math
from random import Random
from typing import Literal

from conformance.formats import FORMATS, SMALL_FLOATS
from conformance.oracle import Options

from . import moves
from .arithmetic import add_elementwise, add_inexact
from .control import MAX_DEPTH, add_branch, add_control_flow, add_loop
from .exports import EXPORTED_IDIOMS, normalize, update_cache
from .foreign import FOREIGN_OPS
from .ir import Region, Shape, Variable
from .memory import MEMORY_MOVES
from .program import Program
from .scope import Kind, Plan, Scope
from .structured import add_generic, add_product, add_vector_reduction
from .threads import divide_affinely, reduce_cluster

# Programs that follow each other share their options and targets, so that one module holds them.
BATCH = 20

_DENORMALS: list[Literal["preserve", "flush", "exact"]] = ["flush", "exact"]
_DENORMALS += ["preserve"] * 5
_SIZES = (1, 2, 3, 3, 4, 4, 5, 7, 8, 8, 12, 16, 17, 32, 33, 70, 96, 130)
# Sums of more than one group of blocks, or just one.
_LONG_SIZES = (1000, 4096, 4097, 4129, 8300)
_VECTORS = ((1,), (2,), (2,), (3,), (3,), (4,), (4,), (5,), (8,), (2, 2), (2, 3), (3, 1, 2))
_MAX_ELEMENTS = {"tensor": 1200, "gpu": 8}
# Stock passes for a `gpu.func` to go through first. The second kind fold constants, which is
# wrong for most small floats and for a 32-bit `index`.
_PASSES = ("cse", "loop-invariant-code-motion", "control-flow-sink", "convert-scf-to-cf")
_FOLDING_PASSES = ("expand-strided-metadata", "fold-memref-alias-ops", "lower-affine")


def _first_shape(scope: Scope) -> Shape | None:
    random = scope.random
    if scope.plan.kind == "gpu":
        return random.choice([(16,), (32,)] if scope.chance(0.01) else [*_VECTORS, *[None] * 16])
    while True:
        rank = random.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4])
        shape = tuple(0 if scope.chance(0.01) else random.choice(_SIZES) for _ in range(rank))
        if math.prod(max(size, 1) for size in shape) <= _MAX_ELEMENTS["tensor"]:
            return shape


def _has_room(x: Variable) -> bool:
    return bool(x.shape) and 0 < x.size <= _MAX_ELEMENTS["tensor"]


def _add_any_steps(scope: Scope, steps: int) -> None:
    """Fills the region of a loop or a branch with tensor ops of any kind."""
    for _ in range(steps):
        _add_step(scope, scope.recent(lambda x: x.shape is not None) or scope.visible[-1])
    x = scope.recent(_has_room)
    if x and x.shape:
        scope.random.choice([normalize, update_cache])(scope, x, x.shape)


def _add_exported(scope: Scope, x: Variable, shape: Shape) -> Variable:
    if scope.chance(0.2) and scope.depth < MAX_DEPTH:
        # The condition or the count of trips then comes from data.
        if scope.chance(0.5):
            moves.look_up(scope, x, shape)
        values = list(dict.fromkeys([x, scope.recent(_has_room) or x]))
        return scope.random.choice([add_loop, add_branch])(scope, values, _add_any_steps)
    # The stock parser, which reads what goes through stock passes, knows no foreign ops.
    is_foreign = not scope.plan.passes and scope.chance(0.2)
    return scope.random.choice(FOREIGN_OPS if is_foreign else EXPORTED_IDIOMS)(scope, x, shape)


def _add_step(scope: Scope, x: Variable) -> Variable:
    is_kernel, shape = scope.plan.kind == "gpu", x.shape
    is_small = math.prod(max(size, 1) for size in shape or ()) <= _MAX_ELEMENTS[scope.plan.kind]
    if scope.chance(0.18 if is_kernel else 0.08):
        return add_control_flow(scope, x)
    if is_kernel and shape is None and scope.plan.has_subgroups and scope.chance(0.25):
        return reduce_cluster(scope, x)
    if is_kernel and shape is None and scope.chance(0.05):
        return divide_affinely(scope, x)
    if is_kernel and shape and is_small and scope.chance(0.3):
        return scope.random.choice(MEMORY_MOVES)(scope, x)
    if is_kernel and shape is None and scope.chance(0.08):
        return (
            moves.exchange(scope, x) if scope.chance(0.5) else moves.broadcast_vector(scope, x, ())
        )
    if is_kernel and shape and is_small and scope.chance(0.4):
        return scope.random.choice([*moves.VECTOR_MOVES, add_vector_reduction])(scope, x, shape)
    if (
        not is_kernel
        and shape
        and len(shape) > 1
        and x.size >= 96
        and _has_room(x)
        and scope.chance(0.1)
    ):
        return add_product(scope, x, shape)
    if not is_kernel and shape and _has_room(x) and scope.chance(0.35):
        return _add_exported(scope, x, shape)
    if not is_kernel and shape is not None and is_small and scope.chance(0.7):
        # MLIR refuses a slice of a dimension of static size 0.
        if not shape or 0 in shape or scope.chance(0.45):
            return add_generic(scope, x, shape)
        return scope.random.choice(moves.TENSOR_MOVES)(scope, x, shape)
    return add_elementwise(scope, x)


def _add_long_sum(scope: Scope) -> Variable:
    """Along memory or across it, over one loop or two, in a norm or in a product."""
    random = scope.random
    length, rows = random.choice(_LONG_SIZES), random.choice([1, 2, 3, 8, 17])
    layouts = [((length,), [0]), ((length, rows), [0]), ((70, rows, 65), [0, 2])]
    shape, long = random.choice([*layouts, *[((rows, length), [1])] * 3])
    x = scope.input(random.choice(scope.plan.floats), shape)
    if long == [1] and scope.chance(0.5):
        return add_product(scope, x, shape, (1, 5, 33))
    return normalize(scope, x, shape) if scope.chance(0.2) else add_generic(scope, x, shape, long)


def generate(seed: int, number: int, uses_stock_passes: bool = True) -> Program:
    shared = Random(f"{seed} batch {number // BATCH}")
    options = Options(
        "saturate" if shared.random() < 0.2 else "ieee",
        shared.choice(_DENORMALS),
        "sequential" if shared.random() < 0.25 else "tree",
    )
    random = Random(f"{seed} {number}")
    # With few types in a program, its values meet more often.
    floats = [*random.sample(SMALL_FLOATS, 2), random.choice(["f32", "f32", "bf16", "f16"])]
    integers = random.sample(["i1", "i4", "i8", "i16", "i32", "index"], 2)
    is_wide, has_subgroups = shared.random() < 0.15, shared.random() < 0.2
    chosen = shared.sample(_PASSES + _FOLDING_PASSES, shared.choice([0, 0, 0, 0, 1, 2]))
    chosen = chosen if uses_stock_passes else []
    if set(chosen) & set(_FOLDING_PASSES):
        floats, integers = ["f16", "bf16", "f32"], ["i8", "i32"]
    if is_wide:
        floats += ["f64"] * (shared.random() < 0.5)
        integers.append("i64")
    kind: Kind = "tensor" if random.random() < 0.4 else "gpu"
    share = random.choice([0, 0.5, 1]) if kind == "tensor" else 0
    dynamic = frozenset(size for size in (*range(140), *_LONG_SIZES) if random.random() < share)
    passes = ",".join(chosen)
    plan = Plan(f"p{number}", kind, random, floats, integers, dynamic, passes, has_subgroups)
    scope = Scope(plan)

    if kind == "tensor" and scope.chance(0.1):
        made = [_add_long_sum(scope)]
    else:
        made = [scope.input(scope.any_element(), _first_shape(scope))]
    for _ in range(random.choice([1, 2, 2, 3, 3] if kind == "tensor" else [1, 2, 3, 3, 4])):
        made.append(_add_step(scope, made[-1] if scope.chance(0.8) else scope.recent() or made[-1]))
    last = made[-1]
    # Vulkan has no f64 functions.
    if last.element in FORMATS and last.element != "f64" and scope.chance(0.06):
        made.append(add_inexact(scope, last))

    used = Region([], scope.statements, []).uses()
    results = [x for x in scope.visible if x == made[-1] or (x in made and x not in used)]
    if scope.chance(0.25):
        results.append(random.choice(scope.visible))
    body = Region([], scope.statements, list(dict.fromkeys(results)))
    return Program(number, kind, options, plan.inputs, body, passes).pruned()
