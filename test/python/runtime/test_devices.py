"""What the runtime asks of a device, and how it meets devices that are unlike the test drivers."""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl
import pytest
from mlir import ir
from support.descriptions import description_of, with_strings
from support.spies import Overlay

import mlir_spirv_ext
from mlir_spirv_runtime import Device, DeviceError, Program, UnfitDeviceError
from mlir_spirv_runtime._drivers import features as device_features
from mlir_spirv_runtime._drivers.faults import vulkan_faults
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
LOOP = """
func.func @f(%first: f32) -> f32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %trips = arith.constant 100001 : i32
  %one = arith.constant 1.0 : f32
  %last = scf.for %i = %c0 to %trips step %c1 iter_args(%sum = %first) -> f32 : i32 {
    %next = arith.addf %sum, %one : f32
    scf.yield %next : f32
  }
  return %last : f32
}
"""
NARROW = """
func.func @f(%x: tensor<?xf32>) -> tensor<?xf16> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf16>
  return %y : tensor<?xf16>
}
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


def refusal_of(use):
    try:
        use()
    except UnfitDeviceError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("fault", "source", "x", "right"),
    [
        ("65,535 trips", LOOP, 0, 100_001),
        ("x * 0", WITH_ZERO.format("mulf"), [-1], -0.0),
    ],
    ids=["loops", "times-zero"],
)
def test_a_driver_is_refused_for_a_fault_just_if_it_has_it(fault, source, x, right):
    with Device.open("vulkan", allow_known_faults=True) as device:
        (kernel,) = device.load(mlir_spirv_ext.compile(source, denormals="flush")).values()
        is_right = kernel(np.float32(x)).tobytes() == np.float32(right).tobytes()
    refusal = refusal_of(lambda: Device.open("vulkan").close())
    assert (fault in refusal, "install Mesa 25.0" in refusal) == (not is_right, not is_right)


@pytest.mark.parametrize(("release", "count"), [("22.3.6", 1), ("25.0.7", 0), ("26.2.0", 0)])
def test_only_lavapipe_before_25_is_faulty(release, count):
    assert len(vulkan_faults(13, f"Mesa {release} (LLVM 19)", 8)) == count
    assert not vulkan_faults(3, f"Mesa {release}", 64)


def test_round_even_is_refused_just_where_it_is_wrong(rounds_ties_away):
    with Device.open("vulkan") as device:
        refusal = refusal_of(lambda: device.load(mlir_spirv_ext.compile(NARROW, "vulkan1.1")))
        assert ("unset LP_NATIVE_VECTOR_WIDTH" in refusal) == rounds_ties_away
        narrow = device.load(mlir_spirv_ext.compile(NARROW, device.target))["f"]
        assert narrow(np.full(64, 2049, np.float32)).tolist() == [2048] * 64


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Mesa hides only x86's features")
def test_lavapipe_with_16_lanes_and_no_avx512_refuses_round_even(tmp_path):
    mlir_spirv_ext.compile(NARROW, "vulkan1.1").save(tmp_path / "narrow.spv")
    script = """
import numpy as np
from mlir_spirv_runtime import Device, Program
program = Program.load("narrow.spv")
print(Device.open(allow_known_faults=True).load(program)["f"](np.full(64, 2049, np.float32))[0])
Device.open().load(program)
"""
    hidden = {"LP_NATIVE_VECTOR_WIDTH": "512", "GALLIUM_OVERRIDE_CPU_CAPS": "avx"}
    command = [sys.executable, "-c", script]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | hidden, capture_output=True, check=False
    )
    assert float(process.stdout) == 2050
    assert re.search(rb"UnfitDeviceError: .* for this program: .* ties away", process.stderr)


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
    # The 30 MiB fit only if the gaps that the smaller arrays leave are joined again.
    anchor = device.empty(2 << 20, np.uint8)
    small = [device.empty((2 << 20) + 256 * n, np.uint8) for n in range(30)]
    for array in small[::2] + small[1::2]:
        array.close()
    device.empty(30 << 20, np.uint8)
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
    ],
)
def test_an_opencl_device_without_ieee_floats_is_refused(open_opencl_as, answer, fault):
    with pytest.raises(
        UnfitDeviceError, match=f"wrong results: [^;]*{fault}[^;]*full profile[^;]*$"
    ):
        open_opencl_as(**answer)


def test_narrow_atomics_refuse_only_the_programs_that_use_them(open_opencl_as):
    count = "memref.atomic_rmw addi %one, %x[%first] : (i32, memref<1xi32>) -> i32"
    with open_opencl_as(atomic_memory_capabilities=ATOMICS.SCOPE_WORK_GROUP) as device:
        with pytest.raises(UnfitDeviceError, match="this program: .* only within a workgroup"):
            device.load(mlir_spirv_ext.compile(STORE.format(1, 1, count), "opencl"))
        total = device.load(mlir_spirv_ext.compile(SUM, "opencl"))["sum"]
        assert total(np.ones(5, np.float32)) == 5


@pytest.mark.parametrize(
    ("threads", "lanes", "lacking"),
    [
        (32, 8, r"workgroups of \(64, 1, 1\).* 32 threads"),
        (64, 4, r"subgroups of 8 .*has 4"),
        (64, 8, "^$"),
    ],
)
def test_opencl_is_asked_for_the_limits_of_each_kernel(
    opencl, monkeypatch, threads, lanes, lacking
):
    program = mlir_spirv_ext.compile(STORE.format(64, 1, "arith.constant 0 : i32"), "opencl")
    description = description_of(program)
    description["kernels"][0]["dispatches"][0]["least_subgroup_size"] = 8
    program = Program(with_strings(program, json.dumps(description).encode()))
    limits = SimpleNamespace(
        get_work_group_info=lambda *_: threads, get_sub_group_info=lambda *_: lanes
    )
    monkeypatch.setattr(opencl_driver, "cl", Overlay(pyopencl, Kernel=lambda *_: limits))
    assert re.search(lacking, refusal_of(lambda: opencl.load(program)))
