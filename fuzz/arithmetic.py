"""Adds the elementwise ops of arith and math."""

from collections.abc import Sequence

from conformance.float_ops import CLASSIFIERS, FLOAT_OPS, FLOAT_PREDICATES
from conformance.formats import FORMATS, ROUNDINGS
from conformance.integer_ops import INTEGER_OPS, INTEGER_PREDICATES
from conformance.oracle import Op, Value, bits_of, evaluate

from .freedoms import FAST_MATH, under_flags
from .ir import Frame, Statement, UndefinedBehaviourError, Variable, names, types
from .scope import Scope

_EXACT = [name for name, rule in FLOAT_OPS.items() if not rule.ulp]
_EXACT += ["arith.addf", "arith.subf", "arith.mulf"] * 4
_INEXACT = [name for name, rule in FLOAT_OPS.items() if rule.ulp]
_WRAPPING = ("arith.addi", "arith.subi", "arith.muli")
_SHIFTS = ("arith.shli", "arith.shrui", "arith.shrsi")
_DIVISIONS = [name for name in INTEGER_OPS if "div" in name or "rem" in name]
_MAKES_POISON = ("arith.fptosi", "arith.fptoui", "math.ipowi", "math.clampf")
_CASTS = ("extf", "truncf", "extsi", "extui", "trunci", "tofp", "fpto", "cast")


def _spell(op: Op, operands: Sequence[Variable], result: Variable, flags: Sequence[str]) -> str:
    """The text of `op` after its results."""
    text = f"{op.name} {op.predicate + ', ' if op.predicate else ''}{names(operands)}"
    if op.name == "math.clampf":
        text = f"{op.name} {operands[0]} to [{names(operands[1:])}]"
    if op.rounding:
        text += f" {op.rounding}"
    if flags:
        text += f" {'overflow' if op.name in _WRAPPING else 'fastmath'}<{','.join(flags)}>"
    if op.saturate:
        text += " {spirv_ext.saturate}"
    if any(part in op.name for part in _CASTS):
        return f"{text} : {types(operands)} to {result.type}"
    if op.name in ("arith.select", "math.fpowi"):
        return f"{text} : {types(operands[:2])}"
    carry = f", {result.type}" if op.name == "arith.addui_extended" else ""
    return f"{text} : {operands[0].type}{carry}"


def apply(
    scope: Scope, op: Op, operands: Sequence[Variable], flags: Sequence[str] = ()
) -> Variable:
    def meaning(_: Statement, frame: Frame) -> list[Value]:
        values = [frame[x] for x in operands]
        if op.name in _DIVISIONS and not values[1].data.all():
            raise UndefinedBehaviourError
        results = evaluate(op, values, frame.options)
        return [under_flags(op.name, flags, values, x, frame.options) for x in results]

    elements = [op.type]
    if op.name.endswith(("_extended", "sincos")):
        elements.append("i1" if op.name == "arith.addui_extended" else op.type)
    poison = bool(flags) or op.name in _MAKES_POISON or any(x.may_be_poison for x in operands)
    results = [scope.variable(element, operands[0].shape, poison) for element in elements]
    text = f"{names(results)} = {_spell(op, operands, results[-1], flags)}"
    return scope.add(text, operands, results, meaning)


def with_number(scope: Scope, name: str, x: Variable, number: int) -> Variable:
    return apply(scope, Op(name, x.element), [x, scope.constant(x.element, x.shape, number)])


def _fast_math(scope: Scope) -> list[str]:
    if not scope.chance(0.15):
        return []
    if scope.chance(0.15):
        return ["fast"]
    return scope.random.sample(FAST_MATH, scope.random.choice([1, 1, 2, 3]))


def _others(scope: Scope, x: Variable, count: int) -> list[Variable]:
    operands = [x, *(scope.operand(x.element, x.shape) for _ in range(count - 1))]
    scope.random.shuffle(operands)
    return operands


def convert(scope: Scope, x: Variable, to: str) -> Variable:
    """Casts `x` to any element type, in two steps where no one op does it."""
    source, choice = x.element, scope.random.choice
    growth = bits_of(to) - bits_of(source)
    if source == to:
        return x
    if "index" in (source, to):
        if source in FORMATS or to in FORMATS:
            return convert(scope, convert(scope, x, "i32"), to)
        return apply(scope, Op(choice(["arith.index_cast", "arith.index_castui"]), to), [x])
    if growth == 0 and scope.chance(0.5):
        return apply(scope, Op("arith.bitcast", to), [x])
    if source in FORMATS and to in FORMATS:
        if growth == 0:
            return convert(scope, convert(scope, x, "f32"), to)
        rounding = choice(ROUNDINGS) if growth < 0 and scope.chance(0.3) else None
        saturate = growth < 0 and bits_of(to) <= 8 and scope.chance(0.2)
        op = Op("arith.extf" if growth > 0 else "arith.truncf", to, "", rounding, saturate)
        return apply(scope, op, [x], _fast_math(scope))
    if source in FORMATS:
        name = choice(["fptosi", "fptosi", "fptoui"])
    elif to in FORMATS:
        name = choice(["sitofp", "uitofp"])
    else:
        name = choice(["extsi", "extui"]) if growth > 0 else "trunci"
    return apply(scope, Op(f"arith.{name}", to), [x])


