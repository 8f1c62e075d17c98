"""Atomics in `gpu.func` kernels."""

import numpy as np
import pytest
from support.checks import assert_all_same, each, on_every_target, whole, zeros
from support.gpu_kernels import ONE, fold, kernel, scoped

INTEGER_ATOMICS = {kind: kind for kind in ("addi", "muli", "andi", "ori", "xori")}
INTEGER_ATOMICS |= {kind: kind + "i" for kind in ("maxs", "maxu", "mins", "minu")}
FLOAT_ATOMICS = {kind: kind for kind in ("addf", "maximumf", "minimumf", "maxnumf", "minnumf")}


@on_every_target
@pytest.mark.parametrize("type", ["i4", "i8", "i32", "bf16", "f32"])
def test_atomics(build, target, type):
    kinds = INTEGER_ATOMICS if type[0] == "i" else FLOAT_ATOMICS
    first = next(iter(kinds))
    body = """
      %v = memref.load %x[%i] : memref<?x$T>
      %bin = arith.remui %i, %c5 : index
      %old = memref.atomic_rmw assign %v, %swapped[%i] : ($T, memref<?x$T>) -> $T
      memref.store %old, %x[%i] : memref<?x$T>
    """
    for number, kind in enumerate(kinds):
        body += f"""%r{number} = memref.atomic_rmw {kind} %v, %y[%c{number}, %bin]
            : ($T, memref<?x5x$T>) -> $T\n"""
    body += f"""
      %generic = memref.generic_atomic_rmw %z[%bin] : memref<5x$T> {{
      ^bb0(%current: $T):
        %sum = arith.{first} %current, %v : $T
        memref.atomic_yield %sum : $T
      }}"""
    arguments = "%x: memref<?x$T>, %swapped: memref<?x$T>, %y: memref<?x5x$T>, %z: memref<5x$T>"
    x, swapped = whole(type, 120, low=-7, high=8), whole(type, 120, seed=1)
    y, z = whole(type, len(kinds), 5, low=1, seed=2), whole(type, 5, low=1, seed=3)
    folded = [
        fold(op, type, [row, *x.reshape(-1, 5)]) for op, row in zip(kinds.values(), y, strict=True)
    ]
    want = [swapped.copy(), x.copy(), np.stack(folded), fold(first, type, [z, *x.reshape(-1, 5)])]
    run = build(each(kernel(arguments, body, (12, 1, 1)), [type]), target)["k"]
    run(x, swapped, y, z, grid=(10, 1, 1))
    assert_all_same([x, swapped, y, z], want)


@on_every_target
def test_atomics_in_workgroup_memory_give_each_thread_its_own_ticket(build, target):
    types = ["i8", "i32"]
    shared = "memref<1x$T, #gpu.address_space<workgroup>>"
    body = scoped(f"""
      %zero = arith.constant 0 : $T
      %one = arith.constant 1 : $T
      %count = memref.alloc() : {shared}
      %leads = arith.cmpi eq, %t, %c0 : index
      scf.if %leads {{ memref.store %zero, %count[%c0] : {shared} }}
      gpu.barrier
      %ticket = memref.atomic_rmw addi %one, %count[%c0] : ($T, {shared}) -> $T
      memref.store %ticket, %y_$T[%i] : memref<?x$T>""")
    source = kernel(each("%y_$T: memref<?x$T>", types, ","), each(body, types), (50, 1, 1))
    tickets = [zeros(type, 50) for type in types]
    build(source, target)["k"](*tickets, grid=ONE)
    assert [sorted(x) for x in tickets] == [list(range(50))] * 2
