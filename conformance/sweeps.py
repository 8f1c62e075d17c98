"""The table of sweeps: which ops run on which types, with which inputs, on which targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from . import inputs
from .float_ops import CLASSIFIERS, FLOAT_OPS, FLOAT_PREDICATES
from .formats import FORMATS, ROUNDINGS, SMALL_FLOATS, Array
from .function import Function, Variable
from .integer_ops import INTEGER_OPS, INTEGER_PREDICATES, INTEGERS
from .oracle import Options, Value, bits_of
from .strict import STRICT_PROGRAMS, kahan_sum

TARGETS = ("vulkan1.1", "vulkan1.2", "vulkan1.4", "opencl")
NARROW_INTEGERS = ("i1", "i4", "i8", "i16", "i32")
EIGHT_BITS_OR_LESS = tuple(type for type in SMALL_FLOATS if bits_of(type) <= 8)
_WIDE_FLOATS = ("f32", "f64")
_SCALE = "f8E8M0FNU"
# Vulkan's loosest bound, 2^-11 for sin, is this many ULP of the least result that the sweep meets.
_FAST_ULP = 2**15
# Many devices bind no more buffers to a kernel.
MAX_BUFFERS = 16


def api_of(target: str) -> str:
    return "opencl" if target == "opencl" else "vulkan"


@dataclass
class Sweep:
    """One function and its inputs.

    Attributes:
        source: MLIR to compile in place of `function`, with the same meaning.
        ulp: A bound that replaces that of each op.
        scalar: Whether it is a `gpu.func` with one element for each thread, not a tensor function,
            which repeats long code for each lane and so takes a driver many seconds to compile.
        labels: Names for the results, in place of the ops that give them.
    """

    type: str
    topic: str
    inputs_summary: str = ""
    inputs: Callable[[], Sequence[Array]] = list
    function: Function = field(default_factory=Function)
    options: Options = field(default_factory=Options)
    source: str = ""
    ulp: float = 0
    scalar: bool = False
    labels: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.type}-{self.topic}"

    def parts(self) -> list[Function]:
        """The function, as kernels that are small enough for any device."""
        return self.function.split(MAX_BUFFERS)

    def mlir(self) -> str:
        spell = Function.gpu_mlir if self.scalar else Function.mlir
        return self.source or "".join(map(spell, self.parts()))

    def arguments(self, *types: str) -> list[Variable]:
        return [self.function.argument(type) for type in types]

    def is_refused(self, target: str) -> bool:
        """Whether the target lacks what the sweep needs, so that `compile` must say so."""
        steps = self.function.steps
        if target == "vulkan1.1":
            return any(x.type == "f64" for s in steps for x in s.operands + s.results)
        return api_of(target) == "vulkan" and self.type == "f64" and self.topic in _NO_VULKAN_F64


_NO_VULKAN_F64 = ("functions", "powers", "remainder")


def _named(arity: int, exact: bool) -> list[str]:
    return [name for name, op in FLOAT_OPS.items() if op.arity == arity and exact == (op.ulp == 0)]


def _arithmetic(sweep: Sweep) -> None:
    sweep.inputs, sweep.inputs_summary = partial(inputs.pairs, sweep.type), "pairs"
    a, b = sweep.arguments(sweep.type, sweep.type)
    for name in _named(2, exact=True):
        if (name, sweep.type) != ("arith.remf", "f64"):
            sweep.function.apply(name, a, b)
    for predicate in FLOAT_PREDICATES:
        condition = sweep.function.apply("arith.cmpf", a, b, predicate=predicate)
        if predicate == "ult":
            sweep.function.apply("arith.select", condition, a, b)


def _remainder(sweep: Sweep) -> None:
    """Apart from the other arithmetic, because Vulkan has no exact instruction for it."""
    sweep.inputs, sweep.inputs_summary = partial(inputs.pairs, sweep.type), "pairs"
    sweep.function.apply("arith.remf", *sweep.arguments(sweep.type, sweep.type))


def _ternary(sweep: Sweep) -> None:
    sweep.inputs, sweep.inputs_summary = partial(inputs.triples, sweep.type), "triples"
    operands = sweep.arguments(*[sweep.type] * 3)
    for name in _named(3, exact=True):
        sweep.function.apply(name, *operands)


def _take_singles(sweep: Sweep) -> Variable:
    """Give the sweep one argument of its own type, with `inputs.singles` as its inputs."""
    sweep.inputs, sweep.inputs_summary = lambda: [inputs.singles(sweep.type)], "singles"
    return sweep.function.argument(sweep.type)


def _unary_ops(names: list[str], sweep: Sweep) -> None:
    x = _take_singles(sweep)
    for name in names:
        sweep.function.apply(name, x)


def _functions(sweep: Sweep) -> None:
    names = _named(1, exact=False)
    _unary_ops([name for name in names if (name, sweep.type) != ("math.rsqrt", "f64")], sweep)
    sweep.scalar = sweep.type in SMALL_FLOATS


def _powers(sweep: Sweep) -> None:
    sweep.inputs, sweep.inputs_summary = partial(inputs.powers, sweep.type), "pairs"
    a, b, whole = sweep.arguments(sweep.type, sweep.type, "i32")
    for name in _named(2, exact=False):
        sweep.function.apply(name, a, whole if name == "math.fpowi" else b)


def _decode(sweep: Sweep) -> None:
    """To f32, to each other small float, and to integers."""
    x = _take_singles(sweep)
    apply, bits = sweep.function.apply, bits_of(sweep.type)
    wide = apply("arith.extf", x, to="f32")
    for i, other in enumerate(SMALL_FLOATS):
        if bits_of(other) > bits:
            apply("arith.extf", x, to=other)
        elif other != sweep.type:
            source = x if bits_of(other) < bits else wide
            apply("arith.truncf", source, to=other)
            if source is x:
                apply("arith.truncf", source, to=other, rounding=ROUNDINGS[1 + i % 4])
    for integer in NARROW_INTEGERS:
        apply("arith.fptosi", x, to=integer)
        apply("arith.fptoui", x, to=integer)
    twin = next(t for t in NARROW_INTEGERS + SMALL_FLOATS if bits_of(t) == bits and t != x.type)
    apply("arith.bitcast", apply("arith.bitcast", x, to=twin), to=sweep.type)


def _decode_in_loop(sweep: Sweep) -> None:
    """In a loop, lanes are decoded in pairs: so each code takes each place in a word."""

    def shifted_codes() -> list[Array]:
        codes = inputs.all_codes(sweep.type)
        return [np.concatenate([np.roll(codes, shift) for shift in range(8)])]

    sweep.inputs, sweep.inputs_summary = shifted_codes, "singles"
    (x,) = sweep.arguments(sweep.type)
    sweep.function.apply("arith.extf", x, to="f32")
    # A narrow result makes each thread take a whole word.
    sweep.function.apply("arith.negf", x)
    small, wide = f"tensor<?x{sweep.type}>", "tensor<?xf32>"
    sweep.source = f"""
      func.func @f(%x: {small}) -> ({wide}, {small}) {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %size = tensor.dim %x, %c0 : {small}
        %empty = tensor.empty(%size) : {wide}
        %wide = scf.for %i = %c0 to %c1 step %c1 iter_args(%_ = %empty) -> {wide} {{
          %decoded = arith.extf %x : {small} to {wide}
          scf.yield %decoded : {wide}
        }}
        %negated = arith.negf %x : {small}
        return %wide, %negated : {wide}, {small}
      }}"""


def _encode(sweep: Sweep) -> None:
    sweep.inputs = lambda: [inputs.around_ties("f32", sweep.type, inputs.MILLION)]
    sweep.inputs_summary = "ties, and a million f32 patterns"
    (x,) = sweep.arguments("f32")
    sweep.function.apply("arith.truncf", x, to=sweep.type)
    if bits_of(sweep.type) <= 8:
        sweep.function.apply("arith.truncf", x, to=sweep.type, saturate=True)


def _rounding_modes(sweep: Sweep) -> None:
    sweep.inputs = lambda: [inputs.around_ties("f32", sweep.type, inputs.SAMPLE)]
    sweep.inputs_summary = "ties"
    (x,) = sweep.arguments("f32")
    for saturate in (False, True) if bits_of(sweep.type) <= 8 else (False,):
        for mode in ROUNDINGS:
            sweep.function.apply("arith.truncf", x, to=sweep.type, rounding=mode, saturate=saturate)


def _from_integers(sweep: Sweep) -> None:
    sweep.inputs = lambda: inputs.same_length(
        *map(inputs.all_codes, NARROW_INTEGERS[:-1]),
        np.concatenate([inputs.around_ties("i32", sweep.type), inputs.singles("i32")]),
    )
    sweep.inputs_summary = "singles, ties"
    for x in sweep.arguments(*NARROW_INTEGERS):
        sweep.function.apply("arith.sitofp", x, to=sweep.type)
        sweep.function.apply("arith.uitofp", x, to=sweep.type)


def _wide_casts(sweep: Sweep) -> None:
    """To and from f64."""
    sweep.inputs = partial(_around_wide_ties, "f64", sweep.type)
    sweep.inputs_summary = "singles, ties"
    x, real = sweep.arguments(sweep.type, "f64")
    sweep.function.apply("arith.extf", x, to="f64")
    for mode in (None, *ROUNDINGS[1:]):
        sweep.function.apply("arith.truncf", real, to=sweep.type, rounding=mode)


def _wide_integer_casts(sweep: Sweep) -> None:
    """To and from i64, which a target may have to emulate."""
    sweep.inputs = partial(_around_wide_ties, "i64", sweep.type)
    sweep.inputs_summary = "singles, ties"
    x, whole = sweep.arguments(sweep.type, "i64")
    for sign in "su":
        sweep.function.apply(f"arith.{sign}itofp", whole, to=sweep.type)
        sweep.function.apply(f"arith.fpto{sign}i", x, to="i64")


def _around_wide_ties(wide: str, type: str) -> Sequence[Array]:
    return inputs.same_length(inputs.singles(type), inputs.around_ties(wide, type, inputs.SAMPLE))


def _integer_casts(sweep: Sweep) -> None:
    """Between a wide float and the integers that its targets have."""
    integers = NARROW_INTEGERS + (("i64",) if sweep.type == "f64" else ())
    sweep.inputs = lambda: inputs.same_length(
        np.concatenate([inputs.singles(sweep.type), inputs.moderate(sweep.type, 1 << 14, 0, 65)]),
        *map(inputs.singles, integers),
    )
    sweep.inputs_summary = "singles"
    x, *wholes = sweep.arguments(sweep.type, *integers)
    for whole in wholes:
        for sign in "su":
            sweep.function.apply(f"arith.{sign}itofp", whole, to=sweep.type)
            sweep.function.apply(f"arith.fpto{sign}i", x, to=whole.type)
    sweep.function.apply("arith.bitcast", x, to=integers[-1])
    sweep.function.apply("arith.bitcast", wholes[-1], to=sweep.type)


def _scaling(sweep: Sweep) -> None:
    wide_types = [wide for wide in ("f32", "bf16", "f16") if bits_of(wide) > bits_of(sweep.type)]

    def make_inputs() -> list[Array]:
        x, scale = inputs.product(inputs.boundaries(sweep.type), inputs.all_codes(_SCALE))
        x, scale = np.resize(x, inputs.SAMPLE), np.resize(scale, inputs.SAMPLE)
        powers = FORMATS[_SCALE].decode(scale)
        wide_scale = inputs.nearest("f32", powers * inputs.random(1).uniform(1, 2, len(x)))
        wide_scale[::97] = np.resize(inputs.boundaries("f32"), len(wide_scale[::97]))
        ties = inputs.random(2).choice(inputs.around_ties("f32", sweep.type), len(x))
        with np.errstate(invalid="ignore"):
            scaled = [inputs.nearest(wide, ties * powers) for wide in wide_types]
        return [x, scale, wide_scale, *scaled]

    sweep.inputs, sweep.inputs_summary = make_inputs, "boundaries and ties, by every scale"
    x, scale, wide_scale, *wides = sweep.arguments(sweep.type, _SCALE, "f32", *wide_types)
    apply = sweep.function.apply
    for wide in wides:
        apply("arith.scaling_extf", x, scale, to=wide.type)
        apply("arith.scaling_truncf", wide, scale, to=sweep.type)
    apply("arith.scaling_extf", x, wide_scale, to="f32")
    apply("arith.scaling_truncf", wides[0], wide_scale, to=sweep.type)
    saturate = bits_of(sweep.type) <= 8
    apply(
        "arith.scaling_truncf", wides[0], scale, to=sweep.type, rounding="upward", saturate=saturate
    )


def _with_options(options: Options, sweep: Sweep) -> None:
    def make_inputs() -> list[Array]:
        a, b = (x[: 2 * inputs.SAMPLE] for x in inputs.pairs(sweep.type))
        return inputs.same_length(
            a, b, inputs.around_ties("f32", sweep.type), inputs.all_codes("i16")
        )

    sweep.options, sweep.inputs, sweep.inputs_summary = options, make_inputs, "pairs, ties"
    a, b, wide, whole = sweep.arguments(sweep.type, sweep.type, "f32", "i16")
    for name in "arith.addf", "arith.subf", "arith.mulf", "arith.divf":
        sweep.function.apply(name, a, b)
    sweep.function.apply("math.fma", a, b, a)
    sweep.function.apply("math.exp", a)
    if sweep.type != "f32":
        sweep.function.apply("arith.extf", a, to="f32")
        sweep.function.apply("arith.truncf", wide, to=sweep.type)
    sweep.function.apply("arith.sitofp", whole, to=sweep.type)


def _subnormals(flags: str, sweep: Sweep) -> None:
    def make_inputs() -> list[Array]:
        # The second half has sums and products near the least normal number.
        a, b = inputs.pairs("f32")
        tiny = [(x.view(np.uint32) & 0x8FFFFFFF).view(np.float32) for x in (a, b)]
        modest = inputs.moderate("f32", len(a), 1, 20)
        return [np.concatenate(x) for x in ([a, tiny[0], tiny[0]], [b, tiny[1], modest])]

    sweep.options = Options(denormals="exact" if flags else "preserve")
    sweep.inputs, sweep.inputs_summary = make_inputs, "pairs, tiny pairs"
    a, b = sweep.arguments("f32", "f32")
    for name in "arith.addf", "arith.subf", "arith.mulf":
        sweep.function.apply(name, a, b, fastmath=flags)
    sweep.function.apply("math.fma", a, b, a, fastmath=flags)
    for predicate in "oeq", "olt", "uge":
        sweep.function.apply("arith.cmpf", a, b, predicate=predicate, fastmath=flags)


def _stochastic(sweep: Sweep) -> None:
    def make_inputs() -> list[Array]:
        x = np.concatenate([inputs.around_ties("f32", sweep.type), inputs.singles("f32")])
        with np.errstate(all="ignore"):
            wide = np.abs(x.astype(np.float64))
            fraction = np.nan_to_num(np.modf(wide / FORMATS[sweep.type].spacing(wide))[0])
        # The least bits that round up, the greatest that do not, and any.
        turning = (-(fraction * 2.0**32).astype(np.int64)).astype(np.int32)
        bits = [turning, turning - 1, inputs.random_codes("i32", len(x), 1)]
        return [np.tile(x, len(bits)), np.concatenate(bits)]

    sweep.inputs, sweep.inputs_summary = make_inputs, "singles, ties"
    x, bits = sweep.arguments("f32", "i32")
    sweep.function.apply("spirv_ext.stochastic_truncf", x, bits, to=sweep.type)


def tame_range(name: str) -> tuple[float, float]:
    """Operands for which the op's fast form is sure to be near the truth."""
    return (1.25, 1.75) if name in ("math.acosh", "arith.remf") else (0.25, 0.75)


