"""Ctrl-C at each line of the runtime in turn leaves kernels, arrays and the device usable."""

import itertools
import linecache
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.descriptions import RESULT, SCALAR, VECTOR, allocate, binary_of, dispatch, kernel

import mlir_spirv_runtime
from mlir_spirv_runtime import Device, Program
from mlir_spirv_runtime._drivers.vulkan import queue, recordings, staging
from mlir_spirv_runtime._execution import cache

RUNTIME = str(Path(mlir_spirv_runtime.__file__).parent)
# These keep no state from one call to the next.
STATELESS = ("_format", "placement.py", "ordering.py", "features.py", "grid.py")


class Interrupter:
    """Raises at the first line that it has not yet raised at."""

    def __init__(self):
        self.raised = set()

    def interrupts(self, action):
        before = len(self.raised)
        sys.settrace(self._enter)
        try:
            action()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        return len(self.raised) > before

    def _enter(self, frame, event, _):
        file = frame.f_code.co_filename
        if file.startswith(RUNTIME) and not any(part in file for part in STATELESS):
            return self._step

    def _step(self, frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in self.raised:
            self.raised.add(place)
            self.last = place
            # A tracer also stops at `try:` and just before `__exit__`. No signal is handled there,
            # so Python does not guard these places.
            if not re.match(r" *(try:|with .*lock)", linecache.getline(*place)):
                raise KeyboardInterrupt
        return self._step


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
def test_an_interrupt_at_any_line_breaks_nothing(target, validation_log, monkeypatch):
    # Each cache and pool turns over within a few calls.
    monkeypatch.setattr(cache, "_MAX_ENTRIES", 2)
    monkeypatch.setattr(recordings, "_MAX_LAUNCHES", 1)
    monkeypatch.setattr(queue, "_BATCH_COMMANDS", 3)
    monkeypatch.setattr(staging, "_HALF_BYTES", 512)
    steps = [dispatch("require", [0, 2], 0), allocate(3), dispatch("offset", [0, 3], 1)]
    last = [allocate(1), dispatch("add", [0, 3, 1])]
    read = [{"read": 3, "type": "i32", "into": 0}, allocate(4), dispatch("fill", [4], 0)]
    fields = {"assertions": ["negative"], "temporaries": 2, "variables": 1}
    kernels = kernel(steps + last, **fields), kernel(steps + read + last, name="g", **fields)
    long = [{"copy": 0, "to": 1}, *[dispatch("offset", [1, 1], ["value", 1])] * 8]
    kernels += (kernel(long, name="h", arguments=[VECTOR, SCALAR]),)
    increment = [{"copy": 0, "to": 1}, dispatch("offset", [1, 1], 1)]
    kernels += (kernel(increment, name="count", results=[RESULT | {"updates": 0}]),)
    program = Program(binary_of(*kernels, target=target))

    with Device.open("opencl" if target == "opencl" else "vulkan") as device:
        x, y = device.to_device(np.arange(5, dtype=np.int32)), device.empty(5, np.int32)
        loaded = dict(device.load(program))

        sizes = itertools.cycle([3, 70, 5, 130, 7])

        def new_shape(name):
            size = next(sizes)
            assert loaded[name](np.full(size, size, np.int32)).tolist() == [2 * size + 1] * size

        def same_arrays():
            assert loaded["f"](x, out=y).numpy().tolist() == [1, 3, 5, 7, 9]

        def new_scalar():
            size = next(sizes)
            assert loaded["h"](np.ones(size, np.int32), size).tolist() == [1 + 8 * size] * size

        def new_kernel():
            loaded.update(device.load(program))
            new_shape("f")

        actions = [partial(new_shape, "f"), partial(new_shape, "g"), same_arrays, new_scalar]
        actions += [lambda: loaded["f"].submit(x), lambda: device.empty(2 << 20, np.int8)]
        actions += [lambda: (device.empty(2 << 20, np.int8), device.release_memory())]
        actions += [lambda: loaded["f"].time(x, repeat=1), new_kernel]
        interrupter = Interrupter()
        counter, counted = device.to_device(np.zeros(1, np.int32)), 0
        count = loaded["count"]

        def interrupts_after_a_count(action):
            """Work that was submitted before must run just once."""
            nonlocal counted
            count.submit(counter, out=counter)
            counted += 1
            return interrupter.interrupts(action)

        for action in actions:
            action()
            # Some lines are reached only every few calls.
            while any(interrupts_after_a_count(action) for _ in range(5)):
                assert not device._connection.lock.locked(), interrupter.last
                assert counter.numpy().tolist() == [counted], interrupter.last
                new_shape("f") if action is new_kernel else action()
        assert len(interrupter.raised) > 400
        assert device.memory.in_use < 1 << 14
    # An object that was caught between its creation and its owner lives as long as the device.
    assert set(re.findall(r"\[ (\S+) \]", validation_log.read())) <= {
        "VUID-vkDestroyDevice-device-05137"
    }
