"""From a graph of ATen ops to MLIR.

The graph is traced with no decomposition, so its tensors have eager PyTorch's strides and aliasing,
and its ops have the names that the user knows. An op that is not a leaf of the table is decomposed
here, on fake tensors, under a mode that lowers whatever the decomposition calls.
"""

import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.functions import Mod, PythonMod

from .._executable import CompileError
from . import _ops  # noqa: F401  # It fills the table.
from ._builder import Builder, Scalar, Tensor, Unsupported, is_same
from ._builder.function import header, typed
from ._builder.sizes import SYMBOLIC, plain
from ._builder.types import kind, quote
from ._layouts import Form, fills_storage, row_major
from ._ops.strides import read_storage
from ._table import DECOMPOSITIONS, LEAVES, find

_NUMBER_DTYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


_KEEP_SPAN = {f"aten::{name}" for name in ("expand", "slice", "select", "permute", "gather")}
_RESHAPES = {f"aten::{name}" for name in ("view", "_unsafe_view", "clone")}


def storage_of(traced: Any) -> int:
    """Tensors that are views of one another have the same."""
    return int(traced.untyped_storage()._cdata)


def _place(node: Any) -> tuple[str, str]:
    """The innermost line of the user's, or else the innermost of PyTorch's own."""
    frames: list[tuple[str, str]] = re.findall(r'File "(.+)", line (\d+),', node.stack_trace or "")
    theirs = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")]
    return (theirs or frames or [("the graph", "0")])[-1]


def _traced(arguments: Any) -> Any:
    if isinstance(arguments, list | tuple):
        return [_traced(each) for each in arguments]
    return arguments.meta.get("val") if isinstance(arguments, torch.fx.Node) else arguments


def _in_schema_order(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    rest = op._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]


def _with_sign(value: Tensor) -> str:
    return (
        re.sub(r"(i\d+>)$", r"u\1", value.type) if kind(value.dtype) == "unsigned" else value.type
    )


