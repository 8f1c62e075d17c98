"""Work that is submitted without waiting, and loops whose steps differ."""

import contextlib
import signal

import numpy as np
import pyopencl
import pytest
from numpy.testing import assert_array_equal
from support.descriptions import RESULT, SCALAR, VECTOR, N, allocate, binary_of, dispatch, load
from support.spies import Overlay, calls_of

from mlir_spirv_runtime import (
    ArgumentTypeError,
    ArgumentValueError,
    Device,
    KernelAssertionError,
    Program,
)
from mlir_spirv_runtime._drivers.vulkan import physical_device, queue, recordings, staging
from mlir_spirv_runtime._drivers.vulkan.api import lib, vk
from mlir_spirv_runtime._execution import trace

X = np.arange(5, dtype=np.int32)
K = ["value", 1]
LOOKUP = """func.func @lookup(%x: tensor<?xi32>, %at: tensor<i32>) -> i32 {
  %i = tensor.extract %at[] : tensor<i32>
  %limit = arith.constant 5 : i32
  %fits = arith.cmpi ult, %i, %limit : i32
  cf.assert %fits, "no such row"
  %j = arith.index_cast %i : i32 to index
  %y = tensor.extract %x[%j] : tensor<?xi32>
  return %y : i32
}"""


def load_adder(device, length):
    """`f(x, k)` is x + length * k, by way of a temporary for each addition."""
    steps = [{"copy": 0, "to": 2}]
    for buffer in range(3, 3 + length):
        steps += [allocate(buffer), dispatch("offset", [buffer - 1, buffer], K)]
    steps.append({"copy": 2 + length, "to": 1})
    return load(device, steps, arguments=[VECTOR, SCALAR], temporaries=length + 1)


@contextlib.contextmanager
def stalled(device):
    """No work is seen to end, so a wait would be endless."""
    if device.api == "opencl":
        driver = device._connection.driver()
        gate = pyopencl.UserEvent(driver._context)
        pyopencl.enqueue_barrier(driver._queue, wait_for=[gate])
        try:
            yield
        finally:
            gate.set_status(pyopencl.command_execution_status.COMPLETE)
    else:
        pending = {"vkGetFenceStatus": vk.VK_NOT_READY, "vkWaitForFences": vk.VK_TIMEOUT}
        answers = {name: lambda *_, answer=answer: answer for name, answer in pending.items()}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(queue, "lib", Overlay(lib, **answers))
            yield


@pytest.mark.parametrize("length", [1, 10])
def test_only_a_value_waits_and_a_signal_ends_that(device, length, monkeypatch):
    f = load_adder(device, length)
    f(X, 0)
    driver = device._connection.driver()
    finish = driver.finish

    def finish_with_alarm():
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        finish()

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with stalled(device), monkeypatch.context() as patch:
        y = f.submit(f.submit(X, 1), 2)
        y.write(np.int32([-1]), start=4)
        patch.setattr(driver, "finish", finish_with_alarm)
        with pytest.raises(KeyboardInterrupt):
            y.numpy()
    signal.signal(signal.SIGALRM, previous)
    assert y.numpy().tolist() == [*(X[:4] + 3 * length), -1]


