"""The `spirv_ext` dialect: its ops, and builders of its attributes."""

from __future__ import annotations

import enum
import sys
from typing import Any

from ._registration import load_native

# First, because it says why another MLIR will not do.
load_native()

from mlir import ir
from mlir._mlir_libs._mlir import register_dialect, register_operation

from . import _native

__all__ = [
    "AttentionOp",
    "FastMathMode",
    "MixOp",
    "StochasticTruncFOp",
    "attention",
    "fastmath_default",
    "fastmath_mode",
    "float_controls2",
    "load",
    "mix",
    "stochastic_truncf",
]

_REGISTRY = ir.DialectRegistry()
_native.register_dialect(_REGISTRY)


def load(context: ir.Context | None = None) -> ir.Context:
    """Load the dialect into a context, by default the current one, and return that context.

    Only a context made before `import mlir_spirv_ext` needs this, and only to parse text.
    """
    context = context or ir.Context.current
    if context is None:
        raise RuntimeError("no MLIR context: pass one, or use `with ir.Context():`")
    context.append_dialect_registry(_REGISTRY)
    context.get_dialect_descriptor(_Dialect.DIALECT_NAMESPACE)
    return context


# The bindings give an op its class only if they can import its dialect under this name.
sys.modules["mlir.dialects.spirv_ext"] = sys.modules[__name__]


@register_dialect
class _Dialect(ir.Dialect):
    DIALECT_NAMESPACE = "spirv_ext"


