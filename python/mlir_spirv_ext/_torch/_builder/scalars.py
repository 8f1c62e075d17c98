"""A scalar in the program, whose Python operators emit ops. Its dtype picks the signed form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from .types import INDEX, SIGNED, Dtype, Unsupported, kind, opmath, spell

if TYPE_CHECKING:
    from .function import Function

_KINDS = "float", "signed", "unsigned", "bool", "complex"
# The op for each of those kinds. It is of `arith` unless it names a dialect.
_OPS = {
    "add": "addf addi addi ori complex.add",
    "sub": "subf subi subi xori complex.sub",
    "mul": "mulf muli muli andi complex.mul",
    "div": "divf divsi divui - complex.div",
    "floordiv": "- floordivsi divui - -",
    "rem": "remf remsi remui - -",
    "pow": "math.powf math.ipowi math.ipowi - complex.pow",
    "max": "maximumf maxsi maxui ori -",
    "min": "minimumf minsi minui andi -",
    "fmax": "maxnumf maxsi maxui ori -",
    "fmin": "minnumf minsi minui andi -",
    "and": "- andi andi andi -",
    "or": "- ori ori ori -",
    "xor": "- xori xori xori -",
    "shl": "- shli shli - -",
    "shr": "- shrsi shrui - -",
    "negf": "negf - - - complex.neg",
}
_COMPLEX_FUNCTIONS = {"exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh"}
# Releases of PyTorch differ in this.
_SATURATES_E4M3 = not torch.tensor(1e6, device="cpu").to(torch.float8_e4m3fn).float().isnan()


def _operator(name: str, is_reversed: bool = False) -> Callable[["Scalar", Any], "Scalar"]:
    return lambda x, y: x.like(y).apply(name, x) if is_reversed else x.apply(name, y)


def _comparison(predicate: str) -> Callable[["Scalar", Any], "Scalar"]:
    return lambda x, y: x.compare(predicate, y)


@dataclass(frozen=True, eq=False)
class Scalar:
    function: "Function"
    name: str
    dtype: Dtype

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__ = _operator("floordiv"), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    max, min = _operator("max"), _operator("min")
    __lt__, __le__, eq = _comparison("lt"), _comparison("le"), _comparison("eq")
    __gt__, __ge__, ne = _comparison("gt"), _comparison("ge"), _comparison("ne")

    @property
    def type(self) -> str:
        return spell(self.dtype)

    @property
    def kind(self) -> str:
        return kind(self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("the value of a scalar is not known until the program runs")

    def _new(self, op: str, dtype: Dtype) -> "Scalar":
        return Scalar(self.function, self.function.emit(op), dtype)

    def like(self, other: Any) -> "Scalar":
        """A number or a scalar, in this one's dtype."""
        return self.function.scalar(other, self.dtype)

    def apply(self, name: str, *others: Any) -> "Scalar":
        """Emit a row of the table above, or else a function of `math`."""
        if name in _OPS:
            op = _OPS[name].split()[_KINDS.index(self.kind)]
        elif self.kind == "complex":
            op = f"complex.{name}" if name in _COMPLEX_FUNCTIONS else "-"
        else:
            op = f"math.{name}" if self.kind == "float" else "-"
        if op == "-":
            raise Unsupported(f"on {self.dtype}")
        operands = ", ".join(each.name for each in (self, *map(self.like, others)))
        return self._new(f"{'arith.' * ('.' not in op)}{op} {operands} : {self.type}", self.dtype)

    def compare(self, predicate: str, other: Any) -> "Scalar":
        other = self.like(other)
        if self.kind == "complex":
            op = {"eq": "complex.eq", "ne": "complex.neq"}[predicate]
        elif self.kind == "float":
            op = f"arith.cmpf {'u' if predicate == 'ne' else 'o'}{predicate},"
        else:
            sign = "" if predicate in ("eq", "ne") else "s" if self.kind == "signed" else "u"
            op = f"arith.cmpi {sign}{predicate},"
        return self._new(f"{op} {self.name}, {other.name} : {self.type}", torch.bool)

    def where(self, chosen: Any, otherwise: Any) -> "Scalar":
        """Choose by this Boolean. One of the two may be a plain number."""
        model = chosen if isinstance(chosen, Scalar) else otherwise
        x, y = model.like(chosen), model.like(otherwise)
        return self._new(f"arith.select {self.name}, {x.name}, {y.name} : {x.type}", x.dtype)

    def __neg__(self) -> "Scalar":
        return self.apply("negf") if self.kind in ("float", "complex") else 0 - self

    def __invert__(self) -> "Scalar":
        return self ^ -1

    def __abs__(self) -> "Scalar":
        if self.kind == "complex":
            return self.part("abs")
        if self.kind == "float":
            return self.apply("absf")
        return (self < 0).where(-self, self) if self.kind == "signed" else self

    def is_nan(self) -> "Scalar":
        return self.ne(self)

    def times_plus(self, factor: Any, total: "Scalar") -> "Scalar":
        """With one rounding."""
        return self.apply("fma", factor, total) if self.kind == "float" else total + self * factor

    def part(self, name: str) -> "Scalar":
        """The "re", "im" or "abs" of a complex number."""
        return self._new(f"complex.{name} {self.name} : {self.type}", self.dtype.to_real())

    def with_imaginary(self, imaginary: Any) -> "Scalar":
        dtype, other = self.dtype.to_complex(), self.like(imaginary)
        return self._new(f"complex.create {self.name}, {other.name} : {spell(dtype)}", dtype)

    def _cast(self, op: str, dtype: Dtype, note: str = "") -> "Scalar":
        if spell(dtype) == self.type:
            return Scalar(self.function, self.name, dtype)
        return self._new(f"arith.{op} {self.name} {note}: {self.type} to {spell(dtype)}", dtype)

    def bitcast(self, dtype: Dtype = None) -> "Scalar":
        """By default, to the signed integer of this width."""
        return self._cast("bitcast", dtype or SIGNED[self.dtype.itemsize])

    def to(self, dtype: Dtype) -> "Scalar":
        """Convert as PyTorch does on a CPU, where every small float goes by way of f32."""
        source, target = self.kind, kind(dtype)
        if dtype == self.dtype:
            return self
        if torch.float4_e2m1fn_x2 in (dtype, self.dtype):
            raise Unsupported("on float4_e2m1fn_x2, which is only for storage and products")
        if INDEX in (dtype, self.dtype):
            other = dtype if self.dtype is INDEX else self.dtype
            is_direct = other in (torch.int32, torch.int64)
            return self._cast("index_cast", dtype) if is_direct else self.to(torch.int32).to(dtype)
        if target == "bool":
            return self.to(opmath(self.dtype)).ne(0)
        if target == "complex":
            real, imaginary = (self.part("re"), self.part("im")) if source == target else (self, 0)
            return real.to(dtype.to_real()).with_imaginary(imaginary)
        if source == "complex":
            return self.part("re").to(dtype)
        ends = self.dtype, dtype
        if torch.float32 not in ends and any(opmath(each) != each for each in ends):
            return self.to(torch.float32).to(dtype)
        widens = dtype.itemsize > self.dtype.itemsize or source == "bool"
        if source == target == "float":
            saturates = dtype == torch.float8_e4m3fn and _SATURATES_E4M3
            size = abs(self) if dtype == torch.float8_e8m0fnu else self
            note = "{spirv_ext.saturate} " * saturates
            return size._cast("extf" if widens else "truncf", dtype, note)
        if source == "float":
            return self._to_integer(dtype)
        sign = "s" if source == "signed" else "u"
        if target == "float":
            return self._cast(f"{sign}itofp", dtype)
        return self._cast(f"ext{sign}i" if widens else "trunci", dtype)

    def _to_integer(self, dtype: Dtype) -> "Scalar":
        """MLIR leaves a float out of range undefined. This gives what x86 does, on any device."""
        wide = torch.int64 if dtype.itemsize == 8 or dtype == torch.uint32 else torch.int32
        least: int = torch.iinfo(wide).min
        whole = (abs(self) < -least).where(self, least)._cast("fptosi", wide).to(dtype)
        if dtype == torch.uint64:
            return (self >= -least).where(self._cast("fptoui", dtype), whole)
        return whole
