"""Sums, products, convolutions and scans around each length at which their tree gains a level."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .formats import FORMATS, Array
from .inputs import nearest, random
from .oracle import Value, dtype_of
from .outcome import Outcome, judge
from .sums import BLOCK, GROUP, Order, add_product, fuse_product, ordered_sum, running_sums

Sizes = tuple[int, ...]
Data = Literal["normal", "tiny", "zeros"]

_PERIOD = 7
"""Inputs repeat along each axis of the result, so that the oracle is quick for any count of rows."""
_MOST_SPECIAL_STEPS = 1 << 20
"""Larger sizes run only on normal data."""
_STEPS = {
    "add": "%next = arith.addf %a, %total : {0}",
    "multiply": "%term = arith.mulf %a, %b : {0}\n%next = arith.addf %total, %term : {0}",
    "fma": "%next = math.fma %a, %b, %total : {0}",
}


@dataclass(frozen=True)
class LongSum:
    """One `linalg` op, at several sizes.

    Attributes:
        formula: The indices of each operand, and then of the result. Each is a letter, or a sum of
            two. The loops are the letters in alphabetical order, and `sizes` has their lengths.
        element: Of the operands, which are widened to `total` if that is given.
        is_static: Whether each size gets a function of its own.
        large: More sizes, for a device that is faster than a CPU.
    """

    topic: str
    formula: str
    sizes: Sequence[Sizes]
    element: str = "f32"
    total: str = ""
    step: Literal["add", "multiply", "fma"] = "add"
    is_static: bool = False
    order: Order = "tree"
    large: Sequence[Sizes] = ()

    @property
    def name(self) -> str:
        words = self.element, self.topic, "fma" * (self.step == "fma"), "static" * self.is_static
        return "-".join(filter(None, (*words, "sequential" * (self.order != "tree"))))

    @property
    def options(self) -> dict[str, Any]:
        return {} if self.order == "tree" else {"sums": self.order}

    @property
    def _maps(self) -> list[list[str]]:
        return [part.split() for part in self.formula.replace("->", ",").split(",")]

    @property
    def _loops(self) -> list[str]:
        return sorted(filter(str.isalpha, set(self.formula)))

    def _shapes(self, sizes: Sizes) -> list[Sizes]:
        last = dict(zip(self._loops, (size - 1 for size in sizes), strict=True))
        return [tuple(_index(each, last) + 1 for each in indices) for indices in self._maps]

    def _type(self, shape: Sizes, element: str) -> str:
        return f"tensor<{''.join(f'{n}x' if self.is_static else '?x' for n in shape)}{element}>"

    def _function(self, name: str, sizes: Sizes) -> str:
        total, names = self.total or self.element, "ab"[: len(self._maps) - 1]
        elements = [self.element] * len(names) + [total]
        *ins, out = map(self._type, self._shapes(sizes), elements)
        loops = ", ".join(self._loops)
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(x)})>" for x in self._maps)
        kinds = ", ".join(
            '"parallel"' if x in self._maps[-1] else '"reduction"' for x in self._loops
        )
        given = [f"%{x}{'_narrow' * bool(self.total)}: {self.element}" for x in names]
        widening = [f"%{x} = arith.extf %{x}_narrow : {self.element} to {total}" for x in names]
        arguments = ", ".join(f"%{x}s: {type}" for x, type in zip(names, ins, strict=True))
        return "\n".join(
            [
                f"func.func @{name}({arguments}, %start: {out}) -> {out} {{",
                f"%sum = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
                f"ins({', '.join(f'%{x}s' for x in names)} : {', '.join(ins)})",
                f"outs(%start : {out}) {{ ^step({', '.join(given)}, %total: {total}):",
                *(widening if self.total else []),
                _STEPS[self.step].format(total),
                f"linalg.yield %next : {total} }} -> {out}",
                f"return %sum : {out} }}\n",
            ]
        )

    def kernel_name(self, sizes: Sizes) -> str:
        return "_".join(map(str, ("f", *sizes))) if self.is_static else "f"

    def mlir(self, all_sizes: Sequence[Sizes]) -> str:
        functions = {self.kernel_name(sizes): sizes for sizes in all_sizes}
        return "".join(self._function(*each) for each in functions.items())

    def sample(self, sizes: Sizes, data: Data) -> tuple[list[Array], Array]:
        """The arguments, and the result."""
        kept = self._maps[-1]
        repeats = [x for x in kept if not any(x in y and x != y for m in self._maps for y in m)]
        lengths = dict(zip(self._loops, sizes, strict=True))
        few = {x: min(size, _PERIOD) if x in repeats else size for x, size in lengths.items()}
        *operands, start = self._arrays(tuple(few.values()), data)

        summed = [x for x in self._loops if x not in kept]
        at = dict(zip(kept + summed, np.ix_(*(np.arange(few[x]) for x in kept + summed))))
        terms = []
        for operand, indices in zip(operands, self._maps, strict=False):
            picked = operand[tuple(_index(each, at) for each in indices)].astype(start.dtype)
            terms.append(picked.reshape(*picked.shape[: len(kept)], -1))
        terms[0] = np.broadcast_to(terms[0], (*start.shape, terms[0].shape[-1]))
        step: Any = {"add": np.add, "multiply": add_product, "fma": fuse_product}[self.step]
        result = ordered_sum(start, *terms, order=self.order, step=step)

        def repeated(array: Array, indices: list[str]) -> Array:
            for axis, index in enumerate(indices):
                if index in repeats and lengths[index] > _PERIOD:
                    array = array.take(np.arange(lengths[index]) % _PERIOD, axis)
            return array

        return [*map(repeated, [*operands, start], self._maps)], repeated(result, kept)

    def _arrays(self, sizes: Sizes, data: Data) -> list[Array]:
        """With "zeros" every term is -0; with "tiny", the first result's are subnormal."""
        generator, total = random(sum(sizes)), self.total or self.element
        # An eighth keeps the sums of the narrowest formats finite.
        *operands, start = (generator.standard_normal(x) / 8 for x in self._shapes(sizes))
        start = np.array(start)
        if data == "zeros":
            operands = [np.full_like(operands[0], -0.0), *map(np.abs, operands[1:])]
            start[...] = -0.0
        elif data == "tiny":
            for array, indices in (operands[0], self._maps[0]), (start, self._maps[-1]):
                first = tuple(0 if x in self._maps[-1] else slice(None) for x in indices)
                array[first] *= FORMATS[self.element].least_normal / 2
        narrowed = [x.astype(np.float32).astype(dtype_of(self.element)) for x in operands]
        return [*narrowed, nearest(total, start.ravel()).reshape(start.shape)]

    def runs(self, all_sizes: Sequence[Sizes]) -> Iterator[tuple[Sizes, Data]]:
        for sizes in all_sizes:
            yield sizes, "normal"
            if math.prod(sizes) <= _MOST_SPECIAL_STEPS:
                yield sizes, "zeros"
                if (self.total or self.element) != "f64":  # A device may flush its subnormals.
                    yield sizes, "tiny"