class Lowering(TorchDispatchMode):  # type: ignore[misc]
    """Writes the function `main`: first give each input a value, then `run`, then `finish`."""

    def __init__(self, fake_mode: Any) -> None:
        super().__init__()
        self.builder = Builder()
        self.outputs: Sequence[Any] = ()
        self._fake_mode = fake_mode
        self._parameters: list[Any] = []
        self._inputs: list[tuple[Any, Tensor, Form]] = []
        # By the identity of a fake tensor; and by storage, all that lie in it, the owner first.
        self._values: dict[int, Tensor] = {}
        self._aliases: dict[int, list[Any]] = {}

    def add_argument(self, traced: Any, form: Form | None = None) -> bool:
        """Return whether the kernel takes it. A constant was traced into the graph."""
        b = self.builder
        if isinstance(traced, SYMBOLIC):
            self.add_number(traced, _NUMBER_DTYPES[type(traced)])
        elif torch.is_tensor(traced):
            form = form or row_major(traced.dim())
            given = Tensor(b.name(), form.stored(traced.shape), traced.dtype)
            self._parameters.append((given, traced))
            self._add_input(traced, given, form)
        return isinstance(traced, (*SYMBOLIC, torch.Tensor))

    def add_number(self, traced: Any, dtype: Any) -> None:
        self._parameters.append((Scalar(self.builder, self.builder.name(), dtype), traced))

    def lacks(self, size: Any) -> bool:
        """Whether no tensor so far tells a symbolic size."""
        return not size.node.expr.free_symbols <= self.builder.symbols.keys()

    def add_weight(self, traced: Any, name: str) -> None:
        given = Tensor("", traced.shape, traced.dtype)
        op = f"arith.constant dense_resource<{quote(name)}> : {_with_sign(given)}"
        given.name = self.builder.emit(op)
        self._add_input(traced, given)

    def add_constant(self, traced: Any, data: Any) -> None:
        with unset_fake_temporarily():
            self._bind(traced, self.builder.constant(data.cpu()))

    def _add_input(self, traced: Any, given: Tensor, form: Form | None = None) -> None:
        b, plain_type = self.builder, given.type
        given.type = _with_sign(given)
        value = self._recast(given, plain_type)
        for dim, size in enumerate(value.shape):
            b.learn(size, partial(b.dim, value, dim))
        self._inputs.append((traced, value, form or row_major(value.rank)))

    def _recast(self, value: Tensor, wanted: str) -> Tensor:
        """Only arguments and results have a sign in their type."""
        result = Tensor(value.name, value.shape, value.dtype)
        result.type = wanted
        if wanted != value.type:
            op = f"builtin.unrealized_conversion_cast {typed([value])} to {wanted}"
            result.name = self.builder.emit(op)
        return result

    def take_arguments(self) -> None:
        """Call this after the last argument. Any of them may tell a size that another needs."""
        b = self.builder
        # A size that a tensor has is taken from there, so that the compiler sees the link.
        for given, traced in self._parameters:
            if isinstance(given, Scalar):
                b.learn(traced, lambda given=given: given)  # type: ignore[misc]
        for traced, value, form in self._inputs:
            self._bind(traced, b.broadcast(b.permute(value, form.inverse), traced.shape))

    def run(self, module: Any) -> None:
        self.take_arguments()
        for node in module.graph.nodes:
            if node.op == "get_attr":
                if torch.is_tensor(data := operator.attrgetter(node.target)(module)):
                    self.add_constant(node.meta.setdefault("val", data), data)
            elif node.op == "call_function":
                with self._at(node):
                    self._lower_node(node)
        self.outputs = _traced(module.graph.output_node().args[0])

    def check_assumptions(self) -> None:
        """Make the program refuse sizes that the trace does not hold for, as Dynamo's guards do.

        PyTorch also assumes that no size is 0 or 1, but only to know strides and broadcasts.
        """
        b, shape_env = self.builder, self._fake_mode.shape_env
        b.move_to("export")
        tests = [guard.expr for guard in shape_env.guards]
        for symbol, known in shape_env.var_to_range.items():
            tests += [symbol >= known.lower] if known.lower > 2 else []
            tests += [symbol <= known.upper] if known.upper < 2**31 else []
        for test in dict.fromkeys(map(shape_env.replace, tests)):
            is_about_one = any(
                part.rhs in (0, 1) for part in test.atoms(sympy.Ne, sympy.Gt, sympy.Ge)
            )
            if test.free_symbols <= b.symbols.keys() and not (
                is_about_one and not test.has(Mod, PythonMod)
            ):
                b.require(
                    b.evaluate(test, torch.bool), f"the model was traced for sizes with {test}"
                )

    def stored(self, traced: Any, form: Form) -> Tensor:
        """A result in that form. One that only a backward pass would read may have no value."""
        if id(traced) not in self._values:
            return self.builder.empty(form.stored(traced.shape), traced.dtype)
        return self.builder.permute(self._value(traced), form.order)

    def owner(self, traced: Any) -> Any:
        """A tensor with a value that is all of this one's storage, or None."""
        aliases = self._aliases.get(storage_of(traced), ())
        return next(
            (x for x in aliases if fills_storage(x) and not (x.is_conj() or x.is_neg())), None
        )

    def finish(self, results: Sequence[Any]) -> str:
        """Return the source. A result is a value, a traced tensor or a number."""
        b, values = self.builder, list[Any]()
        for result in results:
            if isinstance(result, Tensor) or torch.is_tensor(result):
                values.append(self._recast(value := self._value(result), _with_sign(value)))
            else:
                dtype = _NUMBER_DTYPES.get(type(result)) or torch.result_type(result, result)
                values.append(b.scalar(result, dtype))
        b.say(f"return {typed(values)}" if values else "return")
        parameters = header([*(given for given, _ in self._parameters), *b.key])
        signature = f"func.func @main({parameters}) -> ({', '.join(x.type for x in values)})"
        return "\n".join([f"{signature} {{", *b.lines, "}\n"])

    @contextmanager
    def _at(self, node: Any) -> Iterator[None]:
        file, line = _place(node)
        name = getattr(node.target, "overloadpacket", node.target)
        self.builder.move_to(name, file, line)
        try:
            yield
        except Unsupported as error:
            message = f"{file}:{line}: error: {name} is not supported {error}"
            raise CompileError(message.rstrip()) from None

    def _lower_node(self, node: Any) -> None:
        op, traced = node.target, node.meta.get("val")
        args, kwargs = _traced(node.args), {name: _traced(x) for name, x in node.kwargs.items()}
        if op is operator.getitem:
            return self._bind(traced, self._value(args[0][args[1]]))
        if not isinstance(op, torch._ops.OperatorBase):
            return None  # Arithmetic on numbers, whose results are expressions.
        if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
            raise Unsupported
        return self.lower(op, args, kwargs, traced)

    def lower(self, op: Any, args: Any, kwargs: Any, traced: Any) -> None:
        """Give a value to `traced`, which is what the op returns for these fake tensors."""
        if kwargs.get("generator") is not None:
            raise Unsupported("with a generator of its own, in a compiled graph")
        if self._emit_leaf(op, args, kwargs, lambda: traced) is not NotImplemented:
            return
        if op._schema.name.startswith("aten::sym_"):
            return
        with ExitStack() as stack:
            for context in self._fake_mode, enable_python_dispatcher(), torch.no_grad():
                stack.enter_context(context)
            if shape_env := self._fake_mode.shape_env:
                stack.enter_context(shape_env.ignore_fresh_unbacked_symbols())
            result = self._decompose(op, args, kwargs)
        self._bind(traced, self._value(result))

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op._schema.name.startswith(("aten::sym_", "aten::is_contig")):
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return self._update(op, args, kwargs)
        result = self._emit_leaf(op, args, kwargs, lambda: op(*args, **kwargs))
        if result is not NotImplemented:
            return result
        try:
            return self._decompose(op, args, kwargs)
        except Unsupported as error:
            raise Unsupported(str(error) or f"because it needs {op.overloadpacket}") from None

    def _update(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Some decompositions change a temporary in place. Its other views are then unusable."""
        pure = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        if pure in (None, op.overloadpacket) or torch.Tag.inplace_view in op.tags:
            raise Unsupported(f"because it needs {op}")
        with self:
            result = pure(*args, **kwargs)
        value = self._value(result)
        for alias in self._aliases.pop(storage_of(args[0]), ()):
            self._values.pop(id(alias), None)
        self._bind(args[0], value)
        return args[0]

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        with self:
            if ours := find(DECOMPOSITIONS, op):
                given = [each.device for each in tree_leaves(args) if torch.is_tensor(each)]
                with given[0] if given else nullcontext():  # Of the tensors that the rule makes.
                    return ours(*_in_schema_order(op, args, kwargs))
            for rule in torch._decomp.decomposition_table.get(op), op.decompose:
                if rule and (result := rule(*args, **kwargs)) is not NotImplemented:
                    return result
        raise Unsupported

    def _emit_leaf(self, op: Any, args: Any, kwargs: Any, trace: Any) -> Any:
        b, rule = self.builder, find(LEAVES, op)
        if rule is None:
            return NotImplemented
        if any(x.layout != torch.strided for x in tree_leaves(args) if torch.is_tensor(x)):
            raise Unsupported("on sparse tensors")
        traced, arguments = trace(), _in_schema_order(op, args, kwargs)
        if (
            torch.is_tensor(traced)
            and is_same(traced.numel(), 0)
            and not free_unbacked_symbols(traced)
        ):
            result = b.empty(traced.shape, traced.dtype)
        elif rule is read_storage:
            owners = self._aliases.get(storage_of(args[0]), args[:1])
            result = rule(b, traced, self._value(owners), args[0], arguments[3])
        else:
            result = rule(b, traced, *tree_map_only(SYMBOLIC, plain, self._value(arguments)))
        if op._schema.name in _KEEP_SPAN:
            result.span = self._value(args[0]).span
        self._bind(traced, result)
        if op._schema.name in _RESHAPES and traced is not args[0]:
            self._value(traced).reshaped = self._value(args[0])
        return traced

    def _value(self, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return [self._value(each) for each in traced]
        if not torch.is_tensor(traced):
            return traced
        if id(traced) not in self._values:
            if isinstance(traced, FakeTensor):
                raise Unsupported("because its decomposition writes to a view")
            with torch.utils._python_dispatch._disable_current_modes():
                self.add_constant(traced, traced)
        return self._values[id(traced)]

    def _bind(self, traced: Any, value: Any) -> None:
        b = self.builder
        if isinstance(traced, list | tuple):
            for each, its_value in zip(traced, value, strict=True):
                self._bind(each, its_value)
        elif isinstance(value, Scalar):
            b.learn(traced, lambda: value)
        elif torch.is_tensor(traced) and value is not None:
            if value.rank == traced.dim():
                for dim, size in enumerate(traced.shape):
                    b.learn(size, lambda dim=dim: b.dim(value, dim))  # type: ignore[misc]
            like = b.reshape(b.convert(value, traced.dtype), traced.shape)
            like.traced, like.span = traced, value.span if traced.dtype == torch.int64 else None
            self._values[id(traced)] = like
            self._aliases.setdefault(storage_of(traced), []).append(traced)
