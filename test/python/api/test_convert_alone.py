"""`spirv-ext-convert-to-spirv` gives the right values between stock passes, too."""

import json

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager
from support.checks import assert_same, noise
from support.drivers import is_opencl, spirv_tool, validate

import mlir_spirv_ext as spirv_ext
from conformance.formats import round_half_away
from conformance.inputs import nearest
from mlir_spirv_runtime import Program

TYPE = "f8E4M3FN"


@pytest.fixture
def run(run_on):
    """`run(body, target, x)` runs `body` in 8 threads, on `%x` of 8 elements."""

    def run(body, target, x, before="", type=TYPE):
        source = f"""gpu.module @m {{
          gpu.func @f(%x: memref<8xT>) kernel attributes {{known_block_size = array<i32: 8, 1, 1>}} {{
            {body}
            gpu.return
          }} }}""".replace("T", type)
        with ir.Context():
            module = ir.Module.parse(source)
            PassManager.parse(
                f"builtin.module({before}spirv-ext-convert-to-spirv{{target={target}}},"
                "spirv.module(spirv-lower-abi-attrs),spirv-ext-update-vce)"
            ).run(module.operation)
            binary = spirv_ext.serialize(module)
        validate(binary, target)

        # For one static memref, the stock calling convention is ours.
        kernel = {
            "name": "f",
            "kind": "gpu",
            "arguments": [{"type": type, "shape": [8], "written": True}],
            "dispatches": [
                {"entry_point": "f", "workgroup_size": [8, 1, 1], "workgroup_memory": 0}
            ],
        }
        api = "opencl" if is_opencl(target) else "vulkan"
        description = json.dumps({"mlir_spirv_ext": 1, "api": api, "kernels": [kernel]})
        # PoCL takes only 64-bit pointers.
        text = spirv_tool("spirv-dis", given=binary).decode().replace("Physical32", "Physical64")
        text = text.replace("OpName", f"%launch = OpString {json.dumps(description)}\nOpName", 1)
        binary = spirv_tool(
            "spirv-as", "--target-env", f"spv1.{binary[5]}", "-o", "-", given=text.encode()
        )
        run_on(target).load(Program(binary))["f"](x, grid=(1,))
        return x

    return run


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2"])
def test_a_table(run, target):
    body = """%table = arith.constant dense<[[1.0, -2.0], [0.015625, 448.0], [-0.0, 3.0], [5.0, 6.0]]>
          : tensor<4x2xT>
      %i = gpu.thread_id x
      %two = arith.constant 2 : index
      %row = arith.divui %i, %two : index
      %column = arith.remui %i, %two : index
      %value = tensor.extract %table[%row, %column] : tensor<4x2xT>
      memref.store %value, %x[%i] : memref<8xT>"""
    expected = nearest(TYPE, np.array([1, -2, 2**-6, 448, -0.0, 3, 5, 6]))
    assert_same(run(body, target, noise(TYPE, 8)), expected)


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2"])
def test_a_loop_that_computes(run, target):
    body = """%c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %i = gpu.thread_id x
      %step = memref.load %x[%i] : memref<8xT>
      %total = scf.for %k = %c0 to %i step %c1 iter_args(%sum = %step) -> T {
        %next = arith.addf %sum, %step : T
        scf.yield %next : T
      }
      memref.store %total, %x[%i] : memref<8xT>"""
    x = noise(TYPE, 8)
    expected = np.array([sum([step] * i, step) for i, step in enumerate(x)])
    assert_same(run(body, target, x, before="spirv-ext-emulate-floats,"), expected)


@pytest.mark.parametrize(("flag", "expected"), [(1.0, -2), (-1.0, 0.5), (3.0, 3)])
def test_a_switch(run, flag, expected):
    """Only OpenCL takes branches that have no structure."""
    body = """%c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %old = memref.load %x[%c0] : memref<8xT>
      %flag = arith.bitcast %old : T to i8
      %a = arith.constant -2.0 : T
      %b = arith.constant 0.5 : T
      cf.switch %flag : i8, [default: ^exit(%old : T), 56: ^exit(%a : T), -72: ^exit(%b : T)]
    ^exit(%new: T):
      memref.store %new, %x[%c1] : memref<8xT>"""
    assert run(body, "opencl", nearest(TYPE, np.full(8, flag)))[1] == expected


@pytest.mark.parametrize("type", ["f16", "f32"])
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("expm1 %v", np.expm1),
        ("log1p %v", np.log1p),
        ("log10 %v", np.log10),
        ("round %v", round_half_away),
        ("copysign %two, %v", lambda x: np.copysign(2, x)),
        ("powf %v, %two", np.square),
    ],
)
@np.errstate(invalid="ignore")
def test_math_alone_on_ops_that_have_no_instruction(run, type, op, reference):
    body = f"""%i = gpu.thread_id x
      %two = arith.constant 2.0 : T
      %v = memref.load %x[%i] : memref<8xT>
      %r = math.{op} : T
      memref.store %r, %x[%i] : memref<8xT>"""
    x = nearest(type, np.array([-2.5, -0.5, 2**-12, 0.25, 0.5, 1.5, 2.5, 10]))
    want = reference(x.astype(float))
    got = run(body, "vulkan1.2", x, "spirv-ext-convert-to-spirv{dialects=math},", type)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(x.dtype).eps, atol=2**-24)


def test_a_table_of_truths(run):
    body = """%table = arith.constant dense<[1, 0, 0, 1, 1, 1, 0, 1]> : tensor<8xi1>
      %i = gpu.thread_id x
      %truth = tensor.extract %table[%i] : tensor<8xi1>
      %value = arith.extui %truth : i1 to T
      memref.store %value, %x[%i] : memref<8xT>"""
    truths = run(body, "vulkan1.1", np.zeros(8, "i4"), type="i32")
    assert truths.tolist() == [1, 0, 0, 1, 1, 1, 0, 1]
