"""Makes the host function that a seed and a number stand for.

Other programs test the arithmetic. These test that each element goes where it should, so they hold
small whole numbers of one type.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from typing import Any

import numpy as np

from conformance.inputs import nearest

from .generator import BATCH
from .host_program import HostProgram, Step, run
from .ir import UndefinedBehaviourError
from .memrefs import Memref, State
from .spellings import SPELLINGS, Work, as_launch_of_kernel, in_bands, nest

_INTEGER_OPS = {"arith.addi": np.add, "arith.subi": np.subtract, "arith.xori": np.bitwise_xor}
_FLOAT_OPS = {"arith.addf": np.add, "arith.subf": np.subtract, "arith.maximumf": np.maximum}
_SIZES = (3, 4, 5, 8, 9, 16, 19, 40)
_PASSES = (
    "canonicalize",
    "cse",
    "convert-linalg-to-loops",
    "convert-linalg-to-parallel-loops",
    "fold-memref-alias-ops",
    "gpu-kernel-outlining",
    "loop-invariant-code-motion",
    "expand-strided-metadata",
)
_SMALL = 2  # The most that an index from a loop, an argument or data can be.
_MAX_DEPTH = 3
_CONTROL = "memref<4xi32>"


def _require_apart(out: Any, *others: Any, may_be_same: bool) -> None:
    for other in others:
        is_same = (out.ctypes.data, out.strides) == (other.ctypes.data, other.strides)
        if np.shares_memory(out, other) and not (is_same and may_be_same):
            raise UndefinedBehaviourError


@dataclass(frozen=True)
class _Scope:
    random: Random
    name: str
    element: str
    dynamic: frozenset[int]
    passes: Sequence[str]
    arrays: Sequence[Memref] = ()
    indices: Sequence[str] = ("%shift",)
    depth: int = 0
    numbers: Iterator[int] = field(default_factory=count)

    def fresh(self) -> str:
        return f"%v{next(self.numbers)}"

    def sizes(self, shape: Sequence[int]) -> list[int | str]:
        return [f"%size{n}" if n in self.dynamic else n for n in shape]

    def array(self, shape: tuple[int, int]) -> Memref:
        name = self.fresh()
        return Memref(name, self.element, shape, self.sizes(shape), lambda state: state[name])

    def view(self, shape: tuple[int, int] | None = None) -> Memref:
        random = self.random
        whole = random.choice(self.arrays)
        if random.random() < 0.15:
            # That stock pass aborts where one size expands into two dynamic ones.
            by_strides = random.random() < 0.3 or "expand-strided-metadata" in self.passes
            whole = whole.refolded(self.fresh(), by_strides=by_strides)
        if random.random() < 0.2:
            whole = whole.transposed(self.fresh())
        if shape is None:
            rows, columns = (random.choice([n, n, random.randint(1, n)]) for n in whole.shape)
            shape = rows, columns
        if shape == whole.shape:
            return whole
        starts: list[int | str] = []
        steps = []
        for size, bound in zip(shape, whole.shape, strict=True):
            if size > bound:
                raise UndefinedBehaviourError
            steps.append(random.choice([1, 1, 2]) if 2 * size <= bound else 1)
            room = bound - (size - 1) * steps[-1] - 1
            varies = room >= _SMALL and random.random() < 0.4
            starts.append(random.choice(self.indices) if varies else random.randint(0, room))
        return whole.part(self.fresh(), starts, shape, self.sizes(shape), steps)

    def body(self, arrays: Sequence[Memref] = (), indices: Sequence[str] = ()) -> list[Step]:
        inner = replace(
            self,
            arrays=[*self.arrays, *arrays, *arrays],
            indices=[*self.indices, *indices, *indices],
            depth=self.depth + 1,
        )
        return [inner.step() for _ in range(self.random.choice([1, 1, 2]))]

    def step(self) -> Step:
        is_nested = self.depth < _MAX_DEPTH and self.random.random() < 0.45 - 0.1 * self.depth
        make = self.random.choice(_NESTING if is_nested else _PLAIN)
        while True:
            with suppress(UndefinedBehaviourError):
                return make(self)

    def pair(self) -> list[Memref]:
        first = self.random.choice(self.arrays)
        alike = [x for x in self.arrays if x.shape == first.shape and x.name != first.name]
        return [first, self.random.choice(alike or [first])]

    def condition(self) -> tuple[str, str, Callable[[State], bool]]:
        """Its op, its name and its value."""
        name, index, bound = (
            self.fresh(),
            self.random.choice(self.indices),
            self.random.randint(1, 2),
        )
        op = f"{name} = arith.cmpi slt, {index}, %c{bound} : index\n"
        return op, name, lambda state: bool(state[index] < bound)


def _ops_of(*views: Memref) -> str:
    return "".join(dict.fromkeys(x.ops for x in views))


def _combine(scope: _Scope) -> Step:
    random, out = scope.random, scope.view()
    a, b = (out if random.random() < 0.25 else scope.view(out.shape) for _ in range(2))
    op, function = random.choice([*(_INTEGER_OPS if "i" in out.element else _FLOAT_OPS).items()])

    def meaning(_: Step, state: State) -> None:
        x, y, target = (each.find(state) for each in (a, b, out))
        _require_apart(target, x, y, may_be_same=True)
        target[...] = function(x, y)

    work = Work(f"{scope.name}_{scope.fresh()[1:]}", op, a, b, out)
    if random.random() < 0.12:
        text, module = as_launch_of_kernel(work)
        return Step(_ops_of(a, b, out) + text, meaning, helper=module + "\n")
    return Step(_ops_of(a, b, out) + random.choice(SPELLINGS)(random, work), meaning)


def _reduce(scope: _Scope) -> Step:
    """A product of integers, or the maxima of rows of floats: their order cannot matter."""
    a, is_product = scope.view(), "i" in scope.element
    out = scope.view((a.shape[0], scope.random.choice([1, 3, 4, 8]) if is_product else 1))
    b = scope.view((a.shape[1], out.shape[1])) if is_product else a

    def meaning(_: Step, state: State) -> None:
        x, y, target = (each.find(state) for each in (a, b, out))
        _require_apart(target, x, y, may_be_same=False)
        target[...] = target + x @ y if is_product else np.maximum(target, x.max(1, keepdims=True))

    def spell(operands: list[Memref]) -> str:
        x, target = operands
        if is_product:
            return (
                f"linalg.matmul ins({x}, {b} : {x.type}, {b.type}) outs({target} : {target.type})"
            )
        return f"""linalg.generic {{iterator_types = ["parallel", "reduction"],
    indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>]}}
    ins({x} : {x.type}) outs({target} : {target.type}) {{
^point(%x: {x.element}, %y: {x.element}):
  %z = arith.maximumf %x, %y : {x.element}
  linalg.yield %z : {x.element}
}}"""

    is_tiled = scope.random.random() < 0.5
    text = in_bands(scope.random, [a, out], spell) if is_tiled else spell([a, out])
    return Step(_ops_of(a, b, out) + text, meaning)


def _copy_to(scope: _Scope, out: Memref) -> Step:
    a, token = scope.view(out.shape), scope.fresh()

    def meaning(_: Step, state: State) -> None:
        _require_apart(out.find(state), a.find(state), may_be_same=True)
        out.find(state)[...] = a.find(state)

    spellings = [
        f"memref.copy {a}, {out} : {a.type} to {out.type}",
        f"linalg.copy ins({a} : {a.type}) outs({out} : {out.type})",
        f"{token} = gpu.memcpy async {out}, {a} : {out.type}, {a.type}\ngpu.wait [{token}]",
    ]
    return Step(_ops_of(a, out) + scope.random.choice(spellings), meaning)


def _copy(scope: _Scope) -> Step:
    return _copy_to(scope, scope.view())


def _spread_scalar(scope: _Scope) -> Step:
    """Fills a view, or sets its first element, with an argument or with one that it loads."""
    random, source, out = scope.random, scope.view((1, 1)), scope.view()
    x, is_whole = random.choice(["%scalar", scope.fresh()]), random.random() < 0.5
    text = _ops_of(source, out)
    if x != "%scalar":
        text += f"{x} = memref.load {source}[%c0, %c0] : {source.type}\n"
    if is_whole:
        text += f"linalg.fill ins({x} : {out.element}) outs({out} : {out.type})"
    else:
        text += f"memref.store {x}, {out}[%c0, %c0] : {out.type}"

    def meaning(_: Step, state: State) -> None:
        value = state[x] if x == "%scalar" else source.find(state)[0, 0]
        out.find(state)[... if is_whole else (0, 0)] = value

    return Step(text, meaning)


def _change_control(scope: _Scope) -> Step:
    x, source, target = scope.fresh(), scope.random.randrange(4), scope.random.choice(scope.indices)

    def meaning(_: Step, state: State) -> None:
        state["%control"][state[target]] = state["%control"][source]

    text = f"{x} = memref.load %control[%c{source}] : {_CONTROL}\n"
    return Step(f"{text}memref.store {x}, %control[{target}] : {_CONTROL}", meaning)


def _with_index_from_data(scope: _Scope) -> Step:
    x, place = scope.fresh(), scope.random.choice(scope.indices)

    def meaning(step: Step, state: State) -> None:
        step.run_body(0, state | {x: state["%control"][state[place]]})

    text = f"{x}.word = memref.load %control[{place}] : {_CONTROL}\n"
    text += f"{x} = arith.index_cast {x}.word : i32 to index\n$body0"
    return Step(text, meaning, [scope.body(indices=[x])])


def _with_allocation(scope: _Scope) -> Step:
    held = scope.array(scope.random.choice(scope.arrays).shape)
    first, dialect = _copy_to(scope, held), scope.random.choice(["memref", "memref", "gpu"])

    def meaning(step: Step, state: State) -> None:
        inner = state | {held.name: np.empty(held.shape, state["%scalar"].dtype)}
        run([first, *step.bodies[0]], inner)

    sizes = ", ".join(size for size in held.sizes if isinstance(size, str))
    text = f"{held} = {dialect}.alloc({sizes}) : {held.type}\n{first.text}\n$body0\n"
    return Step(f"{text}{dialect}.dealloc {held} : {held.type}", meaning, [scope.body([held])])


def _with_choice(scope: _Scope) -> Step:
    (a, b), (text, test, holds) = scope.pair(), scope.condition()
    chosen, sides = a.renamed(scope.fresh()), [f"scf.yield {x} : {a.type}" for x in (a, b)]
    spellings = [
        f"arith.select {test}, {a}, {b} : {a.type}",
        nest(f"scf.if {test} -> {a.type}", sides[0], nest(" else", sides[1])),
    ]

    def meaning(step: Step, state: State) -> None:
        step.run_body(0, state | {chosen.name: (a if holds(state) else b).find(state)})

    text += f"{chosen} = {scope.random.choice(spellings)}\n$body0"
    return Step(text, meaning, [scope.body([chosen])])


def _branch(scope: _Scope) -> Step:
    text, test, holds = scope.condition()
    text += nest(f"scf.if {test}", "$body0", nest(" else", "$body1"))
    bodies = [scope.body(), scope.body() if scope.random.random() < 0.5 else []]
    return Step(text, lambda step, state: step.run_body(0 if holds(state) else 1, state), bodies)


def _loop(scope: _Scope) -> Step:
    """Each trip exchanges two arrays, or keeps them. The steps that follow get them too."""
    random, given, i = scope.random, scope.pair(), scope.fresh()
    inner, last = ([x.renamed(scope.fresh()) for x in given] for _ in range(2))
    end, order = random.choice([*scope.indices, "%c2", "%c3"]), random.choice([1, -1, -1])
    types, names = f"{given[0].type}, {given[1].type}", [x.name for x in inner]
    starts, yielded = f"{inner[0]} = {given[0]}, {inner[1]} = {given[1]}", ", ".join(names[::order])
    if random.random() < 0.7:
        head = f"{last[0]}, {last[1]} = scf.for {i} = %c0 to {end} step %c1 iter_args({starts})"
        text = nest(f"{head} -> ({types})", f"$body0\nscf.yield {yielded} : {types}")
    else:
        head = f"{i}.end, {last[0]}, {last[1]} = scf.while ({i} = %c0, {starts})"
        test = f"{i}.more = arith.cmpi slt, {i}, {end} : index\n"
        test += f"scf.condition({i}.more) {i}, {', '.join(names)} : index, {types}"
        body = f"^body({i}: index, {inner[0]}: {inner[0].type}, {inner[1]}: {inner[1].type}):\n"
        body += f"$body0\n{i}.next = arith.addi {i}, %c1 : index\n"
        body += f"scf.yield {i}.next, {yielded} : index, {types}"
        text = nest(f"{head} : (index, {types}) -> (index, {types})", test, nest(" do", body))

    def meaning(step: Step, state: State) -> None:
        arrays = [x.find(state) for x in given]
        for trip in range(state[end] if end in state else int(end[2:])):
            step.run_body(0, state | {i: trip, names[0]: arrays[0], names[1]: arrays[1]})
            arrays = arrays[::order]
        step.run_body(1, state | {last[0].name: arrays[0], last[1].name: arrays[1]})

    bodies = [scope.body(inner, [i]), scope.body(last) if random.random() < 0.3 else []]
    return Step(f"{text}\n$body1", meaning, bodies)


_PLAIN = (*[_combine] * 6, _reduce, _reduce, _copy, _copy, _spread_scalar, _change_control)
_NESTING = (_with_index_from_data, _with_allocation, _with_choice, _branch, _loop, _loop)


def generate_host(seed: int, number: int, uses_stock_passes: bool = True) -> HostProgram:
    shared, random = Random(f"{seed} hosts {number // BATCH}"), Random(f"{seed} host {number}")
    passes = shared.sample(_PASSES, shared.choice([0, 0, 1, 2]) * uses_stock_passes)
    element, share = random.choice(["i8", "i16", "i32", "i32", "f32", "bf16"]), random.random() ** 3
    dynamic = frozenset(size for size in range(2, max(_SIZES) + 1) if random.random() < share)
    scope = _Scope(random, f"p{number}", element, dynamic, passes)
    shapes = [(random.choice(_SIZES), random.choice(_SIZES)) for _ in range(2)]
    arrays = [scope.array(random.choice(shapes)) for _ in range(random.choice([2, 3, 3, 4]))]
    scope, generator = replace(scope, arrays=arrays), np.random.default_rng(random.getrandbits(32))

    def numbers(*shape: int) -> Any:
        return nearest(element, generator.integers(-9, 10, shape).ravel()).reshape(shape)

    inputs = {x.name: (x.type, numbers(*x.shape)) for x in arrays}
    inputs["%control"] = _CONTROL, generator.integers(0, _SMALL + 1, 4, np.int32)
    inputs["%shift"] = "index", np.int32(random.randint(0, _SMALL))
    inputs["%scalar"] = element, numbers(1)[0]
    returned = [x.name for x in arrays if random.random() < 0.1]
    program = HostProgram(number, inputs, [], returned, dynamic, ",".join(passes))
    length = random.choice([1, 2, 2, 3, 4])
    while len(program.steps) < length:
        # Whether two views overlap shows only as the steps run.
        with suppress(UndefinedBehaviourError):
            run(steps := [*program.steps, scope.step()], program.start())
            program = replace(program, steps=steps)
    return program
