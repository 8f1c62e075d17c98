"""Calls a kernel: submits it, and waits for its results or leaves them on the device."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ._arguments import Binder, Binding, Grid, Out, kind_of, memory_of
from ._array import DeviceArray
from ._drivers.commands import Launch, Memory, Settings
from ._errors import ArgumentTypeError, ArgumentValueError, KernelAssertionError
from ._execution.cache import BoundedCache
from ._execution.executor import Executor, Plan, Runner, TemporaryUse
from ._execution.flag import Flag
from ._execution.module import Module
from ._execution.profile import DispatchTime, profile
from ._format.description import KernelDescription, count_arrays
from ._format.dlpack import exportable
from ._format.values import DTYPES, Shape, byte_count, native, unpack


class _Repeat(NamedTuple):
    """What a call on device arrays alone has submitted, in one epoch of the pool."""

    epoch: int
    launch: Launch
    settings: Settings
    memories: Sequence[Memory]


class Kernel:
    """A tensor function, a host function or a `gpu.func`, from `Device.load`."""

    def __init__(self, module: Module, description: KernelDescription) -> None:
        self._connection = module.connection
        self._description = description
        self._executor = Executor(module, description)
        self._binder = Binder(module, description, self._executor)
        self._repeats: BoundedCache[_Repeat] = BoundedCache()
        self._array_count = count_arrays(description.arguments)
        self._result_dtypes = [DTYPES[each.element.name][0] for each in description.results]

    @property
    def name(self) -> str:
        return self._description.name

    @property
    def signature(self) -> str:
        """The MLIR types of the arguments and results."""
        return self._description.signature

    @property
    def updates(self) -> Mapping[int, int]:
        """For each result that may be computed in place, the position of the argument it updates."""
        return dict(self._description.updates)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}{self.signature}>"

    def __call__(self, *arguments: object, grid: Grid = None, out: Out = None) -> Any:
        """Launch the kernel and wait for it.

        Args:
            arguments: Device arrays, numbers, and arrays of NumPy or of any library with DLPack.
            grid: For a `gpu.func`, the count of workgroups along up to three axes.
            out: For a tensor function, a device array to hold each result. It may be the
                argument that the result updates.

        Returns:
            The result, a tuple of several, or None. An array is a `DeviceArray` if any argument
            is one or `out` is given, else a NumPy array. A scalar is a NumPy scalar.

        Raises:
            ArgumentTypeError: The count, a type or a dtype of the arguments is wrong.
            ArgumentValueError: A shape, size or value is wrong, or an array is closed or foreign.
            KernelAssertionError: A `cf.assert` failed on the data.
            DeviceError: The device is closed, out of memory, or failed.
        """
        key = None
        if out is not None and grid is None and len(arguments) == self._array_count:
            outputs = out if isinstance(out, (tuple, list)) else (out,)
            try:
                # Held, since another thread may close an array.
                memories = [*map(memory_of, arguments), *map(memory_of, outputs)]
                key = (*map(id, memories), *map(kind_of, arguments), *map(kind_of, outputs))
            except AttributeError:  # One is no device array.
                pass
            if key and self._repeat(key):
                return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        return self._call(arguments, grid, out, key)

    def _repeat(self, key: Hashable) -> bool:
        """Run a call again without its checks, if the pool still has room where it had."""
        connection = self._connection
        with connection.lock:
            repeat = self._repeats.get(key)
            if repeat is None or repeat.epoch != connection.pool.epoch:
                return False
            flag = self._executor.flag(waits=True)
            connection.driver().submit(repeat.launch, repeat.settings, repeat.memories)
            connection.wait(flag)
        return True

    def _call(self, arguments: Sequence[object], grid: Grid, out: Out, key: Hashable) -> Any:
        connection, binding = self._connection, self._binder.bind(arguments, grid, out)
        is_resident = out is not None or len(binding.host_arrays) < self._array_count
        with connection.lock:
            driver, plan = connection.driver(), self._binder.plan(binding)
            flag = self._executor.flag(waits=True)
            runner = partial(self._submit_and_keep, key) if key and plan.repeats else driver.submit
            results = self._results(binding, self._run(plan, binding, flag, runner))
            written = [
                (host.array, self._fetch(binding.memories[slot], host.array))
                for slot, host in binding.host_arrays
                if host.is_written
            ]
            fetched = {
                position: self._fetch(results[position]._memory, results[position])
                for position, value in enumerate(self._description.results)
                if (value.shape is None or not is_resident)
                and (out is None or binding.outputs[position] is None)
            }
            connection.wait(flag)

        for array, packed in written:
            array[...] = unpack(packed, array.shape, native(array.dtype))
        for position, packed in fetched.items():
            array = unpack(packed, results[position].shape, results[position].dtype)
            if self._description.results[position].shape is None:
                results[position] = array[()]
            else:
                results[position] = exportable(array) if any(map(_is_foreign, arguments)) else array
        return results[0] if len(results) == 1 else tuple(results) or None

    def submit(self, *arguments: object, grid: Grid = None, out: Out = None) -> Any:
        """Launch the kernel as a call does, but do not wait for it.

        Later work on the device sees what it writes. A `cf.assert` that fails is raised by the next
        wait: a call, `DeviceArray.numpy` or `read`, or `Device.synchronize`.

        Returns:
            A `DeviceArray`, a tuple of several, or None. That of a scalar has no dimensions.
        """
        connection, binding = self._connection, self._binder.bind(arguments, grid, out)
        if binding.host_arrays and any(host.is_written for _, host in binding.host_arrays):
            raise ArgumentTypeError(
                f"{self.name}: submit needs a device array for each argument that the kernel writes"
            )
        with connection.lock:
            connection.pool.keeps_large_arrays = True
            driver, plan = connection.driver(), self._binder.plan(binding)
            shapes = self._run(plan, binding, self._executor.flag(waits=False), driver.submit)
        results = self._results(binding, shapes)
        return results[0] if len(results) == 1 else tuple(results) or None

    def time(
        self, *arguments: object, repeat: int = 10, grid: Grid = None, out: Out = None
    ) -> list[float]:
        """Launch `repeat` times back to back, and return each launch's seconds on the device.

        Transfers and allocation are not timed. Host arrays are left unchanged.
        """
        if not isinstance(repeat, int | np.integer):
            raise ArgumentTypeError(f"repeat must be an integer, not {repeat!r}")
        if repeat < 1:
            raise ArgumentValueError(f"repeat must be at least 1, not {repeat}")
        connection, binding = self._connection, self._binder.bind(arguments, grid, out)
        totals: list[float] = []
        with connection.lock:
            driver, plan = connection.driver(), self._binder.plan(binding)
            flag, given = self._executor.flag(waits=True), binding.memories
            # A call that runs in segments is repeated whole, and takes the sum of their times.
            timed = partial(driver.time, repeat=1 if plan.segment is None else int(repeat))
            times: list[list[float]] = []
            while len(totals) < repeat:
                times.clear()
                binding.memories = given.copy()
                self._run(plan, binding, flag, lambda *run: times.append(timed(*run)))
                totals += map(sum, zip(*times, strict=True))
            connection.wait(flag)
        return totals

    def profile(self, *arguments: object, grid: Grid = None, out: Out = None) -> list[DispatchTime]:
        """Run once, a dispatch at a time, and return the name, source place and seconds of each.

        Host arrays are left unchanged.
        """
        connection, binding = self._connection, self._binder.bind(arguments, grid, out)
        rows: list[DispatchTime] = []
        with connection.lock:
            driver, plan = connection.driver(), self._binder.plan(binding)
            flag = self._executor.flag(waits=True)
            self._run(plan, binding, flag, lambda *run: rows.extend(profile(driver, *run)))
            connection.wait(flag)
        return rows

    def _submit_and_keep(
        self, key: Hashable, launch: Launch, settings: Settings, memories: Sequence[Memory]
    ) -> None:
        self._connection.driver().submit(launch, settings, memories)
        unowned = [each.unowned() for each in memories]
        repeat = _Repeat(self._connection.pool.epoch, launch, settings, unowned)
        self._repeats.add(key, repeat, len(launch.dispatches))

    def _temporary_memory(self) -> TemporaryUse:
        """For tests and benchmarks."""
        return self._executor.temporary_use

    def _run(
        self, plan: Plan, binding: Binding, flag: Flag | None, runner: Runner
    ) -> Sequence[Shape]:
        try:
            shapes = self._executor.run(plan, binding.memories, flag, runner)
        except KernelAssertionError:
            raise  # It names its own kernel, which may be an earlier one.
        except ArgumentValueError as error:
            raise self._binder.locate(error) from None
        if plan.numbers is None:
            self._binder.check_output_shapes(binding.outputs, shapes)
        return shapes

    def _results(self, binding: Binding, shapes: Sequence[Shape]) -> list[Any]:
        results = [*binding.outputs] or [None] * len(shapes)
        for position, shape in enumerate(shapes):
            if results[position] is None:
                memory = binding.memories[self._array_count + position]
                dtype = self._result_dtypes[position]
                results[position] = DeviceArray(self._connection, memory, shape, dtype)
        return results

    def _fetch(self, memory: Any, like: Any) -> Any:
        return self._connection.fetch(memory, 0, byte_count(like.shape, native(like.dtype)))


def _is_foreign(argument: object) -> bool:
    return hasattr(argument, "__dlpack__") and type(argument) is not np.ndarray
