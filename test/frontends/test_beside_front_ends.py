"""The compiler and the runtime work in the same process as a front end."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/frontends.md").read_text(encoding="utf-8")
# A block marked `python` would run in `make test`, which has no front ends.
EXAMPLES = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)

LIVE_MODULES = """
import torch
from torch_mlir import fx
import mlir_spirv_ext

# Softmax in linalg and in TOSA, and a scan in a dialect of torch-mlir's own.
class Layer(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).softmax(-1).cumsum(-1)

for output_type in "linalg-on-tensors", "tosa":
    module = fx.export_and_import(Layer(4, 6), torch.ones(3, 4), output_type=output_type)
    text, located = str(module), module.operation.get_asm(enable_debug_info=True)
    assert mlir_spirv_ext.compile(module).spirv == mlir_spirv_ext.compile(located).spirv
    assert str(module) == text
"""

FOREIGN_PASSES = '''
import importlib
import mlir_spirv_ext as spirv_ext

ir = importlib.import_module(PACKAGE + ".ir")
context = ir.Context()
if PACKAGE == "jaxlib.mlir":
    from jax.interpreters.mlir import make_ir_context
    context = make_ir_context()
elif PACKAGE == "torch_mlir":
    importlib.import_module("torch_mlir.dialects.torch").register_dialect(context)
source = """func.func @f(%x: tensor<4xf8E4M3FN>) -> tensor<4xf16> {
  %wide = arith.extf %x : tensor<4xf8E4M3FN> to tensor<4xf32>
  %y = arith.truncf %wide : tensor<4xf32> to tensor<4xf16> loc("model.py":7:3)
  return %y : tensor<4xf16>
}"""
module = ir.Module.parse(source, context)
spirv_ext.passes.fold_casts(module)
text = module.operation.get_asm(enable_debug_info=True)
assert "truncf" not in text and '"model.py":7:3' in text, text
spirv_ext.passes.pipeline(module)
assert spirv_ext.serialize(module) == spirv_ext.compile(source).spirv
'''


def run_beside_front_ends(script, folder):
    """Run in the front ends' environment, with this one's packages behind its own."""
    preamble = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    programs = ROOT / ".tools/frontends/bin"
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [programs / "python", "-c", preamble + script]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def test_a_live_module_compiles_as_its_text_does(tmp_path):
    run_beside_front_ends(LIVE_MODULES, tmp_path)


@pytest.mark.parametrize("package", ["torch_mlir", "jaxlib.mlir", "iree.compiler"])
def test_passes_change_a_module_of_other_bindings(package, tmp_path):
    run_beside_front_ends(f"PACKAGE = {package!r}\n{FOREIGN_PASSES}", tmp_path)


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_the_documented_examples_run(index, tmp_path):
    run_beside_front_ends(EXAMPLES[index], tmp_path)
