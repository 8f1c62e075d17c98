"""Arguments whose types, names or accesses need care from the calling convention."""

import numpy as np
import pytest
from support.checks import assert_same, disassemble
from support.gpu_kernels import kernel

import mlir_spirv_ext


@pytest.mark.parametrize("type", ["i7", "i48"])
def test_a_scalar_that_no_host_can_pass_is_refused(type):
    function = f"func.func @f(%x: {type}, %y: tensor<4xi8>) -> tensor<4xi8> {{\n"
    for source in kernel(f"%x: {type}", ""), function + "return %y : tensor<4xi8> }":
        with pytest.raises(mlir_spirv_ext.CompileError, match=rf":\d+: .*scalar of '{type}'"):
            mlir_spirv_ext.compile(source)


def test_an_argument_may_have_the_name_of_a_built_in(build):
    name = "%__builtin__GlobalInvocationId__"
    source = kernel(f"{name}: memref<2xindex>", f"memref.store %i, {name}[%i] : memref<2xindex>")
    build(source, debug_info=True)["k"](out := np.int32([7, 7]), grid=(2, 1, 1))
    assert_same(out, np.int32([0, 1]))


def test_stores_of_two_widths_in_a_launch_stay_in_order(build):
    """Each width has its own variable, and a driver may reorder those that are not `Aliased`."""
    source = """func.func @f(%out: memref<4xi32>, %x: i32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      gpu.launch blocks(%i, %j, %k) in (%a = %c1, %b = %c1, %c = %c1)
          threads(%t, %u, %v) in (%d = %c1, %e = %c1, %f = %c1) {
        %four = vector.broadcast %x : i32 to vector<4xi32>
        vector.store %four, %out[%c0] : memref<4xi32>, vector<4xi32>
        %old = memref.atomic_rmw addi %x, %out[%t] : (i32, memref<4xi32>) -> i32
        gpu.terminator
      }
      return
    }"""
    assert disassemble(source).count(" Aliased\n") == 2
    build(source)["f"](out := np.zeros(4, np.int32), 3)
    assert_same(out, np.int32([6, 3, 3, 3]))
