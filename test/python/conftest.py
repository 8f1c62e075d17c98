"""Gives the tests devices to run on."""

import os
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from support.drivers import IS_SMALL, IS_WIDE, VULKAN, is_opencl, spirv_tool, validate

# isort: split
# The drivers must load before NumPy does.
import numpy as np

from mlir_spirv_runtime import Device
from mlir_spirv_runtime._format.description import count_arrays


def has_round_even(program):
    return b" RoundEven %" in spirv_tool("spirv-dis", given=program.spirv)


def open_device(api):
    # Where 16 lanes round ties wrongly, `build` keeps the results right by itself.
    device = Device.open(api, allow_known_faults=IS_WIDE)
    if IS_SMALL:
        device._features = replace(
            device._features,
            max_workgroup_size=(128, 128, 64),
            max_workgroup_invocations=128,
            max_workgroup_memory=16 << 10,
            max_buffers=16,
        )
    return device


def skip_if_too_wide(program, device):
    """No schedule can help a kernel that has too many arrays of its own."""
    for kernel in program._description.kernels.values():
        if count_arrays(kernel.arguments) + len(kernel.results) > device._features.max_buffers:
            pytest.skip(f"{kernel.name} has more arrays than the small device binds")


@cache
def start_vulkan():
    """Start it under the validation layer, and give the file of that layer's messages."""
    folder = tempfile.mkdtemp()
    path = Path(folder) / "validation.log"
    # The runtime keeps one instance for the process, so these need not reach child processes.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_LAYER_PATH", str(VULKAN / "share/vulkan/explicit_layer.d"))
        patch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        patch.setenv("VK_KHRONOS_VALIDATION_DEBUG_ACTION", "VK_DBG_LAYER_ACTION_LOG_MSG")
        patch.setenv("VK_KHRONOS_VALIDATION_LOG_FILENAME", str(path))
        patch.setenv("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn")
        patch.setenv("VK_KHRONOS_VALIDATION_ENABLE_MESSAGE_LIMIT", "false")
        patch.setenv("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true")
        patch.setenv("VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "true")
        assert Device.names("vulkan"), "lavapipe did not load"
    assert path.exists(), "the validation layer did not load"
    log = path.open(errors="replace")
    shutil.rmtree(folder)  # The layer and this process both have the file open.
    return log


@pytest.fixture(scope="session")
def validation_log():
    return start_vulkan()


@pytest.fixture(autouse=True)
def no_validation_messages(validation_log):
    yield
    messages = validation_log.read()
    assert not messages, f"the Vulkan validation layer reports:\n{messages}"


@pytest.fixture(scope="session")
def vulkan(validation_log):
    with open_device("vulkan") as device:
        yield device
    assert not validation_log.read(), "the Vulkan device did not close cleanly"


@pytest.fixture(scope="session")
def opencl():
    with open_device("opencl") as device:
        yield device


@pytest.fixture(scope="session")
def lanes():
    """The size of lavapipe's subgroups."""
    return int(os.environ["LP_NATIVE_VECTOR_WIDTH"]) // 32


@pytest.fixture(scope="session")
def rounds_ties_away(vulkan):
    """Whether the driver's own RoundEven is wrong."""
    import mlir_spirv_ext

    source = """func.func @f(%x: tensor<?xf32>) -> tensor<?xf16> {
      %y = arith.truncf %x : tensor<?xf32> to tensor<?xf16>
      return %y : tensor<?xf16>
    }"""
    program = mlir_spirv_ext.compile(source, target="vulkan1.1")
    assert has_round_even(program)
    return vulkan.load(program)["f"](np.full(64, 2049, np.float32))[0] == 2050


@pytest.fixture(scope="session")
def run_on(vulkan, opencl):
    """`run_on(target)` is the device that runs a preset or a `#spirv.target_env`."""
    return lambda target: opencl if is_opencl(target) else vulkan


@pytest.fixture(scope="session")
def build(run_on, rounds_ties_away):
    """`build(source, target, **options)` compiles, validates and loads, and gives the kernels."""
    import mlir_spirv_ext

    mlir_spirv_ext._compile.verifies_stages = True

    def build(source, target="vulkan1.2", **options):
        device, program = run_on(target), mlir_spirv_ext.compile(source, target=target, **options)
        lacking = set(device._features._lacking(program)) if IS_WIDE else set()
        if lacking & {"capability Int64", "capability Float64"}:
            pytest.skip("with 16 lanes, lavapipe aborts on 64-bit types")
        if IS_WIDE and rounds_ties_away and target == "vulkan1.1" and has_round_even(program):
            target = device.target  # With float controls, no tie depends on RoundEven.
            program = mlir_spirv_ext.compile(source, target=target, **options)
        if IS_SMALL:
            skip_if_too_wide(program, device)
            if any(device._features._lacking(program)):  # The preset assumes a larger device.
                target = device.target
                program = mlir_spirv_ext.compile(source, target=target, **options)
        validate(program.spirv, target)
        return device.load(program)

    return build
