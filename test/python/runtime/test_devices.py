"""What the runtime asks of a device, and how it meets devices that are unlike the test drivers."""

import re
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl
import pytest
from mlir import ir
from support.overlay import Overlay

import mlir_spirv_ext
from mlir_spirv_runtime import Device, DeviceError, UnfitDeviceError
from mlir_spirv_runtime._drivers import features as device_features
from mlir_spirv_runtime._drivers.opencl import driver as opencl_driver

SUM = """
func.func @sum(%x: tensor<?xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce {arith.addf} ins(%x : tensor<?xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}
"""
WITH_ZERO = """
func.func @f(%x: tensor<1xf32>) -> tensor<1xf32> {{
  %zero = arith.constant dense<0.0> : tensor<1xf32>
  %y = arith.{} %x, %zero : tensor<1xf32>
  return %y : tensor<1xf32>
}}
"""
STORE = """
gpu.module @m {{
  gpu.func @f(%x: memref<1xi32>) kernel attributes {{known_block_size = array<i32: {}, {}, 1>}} {{
    %first = arith.constant 0 : index
    %one = arith.constant 1 : i32
    %value = {}
    memref.store %value, %x[%first] : memref<1xi32>
    gpu.return
  }}
}}
"""
OPENCL_ONLY = {"Addresses", "Float16Buffer", "GenericPointer", "Kernel", "Linkage", "Vector16"}
FULL_SUBGROUPS = 2  # The flag of a pipeline's stage.


@pytest.mark.parametrize(
    ("fault", "source", "x", "right"),
    [
        ("65,535 trips", SUM, np.ones(100_001), 100_001),
        ("x * 0", WITH_ZERO.format("mulf"), [-1], -0.0),
        ("x + 0", WITH_ZERO.format("addf"), [-0.0], 0.0),
    ],
    ids=["loops", "times-zero", "plus-zero"],
)
def test_a_driver_warns_of_a_fault_just_if_it_has_it(fault, source, x, right):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        device = Device.open("vulkan")
    with device:
        (kernel,) = device.load(mlir_spirv_ext.compile(source)).values()
        is_right = kernel(np.float32(x)).tobytes() == np.float32(right).tobytes()
    warned = [each.filename for each in caught if fault in str(each.message)]
    assert warned == ([] if is_right else [__file__])


def test_lavapipe_with_16_lanes_warns_of_its_ties(lanes, rounds_ties_away):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Device.open("vulkan").close()
    is_warned = any("rounds ties away from zero" in str(each.message) for each in caught)
    assert is_warned == (lanes == 16)
    assert is_warned or not rounds_ties_away


