"""Attention in each of its forms, around the lengths at which its tiles and its sums change."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .attention import attention
from .formats import FORMATS, Array
from .inputs import nearest, random
from .oracle import Value
from .outcome import Outcome, judge

Data = Literal["normal", "hidden", "tiny", "huge"]

_MOST_SPECIAL_STEPS = 1 << 21
"""Larger sizes run only on normal data."""


class Sizes(NamedTuple):
    """Their first letters name them in a `Case`."""

    batch: int
    heads: int
    groups: int
    """The heads of the keys."""
    queries: int
    keys: int
    depth: int
    columns: int

    def shape(self, letters: str) -> tuple[int, ...]:
        by_letter = {name[0]: size for name, size in self._asdict().items()}
        return tuple(by_letter.get(letter, 1) for letter in letters)


@dataclass(frozen=True)
class Case:
    """One op, at several sizes. Those that agree in their static sizes share a function.

    Attributes:
        element: Of the queries and the output; also of the keys and values, if there is no `cache`.
        mask: The letters of its sizes, such as "b11k"; `bias` likewise.
        dynamic: The letters of the dynamic sizes.
        large: More sizes, for a device that is faster than a CPU.
    """

    topic: str
    sizes: Sequence[Sizes]
    element: str = "f32"
    cache: str = ""
    mask: str = ""
    bias: str = ""
    causal: bool = False
    dynamic: str = ""
    is_fast: bool = False
    large: Sequence[Sizes] = ()

    @property
    def name(self) -> str:
        return f"{self.element}-{self.topic}{'-fast' * self.is_fast}"

    @property
    def options(self) -> dict[str, Any]:
        return {"matmul": "fast"} if self.is_fast else {}

    @property
    def _operands(self) -> dict[str, tuple[str, str]]:
        cache = self.cache or self.element
        operands = {
            "query": ("bhqd", self.element),
            "key": ("bgkd", cache),
            "value": ("bgkc", cache),
            "mask": (self.mask, "i1"),
            "bias": (self.bias, self.element),
        }
        return {name: operand for name, operand in operands.items() if operand[0]}

    def _spelt(self, sizes: Sizes, letters: str) -> list[str]:
        pairs = zip(letters, sizes.shape(letters), strict=True)
        return ["?" if letter in self.dynamic else str(size) for letter, size in pairs]

    def kernel_name(self, sizes: Sizes) -> str:
        return "_".join(["f", *self._spelt(sizes, "bhgqkdc")]).replace("?", "any")

    def _function(self, name: str, sizes: Sizes) -> str:
        def type_of(letters: str, element: str) -> str:
            return f"tensor<{'x'.join([*self._spelt(sizes, letters), element])}>"

        types = {name: type_of(*operand) for name, operand in self._operands.items()}
        arguments = ", ".join(f"%{name}: {type}" for name, type in types.items())
        optional = "".join(f" {name} %{name}" for name in [*types][3:]) + " causal" * self.causal
        given = ", ".join([*[*types.values()][:3], "f32", *[*types.values()][3:]])
        results = f"{type_of('bhqc', self.element)}, {type_of('bhq', 'f32')}"
        return f"""func.func @{name}({arguments}, %scale: f32) -> ({results}) {{
          %r:2 = spirv_ext.attention %query, %key, %value scale %scale{optional}
              : ({given}) -> ({results})
          return %r#0, %r#1 : {results} }}\n"""

    def mlir(self, all_sizes: Sequence[Sizes]) -> str:
        functions = {self.kernel_name(sizes): sizes for sizes in all_sizes}
        return "".join(self._function(*each) for each in functions.items())

    @np.errstate(all="ignore")
    def sample(self, sizes: Sizes, data: Data) -> dict[str, Any]:
        """The arguments, by name. A mask leaves out the first and the last keys, and whole rows.

        With "hidden" those keys, and any that only the last causal queries have, are not finite.
        """
        generator, keys = random(sum(sizes)), np.arange(sizes.keys)
        x: dict[str, Any] = {
            name: generator.standard_normal(sizes.shape(letters))
            for name, (letters, _) in self._operands.items()
        }
        x["query"] *= 3
        is_hidden = keys >= sizes.queries * 3 // 4 if self.causal else keys < 0
        if self.mask:
            x["mask"] = x["mask"] > -0.6
            x["mask"][..., 2::7, :] = False
        if self.mask.endswith("k"):
            is_outside = (keys < sizes.keys // 3) | (keys > sizes.keys * 4 // 5)
            x["mask"] &= ~is_outside
            is_hidden = is_hidden | is_outside | (keys == sizes.keys // 2)
            x["mask"][..., : max(sizes.queries - 1, 1), keys == sizes.keys // 2] = False
        if self.bias:
            x["bias"][x["bias"] < -1] = -np.inf
        if data == "hidden":
            x["key"][..., is_hidden & (keys % 2 == 1), :1] = np.nan
            x["value"][..., is_hidden, ::2] = np.nan
            x["value"][..., is_hidden, 1::4] = -np.inf
        elif data == "tiny":
            x["query"][..., ::2, :] *= FORMATS[self.element].least_normal / 8
            x["value"][..., ::2] *= FORMATS[self.cache or self.element].least_normal / 2
            x["value"][..., 1:2] = -0.0
        elif data == "huge":
            x["query"][..., ::2, :] *= 8
            x["query"][..., 1::4, :] *= FORMATS[self.element].max / 16
            x["value"][..., ::3] *= FORMATS[self.cache or self.element].max / 5
        for name, (_, type) in self._operands.items():
            if name != "mask":
                x[name] = nearest(type, x[name].ravel()).reshape(x[name].shape)
        return x | {"scale": np.float32(sizes.depth**-0.5)}

    def runs(self, all_sizes: Sequence[Sizes], target: str) -> Iterator[tuple[Sizes, Data]]:
        kinds: list[Data] = ["normal"]
        if target != "vulkan1.1":  # It need not keep the special values.
            kinds += ["hidden"] if self.mask or self.causal else []
            kinds += [] if self.is_fast else ["tiny", "huge"]
        for sizes in all_sizes:
            steps = math.prod(sizes.shape("bhqk")) * (sizes.depth + sizes.columns)
            for data in kinds:
                if steps <= _MOST_SPECIAL_STEPS or data in ("normal", "hidden"):
                    yield sizes, data


@np.errstate(all="ignore")
def _judge_nearly(
    label: str, got: Sequence[Array], exact: Sequence[Array], bound: float
) -> Outcome:
    """A row with a value that is not finite may be NaN all through, but must not hide that value."""
    output, log_sums = (x.astype(np.float32) for x in got)
    is_spoilt = ~np.isfinite(exact[0]).all(-1)
    is_near = (np.abs(output - exact[0]) <= bound * np.maximum(np.abs(exact[0]), 1)).all(-1)
    is_near &= (log_sums == exact[1]) | (np.abs(log_sums - exact[1]) <= bound)
    is_shown = (np.isfinite(exact[0]) | ~np.isfinite(output)).all(-1)
    wrong = np.argwhere(~np.where(is_spoilt, is_shown, is_near))
    faults = [f"{label}: {len(wrong)} rows are wrong, such as {row}" for row in wrong[:1]]
    return Outcome(is_near.size, wrong=len(wrong), faults=faults)


def check(
    case: Case, load: Callable[..., Any], targets: Sequence[str], has_large: bool = False
) -> dict[str, Outcome]:
    """The outcome on each target. `load` takes a source, a target and options, and gives kernels."""
    all_sizes = [*case.sizes, *(case.large if has_large else ())]
    outcomes = {target: Outcome() for target in targets}
    for target, outcome in outcomes.items():
        kernels = load(case.mlir(all_sizes), target, **case.options)
        for sizes, data in case.runs(all_sizes, target):
            arguments, label = case.sample(sizes, data), f"{tuple(sizes)}, {data}"
            got = kernels[case.kernel_name(sizes)](*arguments.values())
            exact = attention(**arguments, causal=case.causal)
            if [x.shape for x in got] != [x.shape for x in exact]:
                outcome.faults.append(f"{label}: the shapes are {[x.shape for x in got]}")
            elif case.is_fast:
                bound = max(4 * float(FORMATS[case.element].spacing(np.ones(()))), 2e-5)
                outcome.add(_judge_nearly(label, got, exact, bound))
            else:
                for type, result, numbers in zip((case.element, "f32"), got, exact, strict=True):
                    rounded = FORMATS[type].round(numbers.astype(np.float64).ravel())
                    expected, places = Value(type, rounded, from_f32=True), np.arange(result.size)
                    outcome.add(judge(label, expected, result.ravel(), target, [places]))
    return outcomes


def _lengths(like: Sizes, *pairs: tuple[int, int]) -> list[Sizes]:
    return [like._replace(queries=queries, keys=keys) for queries, keys in pairs]


def _cases() -> Iterator[Case]:
    shared, plain = Sizes(2, 4, 2, 0, 0, 16, 16), Sizes(1, 2, 2, 0, 0, 8, 8)
    usual, deep = Sizes(1, 4, 1, 0, 0, 64, 64), Sizes(1, 2, 1, 0, 0, 128, 128)
    # Few queries among many keys take another path, and more than 4,096 keys another level.
    any_length = _lengths(shared, (1, 1), (1, 70), (3, 200), (17, 600), (65, 33), (0, 5), (5, 0))
    any_length += [shared._replace(batch=0, queries=3, keys=4), Sizes(1, 2, 2, 2, 4130, 16, 16)]
    any_length += [Sizes(1, 1, 1, 17, 4130, 16, 16), Sizes(1, 0, 1, 3, 4, 16, 16)]
    causal = _lengths(shared, (1, 1), (31, 31), (77, 77), (130, 50), (20, 140))
    prompts = [*_lengths(usual, (300, 300)), *_lengths(deep, (256, 256))]
    steps = [*_lengths(usual, (1, 4096), (4, 8300)), *_lengths(deep, (1, 1000))]

    yield Case("plain", [Sizes(1, 2, 2, 70, 100, 40, 24)], large=prompts)
    yield Case("causal", causal, causal=True, dynamic="qk", large=prompts)
    yield Case("masked", any_length, mask="b1qk", dynamic="bhgqk", large=prompts[:1])
    yield Case("biased", [Sizes(2, 3, 1, 19, 67, 5, 3)], mask="b11k", bias="1hqk", causal=True)
    yield Case("masked-rows", [Sizes(1, 2, 2, 9, 20, 1, 1)], mask="1hq1", bias="111k")
    yield Case(
        "large-heads", [Sizes(1, 1, 1, 18, 40, 300, 150)], large=[Sizes(1, 1, 1, 9, 9, 4200, 8)]
    )
    yield Case(
        "any-depth", [Sizes(1, 2, 1, 20, 40, d, c) for d, c in ((3, 70), (70, 3))], dynamic="dc"
    )
    yield Case("long", _lengths(plain, (18, 8300)), mask="1hqk", large=_lengths(plain, (17, 20000)))
    yield Case(
        "empty", _lengths(plain, (0, 5), (5, 0), (1, 0)) + [Sizes(1, 0, 1, 3, 4, 8, 8)], mask="11qk"
    )
    yield Case("step", _lengths(shared, (1, 4200)), "bf16", mask="b11k", large=steps)
    yield Case("steps", _lengths(shared, (3, 100)), "f16", mask="1hqk", bias="b1qk")
    yield Case("causal", _lengths(shared, (50, 50)), "bf16", causal=True, large=prompts)
    for cache in "f8E4M3FN", "f4E2M1FN":
        sizes = _lengths(shared, (1, 77), (21, 77))
        yield Case(f"cache-{cache}", sizes, "bf16", cache, "b1qk", large=steps[:1] + prompts[:1])

    yield Case("causal", causal[2:3], causal=True, is_fast=True, large=prompts)
    for element in "f16", "bf16":
        fast: dict[str, Any] = {"element": element, "is_fast": True, "large": prompts}
        yield Case("plain", [Sizes(1, 2, 2, 70, 100, 40, 24)], **fast)
        yield Case("causal", causal, causal=True, dynamic="qk", **fast)
        yield Case("masked", any_length, mask="b1qk", dynamic="bhgqk", **fast)
        yield Case("biased", [Sizes(2, 3, 1, 19, 67, 5, 3)], mask="b11k", bias="1hqk", **fast)
        yield Case("large-heads", [Sizes(1, 1, 1, 18, 40, 192, 150)], element, is_fast=True)
        yield Case("cache", _lengths(shared, (21, 77)), cache="f8E4M3FN", mask="11qk", **fast)


CASES = {case.name: case for case in _cases()}
