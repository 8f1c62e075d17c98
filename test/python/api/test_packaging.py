"""What importing the package does, beside the right MLIR and beside a wrong one."""

import os
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from mlir import _mlir_libs, ir
from support.drivers import ROOT

import mlir_spirv_ext as spirv_ext

LIBRARIES = Path(_mlir_libs.__file__).parent
DEMO = ROOT / "examples/demo.mlir"


def test_the_version_is_the_distributions():
    assert spirv_ext.__version__ == metadata.version("mlir-spirv-ext")


def test_compiling_loads_nothing_slow_and_no_llvm():
    script = f"""
import sys, mlir_spirv_ext
mlir_spirv_ext.compile({DEMO.read_text()!r})
assert not {{"numpy", "mlir._mlir_libs", "importlib.metadata"}} & sys.modules.keys()
maps = open("/proc/self/maps").read()
assert "libMLIR" not in maps and "libLLVM" not in maps
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("order", ["mlir.ir, mlir_spirv_ext", "mlir_spirv_ext, mlir.ir"])
def test_the_dialect_and_the_passes_join_in_either_order_of_imports(order):
    script = f"""
import {order}, mlir.passmanager
with mlir.ir.Context():
    mlir.ir.Attribute.parse("#spirv_ext.fastmath_mode<NSZ>")
    mlir.passmanager.PassManager.parse("builtin.module(spirv-ext-fold-casts)")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
def test_beside_a_wrong_mlir_only_the_registry_is_missing(library, cause, tmp_path):
    if "hides" in cause:  # Its files replaced those of our wheels.
        for record in LIBRARIES.parents[1].glob("xtc_*.dist-info"):
            (tmp_path / record.name).symlink_to(record)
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

    script = f"""
import mlir_spirv_ext
assert "spirv.module" in mlir_spirv_ext.deserialize(mlir_spirv_ext.compile({DEMO.read_text()!r}).spirv)
assert mlir_spirv_ext.passes.pipeline
mlir_spirv_ext.dialect
"""
    last_line = failure_of(sys.executable, "-c", script).splitlines()[-1]
    assert last_line.startswith("ImportError: this needs the passes inside MLIR's own library")
    assert cause in last_line
    pins = [each for each in metadata.requires("mlir-spirv-ext") if each.startswith("xtc-")]
    assert sorted(re.findall(r"xtc-\S+", last_line)) == sorted(pins)

    command = Path(sysconfig.get_path("scripts"), "spirv-ext-opt")
    assert failure_of(command, DEMO) == last_line.replace("ImportError", "error") + "\n"


WEIGHTED = """func.func @f() -> tensor<1xf16> {
  %w = arith.constant dense_resource<w_2> : tensor<1xbf16>
  %x = arith.extf %w : tensor<1xbf16> to tensor<1xf32>
  %y = arith.truncf %x : tensor<1xf32> to tensor<1xf16> loc("model.py":7:3)
  return %y : tensor<1xf16>
}
{-# dialect_resources: {builtin: {w_2: "0x02000000803F"}} #-}"""


@pytest.mark.parametrize("source", [DEMO.read_text(), WEIGHTED], ids=["demo", "weights"])
@pytest.mark.parametrize("name", ["fold_casts", "emulate_floats", "pipeline"])
def test_a_pass_gives_the_same_through_the_executable(source, name, monkeypatch):
    def result():
        module = ir.Module.parse(source, ir.Context())
        getattr(spirv_ext.passes, name)(module)
        return module.operation.get_asm(enable_debug_info=True, use_local_scope=True)

    expected = result()
    monkeypatch.setattr(spirv_ext.passes, "_is_native", lambda _: False)
    assert result() == expected


def test_a_failure_in_the_executable_has_its_place_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(spirv_ext.passes, "_is_native", lambda _: False)
    module = ir.Module.parse(WEIGHTED.replace("xf16", "xf8E4M3FN"), ir.Context())
    before = str(module)
    with pytest.raises(spirv_ext.CompileError, match=r":\d+:\d+: error: cannot compile"):
        spirv_ext.passes.pipeline(module, emulate_unsupported_float_types=False)
    assert str(module) == before