def _fast(sweep: Sweep) -> None:
    ranges = [tame_range(""), tame_range("math.acosh"), (0.9, 1.1)]
    sweep.inputs = lambda: [
        inputs.nearest(sweep.type, inputs.random(i).uniform(*limits, 4096))
        for i, limits in enumerate(ranges)
    ]
    sweep.inputs_summary, sweep.ulp = "operands near 1", _FAST_ULP
    *firsts, other = sweep.arguments(*[sweep.type] * 3)
    fast_forms = [(name, "afn") for name, op in FLOAT_OPS.items() if op.ulp]
    fast_forms += [("math.sqrt", "afn"), ("arith.remf", "afn"), ("math.fma", "contract")]
    for name, flag in [*fast_forms, ("arith.divf", "arcp"), ("arith.divf", "afn")]:
        operands = [firsts[ranges.index(tame_range(name))], other, other][: FLOAT_OPS[name].arity]
        if name == "math.fpowi":
            operands[1] = sweep.function.apply("arith.fptosi", firsts[1], to="i32")
        sweep.function.apply(name, *operands, fastmath=flag)


def _strict_inputs(type: str) -> list[Array]:
    specials = np.array([0, 1, 3, 0.1, 1e10, FORMATS[type].max, np.inf, np.nan])
    specials = inputs.nearest(type, np.concatenate([specials, -specials]))
    noise = [inputs.moderate(type, 4096, seed, 16) for seed in range(3)]
    # A chain may meet a subnormal only on its way: in a product, or where a difference cancels.
    least = FORMATS[type].least_normal
    tiny = [
        [inputs.nearest(type, FORMATS[type].decode(x) * scale) for x, scale in zip(noise, scales)]
        for scales in ([least] * 3, [least**0.5, least**0.5, least], [least, least, 1 / least**0.5])
    ]
    return inputs.join(inputs.product(specials, specials, specials), noise, *tiny)


