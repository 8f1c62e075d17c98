"""-0 + 0 is 0, wherever the zero comes from. lavapipe 25 folds the sum if it finds the zero."""

import numpy as np
import pytest
from support.checks import assert_same, disassemble, zeros
from support.gpu_kernels import kernel, scoped

from conformance.oracle import dtype_of

ADD = "\n%r = arith.addf %x, %w : $T"
# Each makes `%r`, which is 0 + `%x`.
SUMS = {
    "right": "%r = arith.addf %x, %zero : $T",
    "left": "%r = arith.addf %zero, %x : $T",
    "difference": "%r = arith.subf %x, %minus_zero : $T",
    "from zero": "%n = arith.negf %x : $T\n%r = arith.subf %zero, %n : $T",
    "negated": "%w = arith.negf %minus_zero : $T" + ADD,
    "computed": "%w = arith.subf %one, %one : $T" + ADD,
    "addend": "%r = math.fma %x, %one, %zero : $T",
    "factor": "%r = math.fma %zero, %one, %x : $T",
    "fused": "%r = math.fma %x, %one, %zero fastmath<contract> : $T",
    "for": """%r = scf.for %j = %c0 to %c1 step %c1 iter_args(%w = %zero) -> $T {
      %sum = arith.addf %w, %x : $T
      scf.yield %sum : $T }""",
    "while": """%r, %end = scf.while (%w = %zero, %j = %c0) : ($T, index) -> ($T, index) {
      %more = arith.cmpi slt, %j, %c1 : index
      scf.condition(%more) %w, %j : $T, index
    } do { ^bb0(%w: $T, %j: index):
      %sum = arith.addf %w, %x : $T
      %next = arith.addi %j, %c1 : index
      scf.yield %sum, %next : $T, index }""",
    "counter": """%r = scf.for %j = %c0 to %c1 step %c1 iter_args(%a = %x) -> $T {
      %n = arith.index_cast %j : index to i32
      %w = arith.sitofp %n : i32 to $T
      %sum = arith.addf %a, %w : $T
      scf.yield %sum : $T }""",
    "select": "%c = arith.cmpi eq, %t, %t : index\n%w = arith.select %c, %zero, %x : $T" + ADD,
    "if": """%c = arith.cmpi ult, %t, %c0 : index
      %w = scf.if %c -> $T { scf.yield %x : $T } else { scf.yield %zero : $T }"""
    + ADD,
    "private": """%cell = memref.alloca() : memref<$T>
      memref.store %zero, %cell[] : memref<$T>
      %w = memref.load %cell[] : memref<$T>"""
    + ADD,
    "stored": """memref.store %zero, %out[%row, %i] : memref<?x?x$T>
      %w = memref.load %out[%row, %i] : memref<?x?x$T>"""
    + ADD,
}


def summing(sums, type):
    body = """%zero = arith.constant 0.0 : $T
      %minus_zero = arith.constant -0.0 : $T
      %one = arith.constant 1.0 : $T
      %x = memref.load %in[%i] : memref<?x$T>\n"""
    body += "\n".join(
        scoped(f"""%row = arith.constant {row} : index
          {each}
          memref.store %r, %out[%row, %i] : memref<?x?x$T>""")
        for row, each in enumerate(sums)
    )
    return kernel("%in: memref<?x$T>, %out: memref<?x?x$T>", body, (4, 1, 1)).replace("$T", type)


@pytest.mark.parametrize(
    ("type", "target"),
    [("f32", "vulkan1.4"), *((type, "vulkan1.2") for type in ["f32", "f64", "f16", "bf16"])],
)
def test_a_zero_term_clears_the_sign_of_a_zero(build, type, target):
    x = np.array([-0.0, 0.0, -2, np.inf], dtype_of(type))
    out = zeros(type, len(SUMS), 4)
    build(summing(SUMS.values(), type), target)["k"](x, out, grid=1)
    for name, row in zip(SUMS, out, strict=True):
        assert_same(row, np.array([0, 0, -2, np.inf], x.dtype), name)


@pytest.mark.parametrize("length", [3, 100])
def test_a_sum_of_negative_zeros_from_zero(build, length):
    source = f"""func.func @f(%x: tensor<4x{length}xf32>) -> tensor<4xf32> {{
      %zeros = arith.constant dense<0.0> : tensor<4xf32>
      %r = linalg.reduce {{ arith.addf }} ins(%x : tensor<4x{length}xf32>)
        outs(%zeros : tensor<4xf32>) dimensions = [1]
      return %r : tensor<4xf32> }}"""
    assert_same(build(source)["f"](-zeros("f32", 4, length)), zeros("f32", 4))


def test_a_zero_is_hidden_once_and_only_where_it_matters():
    def hidings(body):
        return disassemble(summing([body], "f32"), denormals="flush").count("OpBitwiseXor")

    harmless = ["%x, %x", "%x, %one", "%x, %zero fastmath<nsz>"]
    none = hidings("%r = arith.mulf %x, %x : $T")
    assert [hidings(f"%r = arith.addf {terms} : $T") for terms in harmless] == [none] * 3
    # NVIDIA's driver can drop the sign of this constant, wherever it stands.
    assert hidings("%r = arith.mulf %x, %minus_zero : $T") > none
    text = disassemble(
        summing([SUMS["for"].replace("to %c1", "to %c64")], "f32"), denormals="flush"
    )
    assert "OpBitwiseXor" in text
    assert "OpBitwiseXor" not in text.partition("OpLoopMerge")[2]