def test_subgroup_ops_ask_for_full_subgroups_of_the_reported_size(vulkan, lanes, monkeypatch):
    from mlir_spirv_runtime._drivers.vulkan import pipelines
    from mlir_spirv_runtime._drivers.vulkan.api import ffi, lib

    def create_pipelines(device, cache, count, info, *rest):
        required = ffi.cast(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo*", info.stage.pNext
        )
        requests.append((info.stage.flags, required.requiredSubgroupSize if required else None))
        return lib.vkCreateComputePipelines(device, cache, count, info, *rest)

    requests = []
    spy = Overlay(lib, vkCreateComputePipelines=create_pipelines)
    monkeypatch.setattr(pipelines, "lib", spy)
    count_lanes = "gpu.subgroup_reduce add %one : (i32) -> i32"
    for x, y, op in [
        (2 * lanes, 1, count_lanes),
        (lanes // 2, 2, count_lanes),  # Vulkan cannot promise full ones here.
        (2 * lanes, 1, "arith.constant 0 : i32"),
    ]:
        out = np.zeros(1, np.int32)
        vulkan.load(mlir_spirv_ext.compile(STORE.format(x, y, op)))["f"](out, grid=1)
        assert out[0] == (lanes if op == count_lanes else 0)
    assert requests == [(FULL_SUBGROUPS, lanes), (0, lanes), (0, None)]


def test_the_portability_subset_is_enabled_where_it_is_offered(monkeypatch):
    from mlir_spirv_runtime._drivers.vulkan import physical_device
    from mlir_spirv_runtime._drivers.vulkan.api import ffi

    def refuse(kind, parent, enabledExtensionCount, ppEnabledExtensionNames, **fields):
        names = ppEnabledExtensionNames[0:enabledExtensionCount]
        raise DeviceError([ffi.string(name) for name in names])

    subset = "VK_KHR_portability_subset"
    monkeypatch.setattr(physical_device, "extension_names", lambda *_: {subset, "VK_KHR_unknown"})
    monkeypatch.setattr(physical_device, "create", refuse)
    with pytest.raises(DeviceError, match=re.escape(str([subset.encode()]))):
        Device.open("vulkan")


def test_the_target_has_subgroup_sizes_and_matrix_units(vulkan, lanes):
    stock = re.sub(", (FloatControls2|SPV_KHR_float_controls2)", "", vulkan.target)
    with ir.Context():
        target = str(ir.Attribute.parse(stock))
    assert f"min_subgroup_size = {lanes}, max_subgroup_size = {lanes}" in target
    halves = "k_size = 8, a_type = f16, b_type = f16, c_type = f32, result_type = f32"
    # lavapipe has matrices from 8 lanes on, and crashes on them with 16.
    assert ("CooperativeMatrixKHR" in target, halves in target) == (lanes == 8, lanes == 8)


def test_the_compiler_reads_a_target_with_every_feature(vulkan):
    everything = replace(
        vulkan._features,
        capabilities=set(device_features._CAPABILITY_NAMES.values()) - OPENCL_ONLY,
        matrix_products=(
            device_features.MatrixProduct((16, 8, 16), ("bf16", "bf16", "f32", "f32"), True),
        ),
    )
    assert "BFloat16CooperativeMatrixKHR" in everything.target()
    total = vulkan.load(mlir_spirv_ext.compile(SUM, everything.target()))["sum"]
    assert total(np.ones(5, np.float32)) == 5


def test_a_target_implies_no_capability_that_the_device_lacks(vulkan):
    lacking = {"Int8", "Int64"}
    features = replace(vulkan._features, capabilities=vulkan._features.capabilities - lacking)
    assert not re.search(r"Int8|Int64|4x8Bit\b", features.target())
    assert "4x8BitPacked" in features.target()


@pytest.fixture
def few_allocations(monkeypatch):
    """A device that allows eight, and the count of those that its driver has made."""
    from mlir_spirv_runtime._drivers.vulkan import memory
    from mlir_spirv_runtime._drivers.vulkan.api import lib

    def counted(function, change):
        def call(*arguments):
            live.count += change
            assert live.count <= 8
            return function(*arguments)

        return call

    live = SimpleNamespace(count=1)  # That of the staging buffer.
    with Device.open("vulkan") as device:
        allocate, free = counted(lib.vkAllocateMemory, 1), counted(lib.vkFreeMemory, -1)
        spy = Overlay(lib, vkAllocateMemory=allocate, vkFreeMemory=free)
        monkeypatch.setattr(memory, "lib", spy)
        device._connection.driver()._allocator._max_allocations = 8
        yield device
    assert live.count == 0


def test_arrays_outnumber_the_allocations(few_allocations):
    device, random, held = few_allocations, np.random.default_rng(0), {}
    total = device.load(mlir_spirv_ext.compile(SUM))["sum"]
    for step in range(1, 601):  # Each replaces an array, so that gaps open and are filled.
        size = int(random.integers(1, 3000))
        held[random.integers(100)] = device.to_device(np.full(size, step, np.float32)), step * size
    for array, expected in held.values():
        assert total(array).numpy() == expected


def test_the_last_allocation_gives_an_error_until_an_array_is_freed(few_allocations):
    device, size = few_allocations, 40 << 20  # Too large to share one.
    arrays = [device.empty(size, np.uint8) for _ in range(7)]
    with pytest.raises(DeviceError, match="all 8 allocations that the device allows"):
        device.empty(1, np.uint8)
    arrays.pop().close()
    # The 60 MiB fit only if the gaps that the small arrays leave are joined again.
    anchor = device.empty(1, np.uint8)
    small = [device.empty((1 << 20) + 256 * n, np.uint8) for n in range(60)]
    for array in small[::2] + small[1::2]:
        array.close()
    device.empty(60 << 20, np.uint8)
    with pytest.raises(DeviceError, match="all 8 allocations"):
        device.empty(80 << 20, np.uint8)
    anchor.close()


@pytest.mark.parametrize("is_discrete", [False, True])
def test_an_array_that_the_local_heap_cannot_hold_takes_another(is_discrete, monkeypatch):
    """The local heap has 32 MiB and is full. lavapipe's one heap stands for the host's."""
    from mlir_spirv_runtime._drivers.vulkan import memory, physical_device
    from mlir_spirv_runtime._drivers.vulkan.api import lib, vk

    def describe(_, properties):
        properties.memoryTypeCount, properties.memoryTypes[0] = 2, (0xE, 0)
        properties.memoryTypes[1] = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1
        properties.memoryHeaps[0].size, properties.memoryHeaps[1].size = 96 << 20, 32 << 20

    def identify(handle, properties):
        lib.vkGetPhysicalDeviceProperties(handle, properties)
        if is_discrete:
            properties.deviceType = vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU

    def require(device, buffer, needs):
        lib.vkGetBufferMemoryRequirements(device, buffer, needs)
        needs.memoryTypeBits = 0b11

    def allocate(device, info, *rest):
        tried.append(info.memoryTypeIndex)
        if info.memoryTypeIndex:
            return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
        return lib.vkAllocateMemory(device, info, *rest)

    tried = []
    spy = Overlay(
        lib,
        vkGetPhysicalDeviceMemoryProperties=describe,
        vkGetPhysicalDeviceProperties=identify,
        vkGetBufferMemoryRequirements=require,
        vkAllocateMemory=allocate,
    )
    for module in (memory, physical_device):
        monkeypatch.setattr(module, "lib", spy)
    with Device.open("vulkan") as device:
        tried.clear()
        assert device.max_array_bytes == (32 if is_discrete else 96) << 20
        if is_discrete:
            with pytest.raises(DeviceError, match="OUT_OF_DEVICE_MEMORY"):
                device.empty(1, np.uint8)
        else:
            assert device.to_device(np.int32([7])).numpy() == 7
            device.empty(40 << 20, np.uint8)
            assert tried == [1, 0, 0]


def test_a_queue_without_graphics_is_preferred(monkeypatch):
    from mlir_spirv_runtime._drivers.vulkan import driver, physical_device

    graphics, compute, transfer = 1, 2, 4
    kinds = [(graphics | compute, 64), (transfer, 64), (compute, 0), (compute, 64)]
    families = [SimpleNamespace(queueFlags=flags, timestampValidBits=bits) for flags, bits in kinds]
    monkeypatch.setattr(physical_device, "enumerate_all", lambda *_: families)
    assert driver.physical_devices()[0].compute_queues == [(3, 64), (0, 64), (2, 0)]


@pytest.mark.filterwarnings("error")
def test_a_sound_opencl_driver_warns_of_nothing():
    with Device.open("opencl") as device:
        total = device.load(mlir_spirv_ext.compile(SUM, device.target))["sum"]
        assert total(np.ones(5, np.float32)) == 5


@pytest.fixture
def open_opencl_as(opencl, monkeypatch):
    """Open the OpenCL device as if it gave these answers about itself."""
    features = opencl_driver._features

    def open_as(**answers):
        monkeypatch.setattr(
            opencl_driver,
            "_features",
            lambda real, version: features(Overlay(real, **answers), version),
        )
        return Device.open("opencl")

    return open_as


def test_the_embedded_profile_has_int64_only_as_an_extension(open_opencl_as):
    source = "func.func @f(%x: i64) -> i64 { return %x : i64 }"
    program = mlir_spirv_ext.compile(source, "opencl")
    with open_opencl_as(profile="EMBEDDED_PROFILE", extensions="") as device:
        assert "Int64" not in device.target
        with pytest.raises(UnfitDeviceError, match="capability Int64"):
            device.load(program)
    with open_opencl_as(profile="EMBEDDED_PROFILE", extensions="cles_khr_int64") as device:
        assert device.load(program)["f"](1 << 40) == 1 << 40


FLOATS, ATOMICS = pyopencl.device_fp_config, pyopencl.device_atomic_capabilities


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ({"single_fp_config": FLOATS.ROUND_TO_ZERO | FLOATS.INF_NAN}, "rounds toward zero"),
        ({"single_fp_config": FLOATS.ROUND_TO_NEAREST}, "has no infinity or NaN"),
        ({"atomic_memory_capabilities": ATOMICS.SCOPE_WORK_GROUP}, "only within a workgroup"),
    ],
)
def test_an_opencl_device_warns_of_what_it_leaves_out(open_opencl_as, answer, fault):
    with pytest.warns(RuntimeWarning, match=f"wrong results: [^;]*{fault}[^;]*$"):
        open_opencl_as(**answer).close()
