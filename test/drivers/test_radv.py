"""RADV's null device compiles for an AMD GPU that is not there. It cannot run anything."""

from pathlib import Path

import pytest

import mlir_spirv_ext
from mlir_spirv_runtime._drivers.vulkan.api import ffi, lib
from mlir_spirv_runtime._drivers.vulkan.descriptors import Descriptors
from mlir_spirv_runtime._drivers.vulkan.driver import physical_devices
from mlir_spirv_runtime._drivers.vulkan.pipelines import create_module, create_pipeline

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.mlir"))


@pytest.fixture(scope="module")
def radv(validation_log):
    """It has no fences, so `Device.open` fails."""
    (physical,) = physical_devices()
    assert "RADV" in physical.name, "run this with TEST_DRIVERS=navi21 or polaris10"
    device, features = physical.open(physical.compute_queues[0][0])
    yield physical, device, features
    lib.vkDestroyDevice(device, ffi.NULL)


@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "its own"])
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_compiles(radv, example, target):
    physical, device, features = radv
    program = mlir_spirv_ext.compile(example, features.target() if target == "its own" else target)
    features.check(program, keeps_subnormals=lambda: False)
    module = create_module(program.spirv)
    descriptors = Descriptors(device, physical.updates_after_bind)
    for kernel in program._description.kernels.values():
        for entry_point in kernel.entry_points:
            layout = descriptors.layout(entry_point.bindings)
            create_pipeline(physical, device, layout, module, entry_point).destroy()
    descriptors.close()
    module.destroy()
