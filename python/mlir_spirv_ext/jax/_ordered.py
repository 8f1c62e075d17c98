"""The compiler's scans, sorts and scatters, as a primitive of JAX.

jaxlib knows none of these ops. So each crosses its passes as a custom call that carries the text of
a function.
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

WRITTEN = "spirv_ext_written"
# For floats, signed integers, unsigned ones, Booleans and complex numbers.
_COMBINERS = {
    "add": "arith.addf arith.addi arith.addi arith.ori complex.add",
    "sub": "arith.subf arith.subi arith.subi arith.xori complex.sub",
    "mul": "arith.mulf arith.muli arith.muli arith.andi complex.mul",
    "max": "arith.maximumf arith.maxsi arith.maxui arith.ori",
    "min": "arith.minimumf arith.minsi arith.minui arith.andi",
}

_written = Primitive(WRITTEN)
_written.def_abstract_eval(lambda *_, body, shape, dtype: jax.core.ShapedArray(shape, dtype))


def _carry_text(context: Any, *operands: Any, body: str, **_: Any) -> Any:
    """In `body`, `%0` is the first operand, `!0` its type, and `!e` the type of its elements."""
    types = [operand.type for operand in operands]
    result = mlir.aval_to_ir_type(context.module_context, context.avals_out[0])
    parameters = ", ".join(f"%{i}: {each}" for i, each in enumerate(types))
    for alias, each in [*enumerate(types), ("e", types[0].element_type), ("r", result)]:
        body = body.replace(f"!{alias}", str(each))
    text = f"({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    return [
        stablehlo.custom_call([result], operands, WRITTEN, backend_config=ir.StringAttr.get(text))
    ]


mlir.register_lowering(_written, _carry_text)


def _combining(body: str, how: str, like: Any, *operands: Any) -> Any:
    """`@` in `body` is a block that combines `%old` with `%new`. Unsigned numbers go as signed."""
    kind = "f" if jnp.issubdtype(like.dtype, np.floating) else like.dtype.kind
    combiners = dict(zip("fiubc", _COMBINERS.get(how, "").split(), strict=False))
    if how != "set" and kind not in combiners:
        raise NotImplementedError(f"{how} is not supported on {like.dtype}")
    step = "" if how == "set" else f"%next = {combiners[kind]} %old, %new : !e\n"
    body = body.replace("@", f"{step}tm_tensor.yield {'%next' if step else '%new'} : !e")
    signed = [x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in operands]
    return _written.bind(*signed, body=body, shape=like.shape, dtype=signed[0].dtype).view(
        like.dtype
    )


def scan(x: Any, axis: int, how: str) -> Any:
    body = f"""%r, %last = tm_tensor.scan dimension({axis}) inclusive(true) ins(%0 : !0)
      outs(%0, %1 : !0, !1) {{ ^bb0(%old: !e, %new: !e): @ }} -> !0, !1"""
    return _combining(body, how, x, x, jnp.zeros(x.shape[:axis] + x.shape[axis + 1 :], x.dtype))


def scatter(flat: Any, places: Any, updates: Any, how: str) -> Any:
    """A place outside the vector is dropped."""
    body = """%r = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%1, %2 : !1, !2) outs(%0 : !0) { ^bb0(%new: !e, %old: !e): @ } -> !0"""
    return _combining(body, how, flat, flat, updates.ravel(), places.reshape(-1, 1))


def argsort(keys: Any, axis: int) -> Any:
    """The stable order of signed integers."""
    body = f"""%sorted, %r = tm_tensor.sort dimension({axis}) outs(%0, %1 : !0, !1) {{
      ^bb0(%x: !e, %y: !e, %i: i32, %j: i32):
        %less = arith.cmpi slt, %x, %y : !e
        tm_tensor.yield %less : i1 }} -> !0, !1"""
    places = lax.broadcasted_iota(np.int32, keys.shape, axis)
    return _written.bind(keys, places, body=body, shape=keys.shape, dtype=places.dtype)


def argtop(keys: Any, count: int, axis: int) -> Any:
    """Where the greatest signed integers lie."""
    shape = (*keys.shape[:axis], count, *keys.shape[axis + 1 :])
    values = f"tensor<{''.join(f'{size}x' for size in shape)}!e>"
    body = f"""%values = tensor.empty() : {values}
      %places = tensor.empty() : !r
      %top, %r = tm_tensor.topk dimension({axis}) ins(%0 : !0) outs(%values, %places : {values}, !r) {{
      ^bb0(%x: !e, %y: !e):
        %greater = arith.cmpi sgt, %x, %y : !e
        tm_tensor.yield %greater : i1 }} -> {values}, !r"""
    return _written.bind(keys, body=body, shape=shape, dtype=np.dtype(np.int32))
