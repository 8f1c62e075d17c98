"""Each transform that only buys speed does fire, which no test of values could tell."""

import io

import pytest
from support.checks import disassemble
from support.drivers import ROOT

import mlir_spirv_ext

EXAMPLES = ROOT / "examples"


def example(name):
    return disassemble(EXAMPLES / name, "vulkan1.4")


@pytest.mark.parametrize("flags", ["reassoc,contract", "contract"])
def test_a_block_scale_is_applied_once_to_its_sum(flags):
    source = (EXAMPLES / "matvec_mx.mlir").read_text()
    source, stages = (
        source.replace("%scale fastmath<reassoc,contract>", f"%scale fastmath<{flags}>"),
        io.StringIO(),
    )
    mlir_spirv_ext.compile(source, target="vulkan1.4", print_stages_to=stages)
    # Only the stages that change something are printed.
    assert ("(spirv-ext-factor-scales)" in stages.getvalue()) == ("reassoc" in flags)


def test_a_repeated_expansion_is_outlined():
    def program(count):
        chain = "\n".join(f"%x{n + 1} = math.erf %x{n} : f32" for n in range(count))
        return disassemble(f"func.func @f(%x0: f32) -> f32 {{ {chain}\nreturn %x{count} : f32 }}")

    few, many = program(2), program(20)
    assert many.count("OpFunctionCall") == 10 * few.count("OpFunctionCall") > 0
    assert len(many) < 1.5 * len(few)


def test_blocks_are_staged_in_workgroup_memory():
    text = example("mx.mlir")
    assert "OpControlBarrier" in text
    assert "OpTypePointer Workgroup" in text


def test_a_loop_decodes_small_floats_in_pairs():
    assert "OpExtInst %v2half" in example("matvec.mlir")
    assert "%half" not in example("casts.mlir")
