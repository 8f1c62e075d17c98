"""How Vulkan commands are ordered, submitted and repeated."""

import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.descriptions import allocate, dispatch, load
from support.spies import Overlay, calls_of

import mlir_spirv_ext
from mlir_spirv_runtime import (
    ArgumentTypeError,
    ArgumentValueError,
    Device,
    DeviceError,
    KernelAssertionError,
)
from mlir_spirv_runtime._drivers import copy_kernel
from mlir_spirv_runtime._drivers.commands import Dispatch, Launch, Pipeline, Region
from mlir_spirv_runtime._drivers.vulkan import commands, queue
from mlir_spirv_runtime._drivers.vulkan.api import lib, vk
from mlir_spirv_runtime._drivers.vulkan.ordering import independent_groups

X = np.arange(5, dtype=np.int32)
SHARED_INPUT = """
func.func @f(%x: tensor<2x3xi32>) -> (tensor<2xi32>, tensor<3xi32>) {
  %a = arith.constant dense<0> : tensor<2xi32>
  %b = arith.constant dense<0> : tensor<3xi32>
  %rows = linalg.reduce {arith.addi} ins(%x : tensor<2x3xi32>) outs(%a : tensor<2xi32>) dimensions = [1]
  %columns = linalg.reduce {arith.addi} ins(%x : tensor<2x3xi32>) outs(%b : tensor<3xi32>) dimensions = [0]
  return %rows, %columns : tensor<2xi32>, tensor<3xi32>
}"""


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each barrier, dispatch and submission from now on."""
    seen = defaultdict(list)

    def spy(name):
        return lambda *given: seen[name].append(given) or getattr(lib, name)(*given)

    names = "vkCmdPipelineBarrier", "vkCmdDispatch", "vkQueueSubmit"
    for module in (commands, queue):
        monkeypatch.setattr(module, "lib", Overlay(lib, **{name: spy(name) for name in names}))
    return seen


@pytest.mark.parametrize("seed", range(20))
def test_each_dispatch_comes_right_after_the_last_that_it_conflicts_with(seed):
    choose = random.Random(seed)
    regions = [
        Region(choose.randrange(2), choose.randrange(8), choose.randint(1, 4)) for _ in range(12)
    ]
    regions += [Region(2), Region(3)]
    cells = {
        each: {(each.slot, each.offset + n) for n in range(each.size or 9)} for each in regions
    }
    dispatches, earlier = [], {}
    for position in range(40):
        bound, writable = choose.sample(regions, 3), choose.sample(range(3), choose.randrange(3))
        pipeline = Pipeline(None, Overlay(None, writable_bindings=writable))
        dispatches.append(Dispatch(pipeline, tuple(bound), (), position, None))
        used, written = (
            set().union(*(cells[bound[n]] for n in each)) for each in (range(3), writable)
        )
        after = [group + 1 for group, u, w in earlier.values() if used & w or written & u]
        earlier[position] = max(after, default=0), used, written
    groups = enumerate(independent_groups(Launch(dispatches)))
    found = {each.setting: number for number, group in groups for each in group}
    assert found == {position: group for position, (group, _, _) in earlier.items()}


def test_dispatches_that_only_read_one_array_need_no_barrier(vulkan, calls):
    f = vulkan.load(mlir_spirv_ext.compile(SHARED_INPUT))["f"]
    x = vulkan.to_device(np.arange(6, dtype=np.int32).reshape(2, 3))
    vulkan.synchronize()
    calls.clear()
    rows, columns = f(x)
    assert (len(calls["vkCmdDispatch"]), len(calls["vkCmdPipelineBarrier"])) == (2, 0)
    assert (rows.numpy().tolist(), columns.numpy().tolist()) == ([3, 12], [3, 5, 7])


def test_a_reused_temporary_gets_barriers_with_only_shader_bits(vulkan, calls):
    steps = [allocate(2), dispatch("fill", [2], 3), allocate(1), dispatch("offset", [2, 1], 1)]
    steps += [allocate(3), dispatch("fill", [3], 20), dispatch("add", [1, 3, 1])]
    f = load(vulkan, steps, temporaries=2)
    x = vulkan.to_device(X)
    vulkan.synchronize()
    calls.clear()
    y = f(x)
    assert f._temporary_memory().reserved == 256
    compute, write = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
    assert [
        (before, after, memory.srcAccessMask, memory.dstAccessMask)
        for _, before, after, _, _, memory, *_ in calls["vkCmdPipelineBarrier"]
    ] == [(compute, compute, write, write | vk.VK_ACCESS_SHADER_READ_BIT)] * 3
    assert y.numpy().tolist() == [24] * 5


def test_a_long_launch_is_submitted_in_parts(vulkan, calls, monkeypatch):
    monkeypatch.setattr(vulkan._connection.driver()._recordings, "_max_bytes", 3 * 512)
    f = load(vulkan, [{"copy": 0, "to": 1}, *[dispatch("offset", [1, 1], 1)] * 8])
    x = vulkan.to_device(X)
    calls.clear()
    y = f(x)
    assert len(calls["vkQueueSubmit"]) == 1 + 3  # The open batch goes first.
    assert_array_equal(y.numpy(), X + 8)
    assert min(f.time(x, repeat=2)) > 0


def test_only_entry_points_that_run_are_compiled(vulkan, monkeypatch):
    driver = vulkan._connection.driver()
    is_long = ["floordiv", ["dim", 0, 0], 5]
    f = load(vulkan, [{"copy": 0, "to": 1}, dispatch("fill", [1], 9, count=is_long)])
    driver.copier(copy_kernel.ENTRY_POINT)
    compiled = calls_of(monkeypatch, driver, "create_pipeline")
    assert (f(X[:4]).tolist(), compiled) == ([0, 1, 2, 3], [])
    assert f(X).tolist() == [9, 1, 2, 3, 4]
    assert [entry.name for _, entry in compiled] == ["fill"]


def test_a_call_with_the_same_arrays_still_sees_every_change(vulkan):
    steps = [dispatch("require", [0, 2], 0), allocate(3), dispatch("offset", [0, 3], -1)]
    steps += [allocate(1), dispatch("offset", [3, 1], 0)]
    f = load(vulkan, steps, assertions=["negative"], temporaries=1)
    x, y = vulkan.to_device(X + 1), vulkan.empty(5, np.int32)
    assert f(x, out=y) is f(x, out=[y]) is y
    # The temporary moves, and its old memory becomes other arrays.
    f(np.ones(1000, np.int32))
    bystanders = [vulkan.to_device(X) for _ in range(40)]
    f(vulkan.to_device(X + 2), out=x)
    for _ in range(2):
        assert_array_equal(f(x, out=y).numpy(), X)
    f(y, out=x)
    assert all(each.numpy().tolist() == X.tolist() for each in bystanders)
    with pytest.raises(KernelAssertionError, match="f: negative"):
        f(x, out=y)
    with pytest.raises(ArgumentTypeError, match="each of its results"):
        f(x, out=(y, y))
    x.close()
    with pytest.raises(ArgumentValueError, match="closed"):
        f(x, out=y)


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkGetFenceStatus", "vkWaitForFences"])
def test_a_lost_device_stays_lost(function, monkeypatch):
    with Device.open("vulkan") as device:
        x = device.to_device(X)
        assert not device.is_lost
        with monkeypatch.context() as patch:
            if function == "vkGetFenceStatus":  # As on a GPU.
                patch.setattr(device._connection.driver()._queue, "_polls", range(9))
            lost = {function: lambda *_: vk.VK_ERROR_DEVICE_LOST}
            patch.setattr(queue, "lib", Overlay(lib, **lost))
            with pytest.raises(DeviceError, match="VK_ERROR_DEVICE_LOST"):
                x.numpy()
        assert device.is_lost
        for use in (x.numpy, lambda: device.empty(1, np.int8)):
            with pytest.raises(DeviceError, match="is lost"):
                use()


def test_a_copy_of_more_than_one_row_of_workgroups(vulkan, monkeypatch):
    connection = vulkan._connection
    monkeypatch.setattr(connection, "features", replace(connection.features, max_grid=(7, 99, 1)))
    f = load(vulkan, [{"copy": 0, "to": 1}])
    for size in (1, 7 * 512, 7 * 512 + 1, 50_001, 50_002):
        x = np.arange(size, dtype=np.int32)
        assert_array_equal(f(x), x)