def _strict(names: list[str], sweep: Sweep) -> None:
    sweep.inputs = partial(_strict_inputs, sweep.type)
    sweep.inputs_summary = "specials, noise, tiny noise"
    operands = sweep.arguments(*[sweep.type] * 3)
    sweep.labels, sweep.scalar = names, sweep.type in SMALL_FLOATS
    sweep.function.outputs = [STRICT_PROGRAMS[name](*operands) for name in names]


def _strict_loop(sweep: Sweep) -> None:
    sweep.inputs = partial(_strict_inputs, sweep.type)
    sweep.inputs_summary = "specials, noise, tiny noise"
    sweep.labels = ["Kahan sum in a loop"]
    total, term, lost = sweep.arguments(*[sweep.type] * 3)
    result = kahan_sum(total, lost, [term] * 100)
    sweep.function.outputs = [result]
    loop = f"""\
%zero = arith.constant 0 : index
%one = arith.constant 1 : index
%count = arith.constant 100 : index
{result.name}, %left = scf.for %i = %zero to %count step %one
    iter_args(%before = {total.name}, %lost = {lost.name}) -> (f32, f32) {{
  %corrected = arith.subf {term.name}, %lost : f32
  %total = arith.addf %before, %corrected : f32
  %gained = arith.subf %total, %before : f32
  %missed = arith.subf %gained, %corrected : f32
  scf.yield %total, %missed : f32, f32
}}"""
    sweep.source = sweep.function.mlir_around(loop.splitlines())


