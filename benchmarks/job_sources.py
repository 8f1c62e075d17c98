"""The MLIR of the jobs, in the forms that torch-mlir writes, with static or dynamic sizes.

A shape is a string with a letter for each size, or a 1: "rc" is rows by columns, and "r1" a column.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from . import product_sources

_NEGATIVE_INFINITY = "0xFF800000"


class Tensor(NamedTuple):
    name: str
    shape: str
    element: str


class Function:
    """Writes `@main`, an op at a time."""

    def __init__(self, sizes: Mapping[str, int], dynamic: Collection[str]) -> None:
        self.sizes = {"1": 1, **sizes}
        self._dynamic = dynamic
        self._arguments: list[Tensor] = []
        self._lines: list[str] = []

    def spell(self, size: str) -> int | str:
        return "?" if size in self._dynamic else self.sizes[size]

    def type(self, *tensors: Tensor) -> str:
        types = (product_sources.tensor([*map(self.spell, x.shape)], x.element) for x in tensors)
        return ", ".join(types)

    def operands(self, *tensors: Tensor) -> str:
        return f"{', '.join(x.name for x in tensors)} : {self.type(*tensors)}"

    def define(self, op: str, results: int = 1) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name}{f':{results}' if results > 1 else ''} = {op}")
        return name

    def argument(self, shape: str, element: str = "f32") -> Tensor:
        self._arguments.append(Tensor(f"%arg{len(self._arguments)}", shape, element))
        return self._arguments[-1]

    def size(self, size: str) -> str:
        if size not in self._dynamic:
            return self.define(f"arith.constant {self.sizes[size]} : index")
        x = next(each for each in self._arguments if size in each.shape)
        axis = self.define(f"arith.constant {x.shape.index(size)} : index")
        return self.define(f"tensor.dim {x.name}, {axis} : {self.type(x)}")

    def empty(self, shape: str, element: str = "f32") -> Tensor:
        x = Tensor("", shape, element)
        sizes = ", ".join(self.size(size) for size in shape if size in self._dynamic)
        return x._replace(name=self.define(f"tensor.empty({sizes}) : {self.type(x)}"))

    def full(self, shape: str, value: str = "0.0", element: str = "f32") -> Tensor:
        x, number = self.empty(shape, element), self.define(f"arith.constant {value} : {element}")
        fill = f"linalg.fill ins({number} : {element}) outs({self.operands(x)}) -> {self.type(x)}"
        return x._replace(name=self.define(fill))

    def expand(self, x: Tensor, shape: str, groups: list[list[int]]) -> Tensor:
        sizes = (self.size(s) if s in self._dynamic else str(self.sizes[s]) for s in shape)
        y = x._replace(shape=shape)
        op = f"tensor.expand_shape {x.name} {groups} output_shape [{', '.join(sizes)}]"
        return y._replace(name=self.define(f"{op} : {self.type(x)} into {self.type(y)}"))

    def generic(self, loops: str, ins: Sequence[Tensor], outs: Sequence[Tensor], body: str) -> str:
        """`body` sees the elements as %a, %b and so on."""
        indices = (", ".join(x.shape.replace("1", "0")) for x in (*ins, *outs))
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in indices)
        kinds = ", ".join('"parallel"' if x in outs[0].shape else '"reduction"' for x in loops)
        elements = ", ".join(f"%{n}: {x.element}" for n, x in zip("abc", (*ins, *outs)))
        return self.define(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" {f'ins({self.operands(*ins)})' if ins else ''} outs({self.operands(*outs)})"
            f" {{\n^bb0({elements}):\n{body}\n}} -> ({self.type(*outs)})",
            len(outs),
        )

    def map(self, op: str, *ins: Tensor, element: str | None = None) -> Tensor:
        """Apply `op`, which is written without its types. `element` makes it a cast."""
        x = ins[0]
        y = self.empty(x.shape, element or x.element)
        types = f"{x.element} to {element}" if element else x.element
        body = f"%y = {op} : {types}\nlinalg.yield %y : {y.element}"
        return y._replace(name=self.generic(x.shape.replace("1", ""), ins, [y], body))

    def sum(self, x: Tensor, shape: str) -> Tensor:
        y = self.full(shape, element=x.element)
        body = f"%y = arith.addf %a, %b : {x.element}\nlinalg.yield %y : {x.element}"
        return y._replace(name=self.generic(x.shape, [x], [y], body))

    def returning(self, y: Tensor) -> str:
        arguments = ", ".join(f"{x.name}: {self.type(x)}" for x in self._arguments)
        head = f"func.func @main({arguments}) -> {self.type(y)} {{"
        return "\n".join([head, *self._lines, f"return {self.operands(y)}", "}"])


def linear(f: Function) -> str:
    x, weights = f.argument("mk", "bf16"), f.argument("nk", "bf16")
    room, y = f.empty("kn", "bf16"), f.full("mn")
    transpose = f"linalg.transpose ins({f.operands(weights)}) outs({f.operands(room)})"
    turned = room._replace(name=f.define(f"{transpose} permutation = [1, 0]"))
    matmul = f"linalg.matmul ins({f.operands(x, turned)}) outs({f.operands(y)}) -> {f.type(y)}"
    return f.returning(f.map("arith.truncf %a", y._replace(name=f.define(matmul)), element="bf16"))


def packed_linear(f: Function) -> str:
    return product_sources.product(f.spell("m"), f.spell("n"), f.spell("k"), "bf16", "MXFP4")


def total(f: Function) -> str:
    return f.returning(f.sum(f.argument("c"), "1"))


def column_sums(f: Function) -> str:
    return f.returning(f.sum(f.argument("rc"), "c"))


def _largest(f: Function, x: Tensor) -> tuple[Tensor, Tensor]:
    """The largest element of each row, and its place."""
    top, place = f.full("r", _NEGATIVE_INFINITY), f.full("r", "0", "i64")
    body = """%index = linalg.index 1 : index
      %here = arith.index_cast %index : index to i64
      %top = arith.maximumf %a, %b : f32
      %wins = arith.cmpf ogt, %a, %b : f32
      %place = arith.select %wins, %here, %c : i64
      linalg.yield %top, %place : f32, i64"""
    both = f.generic("rc", [x], [top, place], body)
    return top._replace(name=f"{both}#0"), place._replace(name=f"{both}#1")


def argmax(f: Function) -> str:
    return f.returning(_largest(f, f.argument("rc"))[1])


def softmax(f: Function) -> str:
    x = f.argument("rc")
    top = f.expand(_largest(f, x)[0], "r1", [[0, 1]])
    powers = f.map("math.exp %a", f.map("arith.subf %a, %b", x, top))
    return f.returning(f.map("arith.divf %a, %b", powers, f.sum(powers, "r1")))


def layer_norm(f: Function, has_f64_variance: bool = False) -> str:
    def mean(x: Tensor) -> Tensor:
        whole = f.define(f"arith.index_cast {f.size('c')} : index to i64")
        count = f.define(f"arith.sitofp {whole} : i64 to {x.element}")
        return f.map(f"arith.divf %a, {count}", f.sum(x, "r1"))

    def centre(x: Tensor) -> Tensor:
        return f.map("arith.subf %a, %b", x, mean(x))

    x, gain, shift = f.argument("rc"), f.argument("c"), f.argument("c")
    centred = centre(x)
    offsets = centre(f.map("arith.extf %a", x, element="f64")) if has_f64_variance else centred
    variance = mean(f.map("arith.mulf %a, %b", offsets, offsets))
    if has_f64_variance:
        variance = f.map("arith.truncf %a", variance, element="f32")
    epsilon = f.define("arith.constant 1.0e-5 : f32")
    factor = f.map("math.rsqrt %a", f.map(f"arith.addf %a, {epsilon}", variance))
    scaled = f.map("arith.mulf %a, %b", f.map("arith.mulf %a, %b", centred, factor), gain)
    return f.returning(f.map("arith.addf %a, %b", scaled, shift))


def _sorted(f: Function, x: Tensor, predicate: str) -> Tensor:
    axis, places = len(x.shape) - 1, f.empty(x.shape, "i64")
    count = f"""%index = linalg.index {axis} : index
      %here = arith.index_cast %index : index to i64
      linalg.yield %here : i64"""
    places = places._replace(name=f.generic(x.shape, [], [places], count))
    sort = f"""tm_tensor.sort dimension({axis}) outs({f.operands(x, places)}) {{
      ^bb0(%a: f32, %b: f32, %i: i64, %j: i64):
        %before = arith.cmpf {predicate}, %a, %b : f32
        tm_tensor.yield %before : i1
      }} -> {f.type(x, places)}"""
    return x._replace(name=f"{f.define(sort, 2)}#0")


def sort(f: Function) -> str:
    return f.returning(_sorted(f, f.argument("c"), "ole"))


def top(f: Function) -> str:
    x, y = _sorted(f, f.argument("rc"), "oge"), Tensor("", "rk", "f32")
    first = f"tensor.extract_slice {x.name}[0, 0] [{f.sizes['r']}, {f.sizes['k']}] [1, 1]"
    return f.returning(y._replace(name=f.define(f"{first} : {f.type(x)} to {f.type(y)}")))


def _adding(left: str, right: str) -> str:
    return f"""{{
      ^bb0(%a: f32, %b: f32):
        %sum = arith.addf {left}, {right} : f32
        tm_tensor.yield %sum : f32
      }}"""


def running_sum(f: Function) -> str:
    x = f.argument("c")
    outs = f.full("c"), f.full("")
    scan = f"tm_tensor.scan dimension(0) inclusive(true) ins({f.operands(x)})"
    scan += f" outs({f.operands(*outs)}) {_adding('%a', '%b')} -> {f.type(*outs)}"
    return f.returning(x._replace(name=f"{f.define(scan, 2)}#0"))


def index_add(f: Function) -> str:
    table, places, rows = f.argument("tc"), f.argument("r", "i64"), f.argument("rc")
    ins = f.expand(rows, "r1c", [[0], [1, 2]]), f.expand(places, "r1", [[0, 1]])
    scatter = "tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)"
    scatter += f" ins({f.operands(*ins)}) outs({f.operands(table)}) {_adding('%b', '%a')}"
    return f.returning(table._replace(name=f.define(f"{scatter} -> {f.type(table)}")))