class LongScan(LongSum):
    """The running sums along `k`. The formula is that of their last, which the op also gives."""

    def _function(self, name: str, sizes: Sizes) -> str:
        x, last = (self._type(shape, self.element) for shape in self._shapes(sizes))
        return f"""func.func @{name}(%x: {x}, %last: {last}) -> {x} {{
          %sums:2 = tm_tensor.scan dimension({self._maps[0].index("k")}) inclusive(true)
              ins(%x : {x}) outs(%x, %last : {x}, {last}) {{
          ^step(%total: {self.element}, %a: {self.element}):
            {_STEPS["add"].format(self.element)}
            tm_tensor.yield %next : {self.element}
          }} -> {x}, {last}
          return %sums#0 : {x} }}\n"""

    def sample(self, sizes: Sizes, data: Data) -> tuple[list[Array], Array]:
        x, last = self._arrays(sizes, data)
        return [x, last], running_sums(x, self._maps[0].index("k"))


def _index(index: str, loops: Mapping[str, Any]) -> Any:
    return sum(loops[letter] for letter in index.split("+"))


def check(
    case: LongSum, load: Callable[..., Any], targets: Sequence[str], has_large: bool = False
) -> dict[str, Outcome]:
    """The outcome on each target. `load` takes a source, a target and options, and gives kernels."""
    all_sizes = [*case.sizes, *(case.large if has_large else ())]
    kernels = {target: load(case.mlir(all_sizes), target, **case.options) for target in targets}
    outcomes = {target: Outcome() for target in targets}
    for sizes, data in case.runs(all_sizes):
        arguments, result = case.sample(sizes, data)
        type = case.total or case.element
        expected = Value(type, FORMATS[type].decode(result.ravel()), from_f32=type == "f32")
        for target, outcome in outcomes.items():
            got = np.ravel(kernels[target][case.kernel_name(sizes)](*arguments))
            outcome.add(judge(f"{sizes}, {data}", expected, got, target, [np.arange(got.size)]))
    return outcomes


def _around(length: int) -> list[int]:
    return [length - 1, length, length + 1]


_ONE_GROUP, _TWO_LEVELS = BLOCK * GROUP, BLOCK * GROUP * GROUP
_SHORT = [1, *_around(BLOCK), 3 * BLOCK + 5]
_MIDDLE = [*_around(_ONE_GROUP), 3 * _ONE_GROUP + BLOCK + 1]
_LONG = [*_around(_TWO_LEVELS), _TWO_LEVELS + 2 * _ONE_GROUP + BLOCK + 1]
_PAST_A_GROUP = 2 * _ONE_GROUP + BLOCK + 1