def compare(scope: Scope, x: Variable, sound: bool = False) -> Variable:
    operands = [x, scope.operand(x.element, x.shape, sound)]
    if x.element not in FORMATS:
        predicate = scope.random.choice(list(INTEGER_PREDICATES))
        return apply(scope, Op("arith.cmpi", "i1", predicate), operands)
    if scope.chance(0.2):
        return apply(scope, Op(scope.random.choice(list(CLASSIFIERS)), "i1"), [x])
    op = Op("arith.cmpf", "i1", scope.random.choice(list(FLOAT_PREDICATES)))
    return apply(scope, op, operands, [] if sound else _fast_math(scope))


def _select(scope: Scope, x: Variable) -> Variable:
    condition = compare(scope, scope.recent_of_shape(x.shape) or x)
    return apply(scope, Op("arith.select", x.element), [condition, *_others(scope, x, 2)])


def _scale(scope: Scope, x: Variable) -> Variable:
    to = scope.random.choice([*scope.plan.floats, "f32"])
    growth = bits_of(to) - bits_of(x.element)
    if growth == 0:
        return convert(scope, x, to)
    scale = scope.operand("f8E8M0FNU" if scope.chance(0.8) else "f32", x.shape)
    name = "arith.scaling_extf" if growth > 0 else "arith.scaling_truncf"
    rounding = scope.random.choice(ROUNDINGS) if growth < 0 and scope.chance(0.3) else None
    return apply(scope, Op(name, to, rounding=rounding), [x, scale])


def _float_op(scope: Scope, x: Variable) -> Variable:
    if scope.chance(0.06):
        return _scale(scope, x)
    # Vulkan has no f64 remainder.
    name = scope.random.choice([n for n in _EXACT if (n, x.element) != ("arith.remf", "f64")])
    operands = _others(scope, x, FLOAT_OPS[name].arity)
    if name == "math.clampf":
        operands[2] = apply(scope, Op("arith.maximumf", x.element), operands[1:])
    return apply(scope, Op(name, x.element), operands, _fast_math(scope))


def _divisor(scope: Scope, like: Variable) -> Variable:
    """Neither 0 nor -1, since a bad division is undefined for the whole program."""
    if scope.chance(0.3):
        return scope.constant(
            like.element, like.shape, scope.random.choice([1, 2, 3, 4, 7, -2, -5])
        )
    x = scope.operand(like.element, like.shape, sound=True)
    above = with_number(scope, "arith.maxui", with_number(scope, "arith.addi", x, 1), 2)
    return with_number(scope, "arith.subi", above, 1)


def _integer_op(scope: Scope, x: Variable) -> Variable:
    name = scope.random.choice([*INTEGER_OPS, *_WRAPPING])
    is_for_index = name.startswith("arith") and not name.endswith("_extended")
    if (x.element == "index" and not is_for_index) or (
        name in _DIVISIONS and (x.element == "i1" or x.may_be_poison)
    ):
        name = "arith.xori"
    if name in _DIVISIONS:
        operands = [x, _divisor(scope, x)]
    else:
        operands = _others(scope, x, INTEGER_OPS[name].arity)
    if name in _SHIFTS:
        operands[1] = with_number(scope, "arith.andi", operands[1], bits_of(x.element) - 1)
    has_flag = name in _WRAPPING and scope.chance(0.15)
    flags = [scope.random.choice(["nsw", "nuw"])] if has_flag else []
    return apply(scope, Op(name, x.element), operands, flags)


def add_elementwise(scope: Scope, x: Variable) -> Variable:
    if scope.chance(0.3):
        return convert(scope, x, scope.any_element())
    if scope.chance(0.15):
        return _select(scope, x)
    return (_float_op if x.element in FORMATS else _integer_op)(scope, x)


def add_inexact(scope: Scope, x: Variable) -> Variable:
    """A function with a bound in ULP. No later op may use it: it has no one right value."""
    name = scope.random.choice(_INEXACT)
    if name == "math.fpowi":
        operands = [x, scope.operand("i32", x.shape)]
    else:
        operands = _others(scope, x, FLOAT_OPS[name].arity)
    return apply(scope, Op(name, x.element), operands, _fast_math(scope))
