"""An `scf.forall` on tensors is one dispatch, with the bits and the checks of other tensor ops."""

import numpy as np
import pytest
from support.checks import INDICES, assert_same, normal, numbers

from mlir_spirv_runtime import ArgumentValueError, KernelAssertionError

ROW = "tensor<70x$T>"
SUM = f"""%first = tensor.extract_slice %a[3] [1] [1] : {ROW} to tensor<$T>
  %sum = linalg.reduce {{ arith.addf }} ins(%a : {ROW}) outs(%first : tensor<$T>) dimensions = [0]
  %z = linalg.broadcast ins(%sum : tensor<$T>) outs(%a : {ROW}) dimensions = [0]"""
# By name: how row `%i` of the result follows from row `%a`, the type, and the dispatches of 4 rows.
BODIES = {
    "sum": (SUM, "f32", 1),
    "narrow sum": (SUM, "bf16", 1),
    "reshape": (
        f"""%shape = arith.constant dense<[7, 10]> : tensor<2xi32>
        %m = tensor.reshape %a(%shape) : ({ROW}, tensor<2xi32>) -> tensor<7x10x$T>
        %empty = tensor.empty() : tensor<10x7x$T>
        %t = linalg.transpose ins(%m : tensor<7x10x$T>) outs(%empty : tensor<10x7x$T>)
            permutation = [1, 0]
        %z = tensor.collapse_shape %t [[0, 1]] : tensor<10x7x$T> into {ROW}""",
        "f32",
        1,
    ),
    "elements past the end": (
        f"""%z = tensor.generate {{
        ^element(%j: index):
          %far = arith.muli %j, %c64 : index
          %v = tensor.extract %a[%far] : {ROW}
          tensor.yield %v : $T
        }} : {ROW}""",
        "f32",
        1,
    ),
    "a type that memory lacks": (
        f"""%low = arith.trunci %a : {ROW} to tensor<70xi3>
        %z = arith.extsi %low : tensor<70xi3> to {ROW}""",
        "i32",
        4,
    ),
    "an index that only the host has": (
        f"""%most = arith.constant 9223372036854775807 : index
        %j = arith.minsi %most, %i : index
        %v = tensor.extract %a[%j] : {ROW}
        %z = tensor.splat %v : {ROW}""",
        "f32",
        4,
    ),
}


def over_rows(body, type, row="%i"):
    """As a parallel loop in `parallel`, and as a loop of the host in `serial`."""
    whole, cut = "tensor<?x70x$T>", "[1, 70] [1, 1]"
    head = f"""(%x: {whole}, %rows: tensor<?xi32>) -> {whole} {{
      {INDICES}
      %n = tensor.dim %x, %c0 : {whole}"""
    body = f"""%word = tensor.extract %rows[%i] : tensor<?xi32>
      %chosen = arith.index_cast %word : i32 to index
      %a = tensor.extract_slice %x[{row}, 0] {cut} : {whole} to {ROW}
      {body}"""
    insertion = f"%z into %all[%i, 0] {cut} : {ROW} into {whole}"
    return f"""func.func @parallel{head}
      %r = scf.forall (%i) in (%n) shared_outs(%all = %x) -> {whole} {{
        {body}
        scf.forall.in_parallel {{ tensor.parallel_insert_slice {insertion} }}
      }}
      return %r : {whole}
    }}
    func.func @serial{head}
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%all = %x) -> {whole} {{
        {body}
        %next = tensor.insert_slice {insertion}
        scf.yield %next : {whole}
      }}
      return %r : {whole}
    }}""".replace("$T", type)


@pytest.mark.parametrize("name", BODIES)
def test_it_has_the_bits_of_a_loop_of_the_host(build, name):
    body, type, dispatches = BODIES[name]
    kernels, rows = build(over_rows(body, type)), np.zeros(4, np.int32)
    x = np.arange(280, dtype=np.int32).reshape(4, 70) if type == "i32" else normal(type, 4, 70)
    assert_same(kernels["parallel"](x, rows), kernels["serial"](x, rows))
    assert sum(row.name != "copy" for row in kernels["parallel"].profile(x, rows)) == dispatches


def test_an_offset_from_data_is_checked(build):
    source = over_rows(f"%z = arith.negf %a : {ROW}", "f32", row="%chosen")
    f, x = build(source)["parallel"], normal("f32", 4, 70)
    assert_same(f(x, np.int32([3, 0, 0, 2])), -x[[3, 0, 0, 2]])
    for row in 4, -1, 1 << 24:
        with pytest.raises(KernelAssertionError, match="takes a slice out of its tensor"):
            f(x, np.int32([3, row, 0, 2]))


def test_an_array_that_is_too_small_for_the_tiles_of_a_loop_is_refused(build):
    source = """func.func @f(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<?xi32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xi32>
      %r = scf.forall (%i) = (0) to (%n) step (4) shared_outs(%all = %y) -> tensor<?xi32> {
        %size = affine.min affine_map<(i)[n] -> (n - i, 4)>(%i)[%n]
        %tile = tensor.extract_slice %x[%i] [%size] [1] : tensor<?xi32> to tensor<?xi32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %tile into %all[%i] [%size] [1]
              : tensor<?xi32> into tensor<?xi32>
        }
      }
      return %r : tensor<?xi32>
    }"""
    f = build(source)["f"]
    for size in 0, 4, 9:
        assert f(-numbers(size), numbers(9)).tolist() == [*-numbers(size), *range(size, 9)]
    with pytest.raises(ArgumentValueError, match=r"line 8 .* reaches past the end"):
        f(numbers(10), numbers(9))


def test_a_time_loop_around_vector_code_on_tensors(build):
    source = f"""func.func @f(%x: tensor<?xi32>, %steps: index) -> tensor<?xi32> {{
      {INDICES}
      %zero = arith.constant 0 : i32
      %n = tensor.dim %x, %c0 : tensor<?xi32>
      %last = scf.for %t = %c0 to %steps step %c1 iter_args(%old = %x) -> tensor<?xi32> {{
        %empty = bufferization.alloc_tensor(%n) : tensor<?xi32>
        %new = scf.for %i = %c0 to %n step %c4 iter_args(%part = %empty) -> tensor<?xi32> {{
          %j = arith.addi %i, %c1 : index
          %a = vector.transfer_read %old[%i], %zero : tensor<?xi32>, vector<4xi32>
          %b = vector.transfer_read %old[%j], %zero : tensor<?xi32>, vector<4xi32>
          %sum = arith.addi %a, %b : vector<4xi32>
          %more = vector.transfer_write %sum, %part[%i] : vector<4xi32>, tensor<?xi32>
          scf.yield %more : tensor<?xi32>
        }}
        scf.yield %new : tensor<?xi32>
      }}
      return %last : tensor<?xi32>
    }}"""
    f, want = build(source)["f"], numbers(11)
    for steps in range(4):
        assert_same(f(numbers(11), steps), want)
        want = want + np.append(want[1:], np.int32(0))