# Rows and terms.
_FEW_SUMS = [(rows, k) for rows in (1, 8, 1000) for k in (BLOCK + 1, _PAST_A_GROUP)]
_SUMS = [(rows, k) for rows in (1, 8, 1000) for k in _SHORT + _MIDDLE]
_SUMS += [*((1, k) for k in _LONG), (8, _LONG[-1])]
_STATIC_SUMS = [(1, _LONG[-1]), (8, _ONE_GROUP + 1), (1000, _ONE_GROUP), (1000, 3 * BLOCK + 5)]
_LARGE_SUMS = [(1, 1 << 26), (1, (1 << 26) + _LONG[-1]), (100_000, 1001), (200, _LONG[-1])]
# Rows, columns and terms.
_FEW_PRODUCTS = [(m, n, k) for m, n in [(1, 40), (8, 40), (130, 67)] for k in (101, _PAST_A_GROUP)]
_PRODUCTS = [(m, n, k) for m, n in [(1, 40), (8, 40), (70, 67)] for k in _SHORT + _MIDDLE[:3]]
_PRODUCTS += [(1000, 9, _PAST_A_GROUP), *((1, 2, k) for k in _LONG), (8, 1, _LONG[-1])]
_STATIC_PRODUCTS = [(1, 40, _PAST_A_GROUP), (8, 40, _ONE_GROUP), (130, 67, _PAST_A_GROUP)]
_LARGE_PRODUCTS = [(m, 4096, 14336) for m in (1, 8, 64, 1000)]
_LARGE_PRODUCTS += [(4096, 4096, _PAST_A_GROUP), (2048, 2048, _ONE_GROUP), (130, 67, _LONG[-1])]

_ALONG, _ACROSS = "i k -> i", "k i -> i"
_LINEAR, _MATMUL = "i k, j k -> i j", "i k, k j -> i j"
# The loops are in the order of linalg.conv_2d_nchw_fchw and linalg.conv_2d_nhwc_hwcf.
_CHANNELS_FIRST = "a e c+f d+g, b e f g -> a b c d"
_CHANNELS_LAST = "a b+e c+f g, e f g d -> a b c d"


def _cases() -> Iterator[LongSum]:
    for topic, formula in ("rows", _ALONG), ("columns", _ACROSS):
        yield LongSum(topic, formula, _SUMS, large=_LARGE_SUMS)
        yield LongSum(topic, formula, _STATIC_SUMS, is_static=True, large=_LARGE_SUMS)
        yield LongSum(topic, formula, _FEW_SUMS, order="sequential")
        yield LongSum(topic, formula, _FEW_SUMS, "bf16")
    scans = [(8, k) for k in _SHORT + _MIDDLE] + [(1000, BLOCK + 1), (1, _LONG[-1])]
    large: list[Sizes] = [*((1, k) for k in _LONG[:3]), (1, 1 << 22), (1000, _PAST_A_GROUP)]
    yield LongScan("scan-rows", _ALONG, scans, large=large)
    yield LongScan("scan-columns", _ACROSS, scans, large=large)
    for element in "f16", "f8E5M2FNUZ", "f4E2M1FN", "f64":
        yield LongSum("rows", _ALONG, _FEW_SUMS[:-1], element)
    yield LongSum("widened-rows", _ALONG, _FEW_SUMS, "f8E4M3FN", "f32")
    yield LongSum("whole", "j k ->", [(1, 1), (3, 11), (70, 67), (5, 4096), (1031, 521)])
    yield LongSum("outer-axes", "j i k -> i", [(3, 7, 5), (8, 70, 67), (70, 130, 33)])

    yield LongSum("linear", _LINEAR, _PRODUCTS, step="fma", large=_LARGE_PRODUCTS)
    yield LongSum("matmul", _MATMUL, _PRODUCTS, step="multiply", large=_LARGE_PRODUCTS)
    for topic, formula, element, total, step in _STATIC_KINDS:
        sizes = _STATIC_PRODUCTS
        yield LongSum(topic, formula, sizes, element, total, step, True, large=_LARGE_PRODUCTS)
    yield LongSum("linear", _LINEAR, _FEW_PRODUCTS, step="fma", order="sequential")
    yield LongSum("matmul", _MATMUL, _FEW_PRODUCTS, step="multiply", order="sequential")
    yield LongSum(
        "linear", _LINEAR, _FEW_PRODUCTS[:4], "bf16", step="multiply", large=_FEW_PRODUCTS[4:]
    )
    yield LongSum("dot", "k, k ->", [(k,) for k in _SHORT + _MIDDLE + _LONG[2:]], step="fma")

    first = [(2, 40, 6, 5, 8, 3, 3), (1, 9, 3, 2, 460, 3, 3)]
    last = [(2, 6, 5, 40, 3, 3, 8), (1, 3, 2, 9, 3, 3, 460)]
    large = [(32, 128, 14, 14, 512, 3, 3)]
    yield LongSum("conv-nchw", _CHANNELS_FIRST, first, step="multiply", is_static=True, large=large)
    yield LongSum("conv-nhwc", _CHANNELS_LAST, last, step="fma")
    depthwise = "a b c+e d+f, b e f -> a b c d"
    yield LongSum("depthwise", depthwise, [(2, 9, 6, 5, 7, 7)], step="multiply", is_static=True)


_STATIC_KINDS: list[tuple[str, str, str, str, Literal["multiply", "fma"]]] = [
    ("matmul", _MATMUL, "f32", "", "fma"),
    ("linear", _LINEAR, "f32", "", "multiply"),
    ("widened-linear", _LINEAR, "bf16", "f32", "multiply"),
]

LONG_SUMS = {case.name: case for case in _cases()}
