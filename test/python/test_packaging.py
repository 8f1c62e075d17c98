"""What importing the package does, beside the right MLIR and beside a wrong one."""

import os
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from mlir import _mlir_libs

import mlir_spirv_ext as spirv_ext

LIBRARIES = Path(_mlir_libs.__file__).parent
DEMO = Path(__file__).parents[2] / "examples/demo.mlir"


def test_the_version_is_the_distributions():
    assert spirv_ext.__version__ == metadata.version("mlir-spirv-ext")


def test_compiling_loads_nothing_slow_and_no_second_mlir():
    script = f"""
import sys, mlir_spirv_ext
mlir_spirv_ext.compile({DEMO.read_text()!r})
assert not {{"numpy", "mlir._mlir_libs", "importlib.metadata"}} & sys.modules.keys()
assert "libMLIR.so" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("order", ["mlir.ir, mlir_spirv_ext", "mlir_spirv_ext, mlir.ir"])
def test_new_contexts_have_the_dialect_in_either_order_of_imports(order):
    parse = "mlir.ir.Attribute.parse('#spirv_ext.fastmath_mode<NSZ>', mlir.ir.Context())"
    subprocess.run([sys.executable, "-c", f"import {order}; {parse}"], check=True)


def test_the_plugin_loads_in_stock_mlir_opt():
    plugin = spirv_ext.plugin_path()
    command = [
        LIBRARIES.parent / "bin/mlir-opt",
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
        "--pass-pipeline=builtin.module(spirv-ext-pipeline{target=vulkan1.4})",
        DEMO,
    ]
    lowered = subprocess.check_output(command)
    assert spirv_ext.serialize(lowered) == spirv_ext.compile(DEMO, "vulkan1.4").spirv


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        (None, "has no native libraries"),
        # Its symbols are all there, but no wheel of our version put it in that folder.
        (LIBRARIES / "libMLIRPythonCAPI.so", "is of another version or build"),
        (LIBRARIES / "../../llvm/lib/libLLVM.so", "hides its C++ symbols"),
    ],
    ids=["missing", "other-version", "hidden-symbols"],
)
def test_a_wrong_mlir_says_what_to_install(library, cause, tmp_path):
    package = tmp_path / "mlir"
    package.mkdir()
    (package / "__init__.py").touch()
    if library:
        (package / "_mlir_libs").mkdir()
        (package / "_mlir_libs/__init__.py").touch()
        (package / "_mlir_libs/libMLIRPythonCAPI.so").symlink_to(library)
        (tmp_path / "llvm").symlink_to(LIBRARIES.parents[1] / "llvm")

    def failure_of(*command):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False
        )
        assert process.returncode == 1
        return process.stderr

    last_line = failure_of(sys.executable, "-c", "import mlir_spirv_ext").splitlines()[-1]
    assert last_line.startswith("ImportError: ")
    assert cause in last_line
    pins = [each for each in metadata.requires("mlir-spirv-ext") if each.startswith("xtc-")]
    assert sorted(re.findall(r"xtc-\S+", last_line)) == sorted(pins)

    command = Path(sysconfig.get_path("scripts"), "spirv-ext-compile")
    assert failure_of(command, DEMO) == last_line.replace("ImportError", "error") + "\n"
