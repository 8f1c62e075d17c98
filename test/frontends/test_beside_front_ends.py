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
    text = str(module)
    assert mlir_spirv_ext.compile(module).spirv == mlir_spirv_ext.compile(text).spirv
    assert str(module) == text
"""


def run_beside_front_ends(script, folder):
    """Run in the front ends' environment, with this one's packages behind its own."""
    preamble = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    programs = ROOT / ".tools/frontends/bin"
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [programs / "python", "-c", preamble + script]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def test_a_live_module_compiles_as_its_text_does(tmp_path):
    run_beside_front_ends(LIVE_MODULES, tmp_path)


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_the_documented_examples_run(index, tmp_path):
    run_beside_front_ends(EXAMPLES[index], tmp_path)
