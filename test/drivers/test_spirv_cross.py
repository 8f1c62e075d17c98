"""SPIRV-Cross, which takes a binary to Direct3D and Metal, can read ours."""

import re
import subprocess

import pytest
from support.drivers import ROOT

import mlir_spirv_ext


@pytest.mark.parametrize("debug_info", [False, True])
def test_spirv_cross_makes_hlsl_of_the_parameters(debug_info):
    source = """func.func @f(%x: tensor<?x?xf32>, %a: f32) -> tensor<?x?xf32> {
      %y = linalg.fill ins(%a : f32) outs(%x : tensor<?x?xf32>) -> tensor<?x?xf32>
      return %y : tensor<?x?xf32>
    }"""
    binary = mlir_spirv_ext.compile(source, "vulkan1.1", debug_info=debug_info).spirv
    command = [ROOT / ".tools/debian/usr/bin/spirv-cross", "--hlsl", "--shader-model", "60", "-"]
    hlsl = subprocess.run(command, input=binary, stdout=subprocess.PIPE, check=True).stdout.decode()
    assert set(re.findall(r"packoffset\((.*?)\)", hlsl)) == {"c0", "c0.y", "c0.z"}
