"""What a device is found to do with f32 subnormals, and the programs that count on it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.descriptions import description_of, instruction, with_strings
from support.drivers import spirv_tool, validate
from support.spies import calls_of

import mlir_spirv_ext
from mlir_spirv_runtime import Device, Program, UnfitDeviceError, _device
from mlir_spirv_runtime._drivers.probes import KEEPS_SUBNORMALS, probe_binary

ADD = "func.func @f(%x: f32) -> f32 { %y = arith.addf %x, %x : f32\n return %y : f32 }"
MODES = ["SignedZeroInfNanPreserve", "RoundingModeRTE"]
CONTROLS = {"vulkan1.1": [], "vulkan1.2": MODES, "vulkan1.4": [*MODES, "FloatControls2"]}


def cases_for(a, b):
    return np.stack([a, b, a + b, a - b, a * b], axis=1).view(np.uint32)


NORMAL_CASES = cases_for(*np.float32([range(8), [3] * 8]))


def needing(need, target):
    program = mlir_spirv_ext.compile(ADD, target)
    description = description_of(program) | {"needs": [need]}
    return Program(with_strings(program, json.dumps(description).encode()))


def test_the_probe_expects_what_ieee_754_says():
    cases = np.array(KEEPS_SUBNORMALS.cases, np.uint32)
    assert cases_for(*cases.view(np.float32).T[:2]).tolist() == cases.tolist()


@pytest.mark.parametrize("target", CONTROLS)
def test_the_probe_has_the_compilers_float_controls_and_computes_each_column(vulkan, target):
    def controls(spirv):
        words = spirv_tool("spirv-dis", given=spirv).decode().split()
        return set(words) & {*MODES, "FPFastMathDefault", "NoContraction", "FloatControls2"}

    binary = probe_binary(KEEPS_SUBNORMALS, CONTROLS[target])
    validate(binary, target)
    compiled = mlir_spirv_ext.compile(ADD, target, denormals="flush")
    assert controls(binary) == controls(compiled.spirv)
    found = NORMAL_CASES.copy()
    found[:, 2:] = 1
    vulkan.load(Program(binary))["probe"](found, grid=1)
    assert found.tolist() == NORMAL_CASES.tolist()


def test_lavapipe_is_found_to_flush(vulkan):
    assert "Subnormals" not in vulkan.target and "DenormPreserveF32" not in vulkan.target
    with pytest.raises(UnfitDeviceError, match="keeps subnormals"):
        vulkan.load(needing("f32_subnormals", "vulkan1.2"))


def test_a_device_that_passes_the_probe_has_the_fact(monkeypatch):
    passable = KEEPS_SUBNORMALS._replace(cases=tuple(map(tuple, NORMAL_CASES)))
    monkeypatch.setattr(_device, "KEEPS_SUBNORMALS", passable)
    runs = calls_of(monkeypatch, _device, "probe_binary")
    with Device.open("vulkan") as device:
        device.load(mlir_spirv_ext.compile(ADD))
        assert not runs
        assert "BasicOpsKeepSubnormals" in device.target
        assert device.load(needing("f32_subnormals", device.target))["f"](2) == 4
    assert len(runs) == 1


def test_the_mode_for_f32_is_listed_and_checked_by_its_width(vulkan):
    spirv = mlir_spirv_ext.compile(ADD).spirv
    function = next(iter(Program(spirv)._preamble.entry_points.values())).function
    rounding = instruction(16, function, 4462, 32)
    program = Program(spirv.replace(rounding, instruction(16, function, 4459, 32)))
    with pytest.raises(UnfitDeviceError, match="DenormPreserve for f32"):
        vulkan.load(program)
    modes = vulkan._features.float_modes | {("DenormPreserve", 32)}
    features = replace(vulkan._features, float_modes=modes)
    features.check(program, keeps_subnormals=None)
    assert "DenormPreserveF32" in features.target(keeps_subnormals=None)
    assert "f" in mlir_spirv_ext.compile(ADD, features.target()).kernels


def test_opencl_goes_by_its_report(opencl, monkeypatch):
    program, tiny = needing("f32_subnormals", opencl.target), np.float32(1e-45)
    assert "DenormPreserve" in opencl.target and "SPV_KHR_float_controls" in opencl.target
    assert opencl.load(program)["f"](tiny) == 2 * tiny
    monkeypatch.setattr(opencl, "_features", replace(opencl._features, reports_subnormals=False))
    assert "DenormPreserve" not in opencl.target
    with pytest.raises(UnfitDeviceError, match="keeps subnormals"):
        opencl.load(program)


def test_an_unknown_need_is_refused(vulkan):
    with pytest.raises(UnfitDeviceError, match="'f128', which this runtime does not know"):
        vulkan.load(needing("f128", "vulkan1.2"))