def _integer_inputs(type: str) -> list[Array]:
    """A pair; then the second operand, made safe to divide by, signed or not, and to shift by."""
    integer = INTEGERS[type]
    a, b = (Value.from_array(type, x).data for x in inputs.pairs(type))
    divisor = np.where(b == 0, -1, b)
    overflows = (a == integer.min) & (divisor == -1)
    dividend = np.where(overflows, 0, a)
    shift = integer.unsigned(b) % np.uint64(integer.bits)
    return [inputs.nearest(type, x) for x in (a, b, divisor, dividend, shift)]


def _integer_arithmetic(sweep: Sweep) -> None:
    sweep.inputs, sweep.inputs_summary = partial(_integer_inputs, sweep.type), "pairs"
    a, b, divisor, dividend, shift = sweep.arguments(*[sweep.type] * 5)
    apply = sweep.function.apply
    for name, op in INTEGER_OPS.items():
        if name.endswith("divsi"):
            apply(name, dividend, divisor)
        elif "div" in name or "rem" in name:
            apply(name, a, divisor)
        elif name == "math.ipowi":
            apply(name, divisor, a)
            apply(name, a, shift)
        elif op.arity == 2:
            apply(name, a, shift if op.defined else b)
    for predicate in INTEGER_PREDICATES:
        condition = apply("arith.cmpi", a, b, predicate=predicate)
    apply("arith.select", condition, a, b)


