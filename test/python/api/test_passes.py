"""The passes and the dialect, from Python."""

import inspect
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith, func
from mlir.passmanager import PassManager
from support.drivers import ROOT, spirv_tool, validate
from support.modules import parse

import mlir_spirv_ext as spirv_ext
from mlir_spirv_ext import dialect, passes
from mlir_spirv_ext.dialect import FastMathMode

DECLARED = runpy.run_path(str(ROOT / "tools/generate_passes.py"))["read_passes"]()
DECLARED = [declared for declared in DECLARED if not declared.is_stage]
DEMO = (ROOT / "examples/demo.mlir").read_text()
ROUND_TRIP = """
func.func @f(%x: f8E4M3FN) -> f16 {
  %wide = arith.extf %x : f8E4M3FN to f32
  %y = arith.truncf %wide : f32 to f16
  return %y : f16
}
"""


def test_every_pass_has_a_wrapper():
    assert sorted(passes.__all__) == sorted(declared.function for declared in DECLARED)


@pytest.mark.parametrize("declared", DECLARED, ids=lambda declared: declared.name)
def test_a_wrapper_has_the_declared_options_and_passes_each_on(declared, monkeypatch):
    wrapper = getattr(passes, declared.function)
    _, *keywords = inspect.signature(wrapper).parameters.values()
    assert {each.name: "" if each.default is None else each.default for each in keywords} == {
        option.name.replace("-", "_"): option.default for option in declared.options
    }

    parsed = []

    class Spy:
        def parse(text, context):
            parsed.append(str(PassManager.parse(text, context)))
            return PassManager(context=context)

    monkeypatch.setattr("mlir.passmanager.PassManager", Spy)
    for name, default, *_ in declared.options:
        value = not default if isinstance(default, bool) else "other"
        wrapper(parse(""), **{name.replace("-", "_"): value})
        assert parsed[-1].startswith(f"builtin.module({declared.name}{{")
        assert re.search(rf"[ {{]{name}={{?{str(value).lower()}[ }}]", parsed[-1])


def test_our_passes_and_stock_ones_share_a_pipeline():
    module = parse(ROUND_TRIP)
    pipeline = "builtin.module(spirv-ext-fold-casts,spirv-ext-emulate-floats,cse)"
    PassManager.parse(pipeline, module.context).run(module.operation)
    assert "arith.extf" not in str(module)
    assert module.operation.verify()


def test_a_list_of_dialects():
    source = "func.func @f(%x: f32) -> f32 { %y = math.absf %x : f32 %z = arith.negf %y : f32 return %z : f32 }"
    module = parse(source)
    passes.convert_to_spirv(module, dialects=["arith", "math"])
    assert not re.search(r"arith\.|math\.", str(module))
    assert "func.func" in str(module)


def test_the_pipeline_and_serialize_are_compile(vulkan):
    for target in ("opencl", vulkan.target):
        module = parse(DEMO)
        passes.pipeline(module, target=target, overflow="saturate")
        compiled = spirv_ext.compile(DEMO, target, overflow="saturate")
        assert spirv_ext.serialize(module) == compiled.spirv


@pytest.mark.parametrize("text", ["opencl overflow=saturate", "a,cse)", "it's", "x=y, z"])
def test_the_text_of_an_option_stays_text(text):
    with pytest.raises(ir.MLIRError, match=re.escape(f"unknown target '{text}'")):
        passes.pipeline(parse(DEMO), target=text)


@pytest.mark.parametrize("text", ["opencl},cse{", 'opencl" overflow="saturate'])
def test_text_that_a_pipeline_cannot_hold_is_refused(text):
    with pytest.raises(ValueError, match="target cannot hold"):
        passes.pipeline(parse(DEMO), target=text)


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_a_mix_built_in_python_runs(build, target):
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        tensor = ir.RankedTensorType.get([2], ir.F32Type.get())
        with ir.InsertionPoint(module.body):
            func.func(tensor, tensor, tensor, name="blend")(lambda x, y, a: dialect.mix(x, y, a))
    blend = build(module, target)["blend"]
    assert blend(*np.float32([[1, 2], [5, 10], [0.25, 0.5]])).tolist() == [2, 6]


@pytest.mark.parametrize(
    "flags", ["nnan,ninf", arith.FastMathFlags.nnan | arith.FastMathFlags.ninf]
)
def test_a_mix_has_its_class_and_accessors(flags):
    module = parse("func.func @f(%x: f32, %y: f32, %a: f32) { return }")
    block = module.body.operations[0].entry_block
    with ir.InsertionPoint.at_block_begin(block), ir.Location.unknown(module.context):
        dialect.mix(*block.arguments, fastmath=flags)
    op = block.operations[0]
    assert isinstance(op, dialect.MixOp)
    assert [op.x, op.y, op.a] == list(block.arguments)
    assert str(op.fastmath) == "#arith.fastmath<nnan,ninf>"


def test_the_modes_are_those_of_tablegen():
    declared = (ROOT / "cpp/Dialect/Enums.td").read_text()
    bits = re.findall(r'I32BitEnumCaseBit<"(\w+)", (\d+)>', declared)
    assert {mode.name: mode.value for mode in FastMathMode} == {n: 1 << int(b) for n, b in bits}


def test_attributes_built_in_python_reach_the_binary():
    module = parse("""
    spirv.module Logical GLSL450 requires #spirv.vce<v1.5, [Shader], []> {
      spirv.func @main() "None" {
        %x = spirv.Constant 1.0 : f32
        %y = spirv.FAdd %x, %x : f32
        spirv.Return
      }
      spirv.EntryPoint "GLCompute" @main
      spirv.ExecutionMode @main "LocalSize", 1, 1, 1
    }""")
    spirv = module.body.operations[0]
    function = spirv.regions[0].blocks[0].operations[0]
    add = function.regions[0].blocks[0].operations[1]
    with module.context:
        strict = dialect.fastmath_default(ir.F32Type.get(), FastMathMode(0))
        mode = dialect.fastmath_mode(FastMathMode.NotNaN | FastMathMode.AllowContract)
        spirv.attributes["spirv_ext.requires"] = dialect.float_controls2()
        function.attributes["spirv_ext.fastmath_defaults"] = ir.ArrayAttr.get([strict])
        add.attributes["spirv_ext.fastmath_mode"] = mode
    binary = spirv_ext.serialize(module)
    validate(binary, "vulkan1.4")
    listing = spirv_tool("spirv-dis", given=binary).decode()
    assert "FPFastMathMode NotNaN|AllowContract" in listing
    assert "FPFastMathDefault %float %uint_0" in listing
    text = spirv_ext.deserialize(binary)
    assert str(strict) in text
    assert str(mode) in text


def test_contexts_made_before_the_import():
    script = f"""
from mlir import ir
from mlir.passmanager import PassManager
modules = [ir.Module.parse({DEMO!r}, ir.Context()) for _ in range(2)]
context = ir.Context()

import mlir_spirv_ext as spirv_ext
expected = spirv_ext.compile(modules[0], "vulkan1.4").spirv
spirv_ext.passes.pipeline(modules[0], target="vulkan1.4")
pipeline = "builtin.module(spirv-ext-pipeline{{target=vulkan1.4}})"
PassManager.parse(pipeline, modules[1].context).run(modules[1].operation)
modules.append(ir.Module.parse(str(modules[0]), spirv_ext.dialect.load(context)))
assert [spirv_ext.serialize(module) for module in modules] == [expected] * 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
