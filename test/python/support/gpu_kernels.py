"""Writes `gpu.func` kernels. One kernel serves many types, to spare the drivers."""

from functools import reduce

from conformance.oracle import Op, Value, evaluate
from support.checks import INDICES

ONE = (1, 1, 1)
# A type of each size in memory.
WIDTHS = "i1 f4E2M1FN f6E3M2FN f8E4M3FN bf16 f32 i64"


def kernel(arguments, body, block=ONE, memory="", beside="", name="k"):
    """`%i` is the global and `%t` the local number of the thread along x."""
    return f"""
    module attributes {{gpu.container_module}} {{ gpu.module @kernels {{
      {beside}
      gpu.func @{name}({arguments}) {memory} kernel
          attributes {{known_block_size = array<i32: {", ".join(map(str, block))}>}} {{
        {INDICES}
        %i = gpu.global_id x
        %t = gpu.thread_id x
        {body}
        gpu.return
      }}
    }} }}"""


def scoped(body):
    """Keeps the names in `body` to itself."""
    return f"scf.execute_region {{\n{body}\nscf.yield\n}}"


def stores(names, type="index", into="%out"):
    """Writes scalars to the row `%i` of a matrix."""
    return "\n".join(
        scoped(
            f"%column = arith.constant {n} : index\n"
            f"memref.store {name}, {into}[%i, %column] : memref<?x?x{type}>"
        )
        for n, name in enumerate(names.split())
    )


def fold(op, type, rows):
    """Combines the rows in order with an op of arith."""
    values = [Value.from_array(type, row) for row in rows]
    return reduce(lambda a, b: evaluate(Op(f"arith.{op}", type), [a, b])[0], values).to_array()
