"""How Vulkan commands are ordered, submitted and repeated."""

import random
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.descriptions import allocate, binary_of, dispatch, kernel
from support.overlay import Overlay

import mlir_spirv_ext
from mlir_spirv_runtime import (
    ArgumentTypeError,
    ArgumentValueError,
    Device,
    DeviceError,
    KernelAssertionError,
    Program,
)
from mlir_spirv_runtime._drivers.commands import (
    Copy,
    Dispatch,
    Fetch,
    Launch,
    Pipeline,
    Resource,
    Write,
)
from mlir_spirv_runtime._drivers.vulkan import copy_kernel, queue, recorder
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


def load(device, steps, **fields):
    return device.load(Program(binary_of(kernel(steps, **fields))))["f"]


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each barrier, dispatch and submission from now on."""
    seen = defaultdict(list)

    def spy(name):
        return lambda *given: seen[name].append(given) or getattr(lib, name)(*given)

    names = "vkCmdPipelineBarrier", "vkCmdDispatch", "vkQueueSubmit"
    for module in (recorder, queue):
        monkeypatch.setattr(module, "lib", Overlay(lib, **{name: spy(name) for name in names}))
    return seen


@pytest.mark.parametrize("seed", range(20))
def test_each_command_comes_right_after_the_last_that_it_conflicts_with(seed):
    choose = random.Random(seed)
    regions = [(choose.randrange(3), choose.randrange(8), choose.randint(1, 4)) for _ in range(12)]
    pipeline, commands, uses = Pipeline(None, Overlay(None, writable_bindings={1})), [], []
    for _ in range(40):
        a, b, c = choose.sample(range(len(regions)), 3)
        command, *use = choose.choice(
            [
                (Dispatch(pipeline, (a, b, c), (), (1, 1, 1), None), [a, b, c], [b]),
                (Copy(a, b), [a, b], [b]),
                (Write(a, b""), [a], [a]),
                (Fetch(a), [a], []),
            ]
        )
        commands.append(command)
        uses.append(use)
    launch, (one, two, three) = Launch(commands, regions), (Resource(n, None) for n in range(3))
    for buffers in ([one, two, three], [three, one, two], [one, two, one]):
        resolved, earlier = launch.resolve(buffers), {}
        cells = [{(buffer, start + n) for n in range(size)} for buffer, start, size in resolved]
        for position, (command, use) in enumerate(zip(commands, uses, strict=True)):
            if not (isinstance(command, Copy) and command.is_in_place(resolved)):
                used, written = (set().union(*(cells[n] for n in each)) for each in use)
                after = [group + 1 for group, u, w in earlier.values() if used & w or written & u]
                earlier[position] = max(after, default=0), used, written
        groups = enumerate(independent_groups(launch, resolved))
        found = {position: number for number, group in groups for position in group}
        assert found == {position: group for position, (group, _, _) in earlier.items()}


def test_dispatches_that_only_read_one_array_need_no_barrier(vulkan, calls):
    f = vulkan.load(mlir_spirv_ext.compile(SHARED_INPUT))["f"]
    x = vulkan.to_device(np.arange(6, dtype=np.int32).reshape(2, 3))
    rows, columns = f(x)
    assert (len(calls["vkCmdDispatch"]), len(calls["vkCmdPipelineBarrier"])) == (2, 0)
    assert (rows.numpy().tolist(), columns.numpy().tolist()) == ([3, 12], [3, 5, 7])


def test_a_reused_temporary_gets_barriers_with_only_shader_bits(vulkan, calls):
    steps = [allocate(2), dispatch("fill", [2], 3), allocate(1), dispatch("offset", [2, 1], 1)]
    steps += [allocate(3), dispatch("fill", [3], 20), dispatch("add", [1, 3, 1])]
    f = load(vulkan, steps, temporaries=2)
    y = f(vulkan.to_device(X))
    assert f._temporary_memory().reserved == 256
    compute, write = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
    assert [
        (before, after, memory.srcAccessMask, memory.dstAccessMask)
        for _, before, after, _, _, memory, *_ in calls["vkCmdPipelineBarrier"]
    ] == [(compute, compute, write, write | vk.VK_ACCESS_SHADER_READ_BIT)] * 3
    assert y.numpy().tolist() == [24] * 5


def test_a_long_launch_is_submitted_in_parts(vulkan, calls, monkeypatch):
    monkeypatch.setattr(vulkan._connection.driver(), "_submitted_bytes", 3 * 512)
    f = load(vulkan, [{"copy": 0, "to": 1}, *[dispatch("offset", [1, 1], 1)] * 8])
    x = vulkan.to_device(X)
    calls.clear()
    y = f(x)
    assert len(calls["vkQueueSubmit"]) == 3
    assert_array_equal(y.numpy(), X + 8)
    assert min(f.time(x, repeat=2)) > 0


def test_only_entry_points_that_run_are_compiled(vulkan, monkeypatch):
    driver, compiled = vulkan._connection.driver(), []
    create = driver.create_pipeline
    monkeypatch.setattr(
        driver,
        "create_pipeline",
        lambda code, entry: compiled.append(entry.name) or create(code, entry),
    )
    is_long = ["floordiv", ["dim", 0, 0], 5]
    f = load(vulkan, [{"copy": 0, "to": 1}, dispatch("fill", [1], 9, count=is_long)])
    assert (f(X[:4]).tolist(), compiled) == ([0, 1, 2, 3], [])
    assert (f(X).tolist(), compiled) == ([9, 1, 2, 3, 4], ["fill"])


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


def test_a_gpu_copies_a_large_array_with_a_kernel(calls, monkeypatch):
    source = """func.func @f(%x: tensor<?xi32>, %y: i32) -> tensor<?xi32> {
      %c3 = arith.constant 3 : index
      %r = tensor.insert %y into %x[%c3] : tensor<?xi32>
      return %r : tensor<?xi32> }"""
    monkeypatch.setattr(copy_kernel, "PIECE_BYTES", 1 << 19)
    x = np.arange((1 << 18) + 100, dtype=np.int32)
    with Device.open("vulkan") as device:
        driver = device._connection.driver()
        driver._copy_kernel = copy_kernel.create_copy_kernel(
            driver._cleanup, driver._physical, driver._device
        )
        insert = device.load(mlir_spirv_ext.compile(source))["f"]
        calls.clear()
        assert_array_equal(insert(x, -1), np.where(x == 3, -1, x))
        assert len(calls["vkCmdDispatch"]) == 3 + 1
        insert(x[:1000], -1)
        assert len(calls["vkCmdDispatch"]) == 3 + 1 + 1