def _wrapping(sweep: Sweep) -> None:
    """Each op that could read the bits which a product or a difference carries past its width."""
    sweep.inputs = lambda: [x[: 2 * inputs.SAMPLE] for x in _integer_inputs(sweep.type)]
    sweep.inputs_summary = "pairs"
    a, b, divisor, _, shift = sweep.arguments(*[sweep.type] * 5)
    apply = sweep.function.apply
    x = apply("arith.subi", apply("arith.muli", a, b), divisor)
    for name in "arith.shrui", "arith.shrsi":
        apply(name, x, shift)
    for name in "arith.divui", "arith.remsi", "arith.maxsi", "arith.minui", "arith.mului_extended":
        apply(name, x, divisor)
    for predicate in "eq", "slt", "ult":
        apply("arith.cmpi", x, b, predicate=predicate)
    for name in "math.absi", "math.ctlz", "math.cttz", "math.ctpop":
        apply(name, x)
    for sign in "su":
        apply(f"arith.{sign}itofp", x, to="f32")
        apply(f"arith.ext{sign}i", x, to="i32")


def _integer_unary(sweep: Sweep) -> None:
    _unary_ops([name for name, op in INTEGER_OPS.items() if op.arity == 1], sweep)


def _resizing(sweep: Sweep) -> None:
    """To each narrower integer and back, and through index."""
    x = _take_singles(sweep)
    apply = sweep.function.apply
    for other in NARROW_INTEGERS:
        if bits_of(other) < bits_of(sweep.type):
            narrow = apply("arith.trunci", x, to=other)
            apply("arith.extsi", narrow, to=sweep.type)
            apply("arith.extui", narrow, to=sweep.type)
    for name in "arith.index_cast", "arith.index_castui":
        apply(name, apply(name, x, to="index"), to="i16")
    apply("arith.bitcast", x)