@pytest.mark.parametrize("length", [1, 10])
def test_each_step_sees_the_last_though_its_memory_is_reused(device, length):
    f, total, kept = load_adder(device, length), device.to_device(X), {}
    for step in range(1, 400):
        total = f.submit(total, step)
        if step % 50 == 0:
            kept[step] = total
    for step, array in kept.items():
        assert_array_equal(array.numpy(), X + length * step * (step + 1) // 2)


def test_a_host_array_may_change_once_it_is_submitted(device, monkeypatch):
    monkeypatch.setattr(staging, "_HALF_BYTES", 4096)
    with Device.open(device.api) as fresh:
        f, host, results = load_adder(fresh, 1), np.empty(1500, np.int32), []
        for step in range(30):
            host[:] = step
            results.append(f.submit(host[: 50 * step], 1))
        for step, result in enumerate(results):
            assert result.numpy().tolist() == [step + 1] * 50 * step


def test_submit_gives_a_scalar_as_an_array_and_a_failure_at_the_next_wait(build, device, target):
    lookup, x = build(LOOKUP, target)["lookup"], device.to_device(10 * X)
    with pytest.raises(KernelAssertionError) as at_once:
        lookup(x, np.int32(5))
    assert "no such row" in str(at_once.value)
    for wait in (device.synchronize, x.numpy, x.read, lambda: lookup(x, np.int32(0))):
        first, _, last = (lookup.submit(x, np.int32(at)) for at in (3, 5, 4))
        with pytest.raises(KernelAssertionError) as later:
            wait()
        assert str(later.value) == str(at_once.value)
        assert (first.shape, first.numpy(), last.numpy()) == ((), 30, 40)


def test_the_failures_of_dropped_kernels_are_all_named(device):
    for message in ("cause", "effect"):
        steps = [dispatch("require", [0, 1], 0)]
        load(device, steps, results=[], assertions=[message]).submit(X - 1)
    with pytest.raises(KernelAssertionError, match=r"^f: cause; then f: effect$"):
        device.synchronize()
    device.synchronize()


def test_a_failure_after_the_last_read_is_not_lost(device):
    steps = [{"read": 0, "type": "i32", "into": 0}, dispatch("require", [0, 1], 0)]
    load(device, steps, results=[], assertions=["late"], variables=1).submit(X - 1)
    with pytest.raises(KernelAssertionError, match="f: late"):
        device.synchronize()


def test_an_interrupted_call_leaves_no_failure_behind(device, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    f = load(device, [dispatch("require", [0, 1], 0)], results=[], assertions=["negative"])
    with monkeypatch.context() as patch:
        patch.setattr(device._connection.driver(), "finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            f(X - 1)
    assert f(X) is f.submit(X) is device.synchronize() is None


def test_updates_in_place(device):
    steps = [{"copy": 0, "to": 1}, dispatch("offset", [1, 1], K)]
    f = load(device, steps, arguments=[VECTOR, SCALAR], results=[RESULT | {"updates": 0}])
    assert f.updates == {0: 0}
    x = device.to_device(X)
    for step in range(100):
        assert f.submit(x, step, out=x) is x
        copy = f.submit(x, 1)
    assert_array_equal(x.numpy(), X + 4950)
    assert_array_equal(copy.numpy(), X + 4951)


def test_submit_refuses_a_host_array_that_it_would_write(device, target):
    fill = device.load(Program(binary_of(target=target)))["fill"]
    with pytest.raises(ArgumentTypeError, match="fill: submit needs a device array"):
        fill.submit(np.zeros(65536, np.int32), 1, grid=1)


@pytest.mark.parametrize("updates_after_bind", [True, False])
def test_new_buffers_and_scalars_need_no_new_recording(updates_after_bind, monkeypatch):
    monkeypatch.setattr(physical_device.PhysicalDevice, "updates_after_bind", updates_after_bind)
    with Device.open("vulkan") as device:
        f = load_adder(device, 70)
        traces = calls_of(monkeypatch, trace.Trace, "run")
        records = calls_of(monkeypatch, recordings._Recording, "record")
        results = [f.submit(device.to_device(X * step), -step) for step in range(30)]
        for step, result in enumerate(results):
            assert_array_equal(result.numpy(), (X - 70) * step)
    assert len(traces) == 1
    assert len(records) <= recordings._MAX_COPIES if updates_after_bind else len(records) == 30


def test_a_short_launch_does_not_wait_for_its_recordings(vulkan, monkeypatch):
    f, x = load_adder(vulkan, 20), vulkan.to_device(X)
    f(x, 0)
    with monkeypatch.context() as patch:
        patch.setattr(queue.Queue, "poll", lambda _: None)  # All work seems to be under way.
        waits = calls_of(patch, queue.Queue, "wait_for")
        results = [f.submit(x, step) for step in range(12)]
        assert not waits
    for step, result in enumerate(results):
        assert_array_equal(result.numpy(), X + 20 * step)


def test_a_growing_size_is_seldom_traced_again(device, monkeypatch):
    f, traces = load_adder(device, 10), calls_of(monkeypatch, trace.Trace, "run")
    for size in [*range(1, 1000, 37), 0, 3]:
        x = np.arange(size, dtype=np.int32)
        assert_array_equal(f(x, size), x + 10 * size)
    assert len(traces) <= 6


def test_an_old_trace_refuses_what_a_new_one_would(device):
    size = ["floordiv", ["mul", K, N], ["value", 2]]
    steps = [allocate(1, size), dispatch("fill", [1], ["mul", K, K], count=["mod", size, 2])]
    results = [{"type": "i32", "shape": [size]}]
    f = load(device, steps, arguments=[VECTOR, SCALAR, SCALAR], results=results)
    for k, divisor, message in [
        (1, 0, "divided by zero"),
        (-1, 1, "negative size"),
        (1 << 30, 1, "32-bit index type"),
        (1 << 20, 1 << 20, "a size of 1099511627776"),
    ]:
        assert f(X, 3, 5)[0] == 9
        with pytest.raises(ArgumentValueError, match=message):
            f(X, k, divisor)
    with pytest.raises(ArgumentValueError, match=r"out has shape \(3,\), but the result has \(5,"):
        f(X, 5, 5, out=f(X, 3, 5, out=device.empty(3, np.int32)))


def test_parts_of_an_array_cross_alone(device):
    array = device.to_device(np.zeros((3, 1000), np.int16))
    before = device.transferred
    array.write(np.int16([[1, 2, 3]]), start=999)
    assert array.read(998, 5).tolist() == [0, 1, 2, 3, 0]
    assert array.read(2998).tolist() == [0, 0]
    assert np.subtract(device.transferred, before).tolist() == [6, 14]
    assert array.reinterpret((2, 250), np.int32).numpy()[1, -1] == 1 << 16
    for error, message, use in [
        (ArgumentValueError, "has no 2 from 2999 on", lambda: array.read(2999, 2)),
        (ArgumentValueError, "has no 1 from -1 on", lambda: array.write(np.int16([1]), -1)),
        (ArgumentTypeError, "cannot write int32", lambda: array.write(X)),
        (ArgumentTypeError, "share bytes", lambda: array.view("int4").read()),
        (ArgumentValueError, "does not fit", lambda: array.reinterpret(1501, np.int32)),
    ]:
        with pytest.raises(error, match=message):
            use()