@register_operation(_Dialect)
class MixOp(ir.OpView):
    """`x + (y - x) * a`, for `a` in [0, 1]. `fastmath` is as for an `arith` op, or its text."""

    OPERATION_NAME = "spirv_ext.mix"

    def __init__(
        self,
        x: ir.Value[Any],
        y: ir.Value[Any],
        a: ir.Value[Any],
        *,
        fastmath: ir.Attribute | enum.IntFlag | str = "none",
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        context = load(x.context)
        if not isinstance(fastmath, ir.Attribute):
            fastmath = ir.Attribute.parse(f"#arith.fastmath<{fastmath!s}>", context)
        attributes = {"fastmath": fastmath}
        operands = [x, y, a]
        super().__init__(
            ir.Operation.create(self.OPERATION_NAME, [x.type], operands, attributes, loc=loc, ip=ip)
        )

    @property
    def x(self) -> ir.Value[Any]:
        return self.operands[0]

    @property
    def y(self) -> ir.Value[Any]:
        return self.operands[1]

    @property
    def a(self) -> ir.Value[Any]:
        return self.operands[2]

    @property
    def fastmath(self) -> ir.Attribute:
        return self.attributes["fastmath"]


def mix(
    x: ir.Value[Any],
    y: ir.Value[Any],
    a: ir.Value[Any],
    *,
    fastmath: ir.Attribute | enum.IntFlag | str = "none",
    loc: ir.Location | None = None,
    ip: ir.InsertionPoint | None = None,
) -> ir.Value[Any]:
    """Build a `MixOp`, and return its result."""
    return MixOp(x, y, a, fastmath=fastmath, loc=loc, ip=ip).result


@register_operation(_Dialect)
class StochasticTruncFOp(ir.OpView):
    """Rounds f32 values to `result`, a narrower type of their shape, by one random i32 each."""

    OPERATION_NAME = "spirv_ext.stochastic_truncf"

    def __init__(
        self,
        result: ir.Type,
        x: ir.Value[Any],
        bits: ir.Value[Any],
        *,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        load(x.context)
        super().__init__(
            ir.Operation.create(self.OPERATION_NAME, [result], [x, bits], loc=loc, ip=ip)
        )

    @property
    def x(self) -> ir.Value[Any]:
        return self.operands[0]

    @property
    def bits(self) -> ir.Value[Any]:
        return self.operands[1]


def stochastic_truncf(
    result: ir.Type,
    x: ir.Value[Any],
    bits: ir.Value[Any],
    *,
    loc: ir.Location | None = None,
    ip: ir.InsertionPoint | None = None,
) -> ir.Value[Any]:
    """Build a `StochasticTruncFOp`, and return its result."""
    return StochasticTruncFOp(result, x, bits, loc=loc, ip=ip).result


@register_operation(_Dialect)
class AttentionOp(ir.OpView):
    """Scaled dot-product attention. Each tensor ends in its heads, its queries or keys, and a depth.

    `scale` is an f32 value or a number. The output has the queries' element type, unless `element`
    names another.
    """

    OPERATION_NAME = "spirv_ext.attention"

    def __init__(
        self,
        query: ir.Value[Any],
        key: ir.Value[Any],
        value: ir.Value[Any],
        scale: ir.Value[Any] | float,
        *,
        mask: ir.Value[Any] | None = None,
        bias: ir.Value[Any] | None = None,
        causal: bool = False,
        element: ir.Type | None = None,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        context = load(query.context)
        for x in query, value:
            if not isinstance(x.type, ir.RankedTensorType) or x.type.rank < 3:
                raise TypeError(f"attention takes tensors of at least 3 dimensions, not {x.type}")
        queries, values = ir.RankedTensorType(query.type), ir.RankedTensorType(value.type)
        f32, rows = ir.F32Type.get(context), queries.shape[:-1]
        if not isinstance(scale, ir.Value):
            number: dict[str, ir.Attribute] = {"value": ir.FloatAttr.get(f32, float(scale), loc)}
            scale = ir.Operation.create("arith.constant", [f32], [], number, loc=loc, ip=ip).result
        results: list[ir.Type] = [
            ir.RankedTensorType.get(
                [*rows, values.shape[-1]], element or queries.element_type, loc=loc
            ),
            ir.RankedTensorType.get(rows, f32, loc=loc),
        ]
        given = query, key, value, scale, mask, bias
        counts = ir.DenseI32ArrayAttr.get([int(x is not None) for x in given], context)
        attributes: dict[str, ir.Attribute] = {"operandSegmentSizes": counts}
        if causal:
            attributes["causal"] = ir.UnitAttr.get(context)
        operands = [x for x in given if x is not None]
        super().__init__(
            ir.Operation.create(self.OPERATION_NAME, results, operands, attributes, loc=loc, ip=ip)
        )

    def _optional(self, number: int) -> ir.Value[Any] | None:
        counts = list(ir.DenseI32ArrayAttr(self.attributes["operandSegmentSizes"]))
        return self.operands[sum(counts[:number])] if counts[number] else None

    @property
    def query(self) -> ir.Value[Any]:
        return self.operands[0]

    @property
    def key(self) -> ir.Value[Any]:
        return self.operands[1]

    @property
    def value(self) -> ir.Value[Any]:
        return self.operands[2]

    @property
    def scale(self) -> ir.Value[Any]:
        return self.operands[3]

    @property
    def mask(self) -> ir.Value[Any] | None:
        return self._optional(4)

    @property
    def bias(self) -> ir.Value[Any] | None:
        return self._optional(5)

    @property
    def causal(self) -> bool:
        return "causal" in self.attributes

    @property
    def output(self) -> ir.Value[Any]:
        return self.results[0]

    @property
    def log_sums(self) -> ir.Value[Any]:
        return self.results[1]


def attention(
    query: ir.Value[Any],
    key: ir.Value[Any],
    value: ir.Value[Any],
    scale: ir.Value[Any] | float,
    *,
    mask: ir.Value[Any] | None = None,
    bias: ir.Value[Any] | None = None,
    causal: bool = False,
    element: ir.Type | None = None,
    loc: ir.Location | None = None,
    ip: ir.InsertionPoint | None = None,
) -> tuple[ir.Value[Any], ir.Value[Any]]:
    """Build an `AttentionOp`, and return its output and the logarithm of each row's sum."""
    op = AttentionOp(
        query,
        key,
        value,
        scale,
        mask=mask,
        bias=bias,
        causal=causal,
        element=element,
        loc=loc,
        ip=ip,
    )
    return op.output, op.log_sums


class FastMathMode(enum.Flag):
    """The bits of SPIR-V's FPFastMathMode. `FastMathMode(0)` is strict."""

    NotNaN = 1 << 0
    NotInf = 1 << 1
    NSZ = 1 << 2
    AllowRecip = 1 << 3
    Fast = 1 << 4
    AllowContract = 1 << 16
    AllowReassoc = 1 << 17
    AllowTransform = 1 << 18

    def __str__(self) -> str:
        return "|".join(str(bit.name) for bit in FastMathMode if bit in self) or "None"


def fastmath_mode(mode: FastMathMode, context: ir.Context | None = None) -> ir.Attribute:
    """The value of `spirv_ext.fastmath_mode`, on a SPIR-V instruction."""
    return ir.Attribute.parse(f"#spirv_ext.fastmath_mode<{FastMathMode(mode)}>", load(context))


def fastmath_default(float_type: ir.Type, mode: FastMathMode) -> ir.Attribute:
    """One entry of the array `spirv_ext.fastmath_defaults`, on an entry point's `spirv.func`."""
    text = f"#spirv_ext.fastmath_default<{float_type}, {FastMathMode(mode)}>"
    return ir.Attribute.parse(text, load(float_type.context))


def float_controls2(context: ir.Context | None = None) -> ir.Attribute:
    """The capability and its extension, for `spirv_ext.requires` and `spirv_ext.target_env`."""
    text = "[#spirv_ext.capability<FloatControls2>, #spirv_ext.extension<SPV_KHR_float_controls2>]"
    return ir.Attribute.parse(text, load(context))