_FLOATS = SMALL_FLOATS + _WIDE_FLOATS
_INTEGERS = (*NARROW_INTEGERS, "i64")

_TOPICS: list[tuple[str, tuple[str, ...], Callable[[Sweep], None]]] = [
    ("functions", _FLOATS, _functions),
    # The one inexact f64 function for which Vulkan has an instruction.
    ("rsqrt", ("f64",), partial(_unary_ops, ["math.rsqrt"])),
    ("powers", _FLOATS, _powers),
    ("arithmetic", _FLOATS, _arithmetic),
    ("remainder", ("f64",), _remainder),
    ("ternary", _FLOATS, _ternary),
    ("unary", _FLOATS, partial(_unary_ops, [*_named(1, exact=True), *CLASSIFIERS])),
    ("decode", SMALL_FLOATS, _decode),
    ("decode-in-loop", EIGHT_BITS_OR_LESS, _decode_in_loop),
    ("encode", SMALL_FLOATS, _encode),
    ("rounding-modes", SMALL_FLOATS, _rounding_modes),
    ("from-integers", SMALL_FLOATS, _from_integers),
    ("integer-casts", _WIDE_FLOATS, _integer_casts),
    ("64-bit-casts", (*SMALL_FLOATS, "f32"), _wide_casts),
    ("i64-casts", (*SMALL_FLOATS, "f32"), _wide_integer_casts),
    ("scaling", SMALL_FLOATS, _scaling),
    ("saturate", (*EIGHT_BITS_OR_LESS, "f16"), partial(_with_options, Options("saturate"))),
    ("flush", (_SCALE, "bf16", "f32"), partial(_with_options, Options(denormals="flush"))),
    ("stochastic", SMALL_FLOATS, _stochastic),
    ("subnormals", ("f32",), partial(_subnormals, "")),
    # This flag frees only divisions, so all else that it could change is the subnormals.
    ("subnormals-flagged", ("f32",), partial(_subnormals, "arcp")),
    ("fast", ("f32",), _fast),
    # A driver may fuse only what has a single use, so each f32 program has a kernel to itself.
    *(
        (f"strict-{i}", ("f32",), partial(_strict, [name]))
        for i, name in enumerate(STRICT_PROGRAMS)
    ),
    ("strict-loop", ("f32",), _strict_loop),
    ("strict", ("bf16", "f16", "f64"), partial(_strict, list(STRICT_PROGRAMS))),
    ("arithmetic", _INTEGERS, _integer_arithmetic),
    ("wrapping", NARROW_INTEGERS[:-1], _wrapping),
    ("unary", _INTEGERS, _integer_unary),
    ("resizing", _INTEGERS, _resizing),
]


def _sweeps() -> Iterator[Sweep]:
    for topic, types, define in _TOPICS:
        for type in types:
            sweep = Sweep(type, topic)
            define(sweep)
            yield sweep


SWEEPS = {sweep.name: sweep for sweep in _sweeps()}
