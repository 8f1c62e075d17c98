"""The compiler and the runtime work in the same process as a front end."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = "".join(
    page.read_text("utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
)
# A block marked `python` would run in `make test`, which has no front ends.
BLOCKS = re.findall(r"^```py\n(.*?)^```", PAGES, re.MULTILINE | re.DOTALL)
# Only lit can run its configuration, and test_docs.py has it do so.
EXAMPLES = [block for block in BLOCKS if "import lit" not in block]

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

ARRAYS = '''
import importlib
import ml_dtypes
import numpy as np
import pytest
import mlir_spirv_ext as spirv_ext
from mlir_spirv_runtime import ArgumentValueError, Device

library = importlib.import_module(PACKAGE)
widen = (lambda x: x.float().numpy()) if PACKAGE == "torch" else np.float32
device = Device.open("vulkan")
values = np.float32([[0.5, -1, 2], [3, -0.25, 6]])
for element, name in [("f32", "float32"), ("bf16", "bfloat16"), ("f8E4M3FN", "float8_e4m3fn"),
                      ("f8E5M2", "float8_e5m2"), ("f8E4M3FNUZ", "float8_e4m3fnuz")]:
    negate = device.load(spirv_ext.compile("""
        func.func @negate(%x: !t) -> !t {
          %y = arith.negf %x : !t
          return %y : !t
        }""".replace("!t", f"tensor<?x?x{element}>")))["negate"]
    x = library.asarray(values, dtype=getattr(library, name)).T
    resident = device.to_device(x)
    assert resident.numpy().tobytes() == values.T.astype(name).tobytes()
    for result in negate(x), negate(resident):
        y = library.from_dlpack(result)
        assert y.dtype == x.dtype and widen(y).tolist() == (-values.T).tolist()

clear = device.load(spirv_ext.compile("""
    gpu.module @m {
      gpu.func @clear(%x: memref<2x3xbf16>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
        %c1 = arith.constant 1 : index
        %zero = arith.constant 0.0 : bf16
        memref.store %zero, %x[%c1, %c1] : memref<2x3xbf16>
        gpu.return
      }
    }"""))["clear"]
x = library.asarray(values, dtype=library.bfloat16)
if PACKAGE == "torch":
    clear(x, grid=(1,))
    assert x.tolist() == [[0.5, -1, 2], [3, 0, 6]]
    with pytest.raises(ArgumentValueError, match="only as a copy"):
        clear(x._neg_view(), grid=(1,))
    for dtype in library.complex32, library.complex64:
        z = library.tensor([1 + 2j, -3j]).to(dtype)
        back = library.from_dlpack(device.to_device(z.conj()))
        assert back.dtype == dtype and back.to(library.complex64).tolist() == [1 - 2j, 3j]
else:
    with pytest.raises(ArgumentValueError, match="read-only"):
        clear(x, grid=(1,))
'''


def run_beside_front_ends(script, folder):
    """In a process of its own, since torch-mlir's bindings and JAX's do not mix."""
    programs = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)


def test_a_live_module_compiles_as_its_text_does(tmp_path):
    run_beside_front_ends(LIVE_MODULES, tmp_path)


@pytest.mark.parametrize("package", ["torch_mlir", "jaxlib.mlir", "iree.compiler"])
def test_passes_change_a_module_of_other_bindings(package, tmp_path):
    run_beside_front_ends(f"PACKAGE = {package!r}\n{FOREIGN_PASSES}", tmp_path)


@pytest.mark.parametrize("package", ["torch", "jax.numpy"])
def test_arrays_go_in_and_out_through_dlpack(package, tmp_path):
    run_beside_front_ends(f"PACKAGE = {package!r}\n{ARRAYS}", tmp_path)


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_the_documented_examples_run(index, tmp_path):
    run_beside_front_ends(EXAMPLES[index], tmp_path)
