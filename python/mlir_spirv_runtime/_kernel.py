"""Calls a kernel: checks its arguments, gives it buffers, launches it and returns its results."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ._array import DeviceArray
from ._errors import ArgumentTypeError, ArgumentValueError
from ._execution.arena import MemoryUse
from ._execution.cache import BoundedCache
from ._execution.executor import Executor, Plan, Rerun
from ._execution.module import Module
from ._execution.profile import DispatchTime
from ._execution.resources import Lease
from ._execution.trace import Call, Result
from ._format.description import KernelDescription, count_arrays
from ._format.dlpack import exportable, to_numpy
from ._format.elements import Value
from ._format.values import DTYPES, Array, DType, Shape, native, scalar_bits, to_sizes

_Measures = TypeVar("_Measures")
_Grid: TypeAlias = int | Sequence[int] | None
_Out: TypeAlias = DeviceArray | Sequence[DeviceArray | None] | None
_lease_of, _serial_of = attrgetter("_lease"), attrgetter("_serial")


class Kernel:
    """A tensor function or a `gpu.func`, from `Device.load`."""

    def __init__(self, module: Module, description: KernelDescription) -> None:
        self._connection = module.connection
        self._description = description
        self._executor = Executor(module, description)
        self._array_count = count_arrays(description.arguments)
        self._no_outputs = [None] * len(description.results)
        self._weights = {module.weights[name] for name, _ in description.weights}
        # For each result that may be computed in place, the slot of the argument that it updates.
        self._updated_slots = {
            result: count_arrays(description.arguments[:argument])
            for result, argument in description.updates
        }
        # Planning also checks dtypes and shapes, so a launch that finds its plan here skips both.
        self._plans: BoundedCache[Plan] = BoundedCache()
        # Calls that had only device arrays, for all results too. The same arrays need no checks.
        self._reruns: BoundedCache[Rerun] = BoundedCache()

    @property
    def name(self) -> str:
        return self._description.name

    @property
    def signature(self) -> str:
        """The MLIR types of the arguments and results."""
        return self._description.signature

    def __repr__(self) -> str:
        return f"<Kernel {self.name}{self.signature}>"

    def __call__(self, *arguments: object, grid: _Grid = None, out: _Out = None) -> Any:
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
                key = (len(outputs), *map(_serial_of, arguments), *map(_serial_of, outputs))
            except AttributeError:  # One is no device array.
                pass
            else:
                rerun = self._reruns.get(key)
                if rerun and self._rerun(rerun, (*arguments, *outputs)):
                    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        return self._call(arguments, grid, out, key)

    def _rerun(self, rerun: Rerun, arrays: tuple[object, ...]) -> bool:
        leases = [*map(_lease_of, arrays)]  # Another thread may close an array.
        try:
            with self._connection.lock:
                return None not in leases and self._executor.rerun(rerun)
        except ArgumentValueError as error:
            raise self._locate(error) from None

    def _call(
        self, arguments: tuple[object, ...], grid: _Grid, out: _Out, rerun_key: Hashable | None
    ) -> Any:
        connection = self._connection
        plan, leases, host_arrays = self._bind(arguments, grid, out)
        try:
            with connection.lock:
                produced = self._executor.run(plan, leases)
                if rerun_key and plan.segment:
                    rerun = self._executor.rerun_of(plan.segment, leases)
                    self._reruns.add(rerun_key, rerun, cost=len(rerun.launch.commands))
        except ArgumentValueError as error:
            raise self._locate(error) from None
        if out is not None and plan.results is None:
            self._check_output_shapes(out, produced)

        for slot, array, written in host_arrays:
            if written:
                array[...] = connection.download(leases[slot], array.shape, native(array.dtype))
        resident = out is not None or len(host_arrays) < self._array_count
        results: list[object] = []
        for slot, (shape, dtype, is_scalar) in enumerate(produced, self._array_count):
            if is_scalar:
                results.append(connection.download(leases[slot], shape, dtype)[()])
            elif resident:
                results.append(DeviceArray(connection, leases[slot], shape, dtype))
            else:
                array = connection.download(leases[slot], shape, dtype)
                results.append(exportable(array) if any(map(_is_foreign, arguments)) else array)
        if out is not None:
            pairs = zip(self._outputs(out), results, strict=True)
            results = [result if given is None else given for given, result in pairs]
        return results[0] if len(results) == 1 else tuple(results) or None

    def time(
        self, *arguments: object, repeat: int = 10, grid: _Grid = None, out: _Out = None
    ) -> list[float]:
        """Launch `repeat` times back to back, and return each launch's seconds on the device.

        Transfers and allocation are not timed. Host arrays are left unchanged.
        """
        if not isinstance(repeat, int | np.integer):
            raise ArgumentTypeError(f"repeat must be an integer, not {repeat!r}")
        if repeat < 1:
            raise ArgumentValueError(f"repeat must be at least 1, not {repeat}")
        return self._measure(partial(self._executor.time, repeat=int(repeat)), arguments, grid, out)

    def profile(
        self, *arguments: object, grid: _Grid = None, out: _Out = None
    ) -> list[DispatchTime]:
        """Run once, a dispatch at a time, and return the name, source place and seconds of each.

        Host arrays are left unchanged.
        """
        return self._measure(self._executor.profile, arguments, grid, out)

    def _measure(
        self,
        run: Callable[[Plan, list[Any]], tuple[list[Result], _Measures]],
        arguments: tuple[object, ...],
        grid: _Grid,
        out: _Out,
    ) -> _Measures:
        plan, leases, _ = self._bind(arguments, grid, out)
        try:
            with self._connection.lock:
                produced, measures = run(plan, leases)
        except ArgumentValueError as error:
            raise self._locate(error) from None
        if out is not None:
            self._check_output_shapes(out, produced)
        return measures

    def _temporary_memory(self) -> MemoryUse:
        """Return the bytes that the kernel keeps for temporaries, for tests and benchmarks."""
        with self._connection.lock:
            return self._executor.arena.use

    def _bind(
        self, arguments: tuple[object, ...], grid: _Grid, out: _Out
    ) -> tuple[Plan, list[Any], list[tuple[int, Array, bool]]]:
        """Return the plan, the leases for the executor, and the slot and use of each host array."""
        connection, values = self._connection, self._description.arguments
        if len(arguments) != len(values):
            raise ArgumentTypeError(
                f"{self.name}{self.signature} takes {len(values)} "
                f"argument{'s' * (len(values) != 1)}, got {len(arguments)}"
            )
        facts: list[Any] = []
        dtypes: list[DType] = []
        leases: list[Any] = []
        host_arrays = []
        try:
            for argument, (element, shape, written) in zip(arguments, values, strict=False):
                if shape is None:
                    facts.append(scalar_bits(argument, element))
                elif isinstance(argument, DeviceArray):
                    leases.append(argument._lease_on(connection))
                    dtypes.append(argument._dtype)
                    facts.append(argument._shape)
                else:
                    array = _host_array(argument, written)
                    host_arrays.append((len(leases), array, written))
                    leases.append(None)
                    dtypes.append(array.dtype)
                    facts.append(array.shape)
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise self._locate(error, len(facts)) from None

        sizes = None if grid is None else to_sizes(grid, "grid")
        key = (sizes, *facts, *dtypes)
        plan = self._plans.get(key) or self._add_plan(key, facts, dtypes, sizes)
        if host_arrays:
            self._upload(host_arrays, leases)
        if out is None:
            leases += self._no_outputs
        else:
            for position, given in enumerate(self._outputs(out)):
                leases.append(None if given is None else self._output(given, position, leases))
            if plan.results is not None:
                self._check_output_shapes(out, plan.results)
        return plan, leases, host_arrays

    def _locate(self, error: Exception, position: int | None = None) -> Exception:
        place = self.name
        if position is not None:
            expected = self._description.spell(self._description.arguments[position])
            place += f", argument {position} ({expected})"
        return type(error)(f"{place}: {error}")

    def _add_plan(
        self, key: tuple[Any, ...], facts: list[Any], dtypes: list[DType], grid: Shape | None
    ) -> Plan:
        connection, kernel = self._connection, self._description
        if grid is not None and kernel.kind == "tensor":
            raise ArgumentTypeError(f"{self.name} is a tensor function, which takes no grid")
        remaining_dtypes = iter(dtypes)
        array_sizes = []
        for position, (value, fact) in enumerate(zip(kernel.arguments, facts, strict=True)):
            if value.shape is not None:
                dtype = native(next(remaining_dtypes))
                try:
                    _check_array(value, fact, dtype)
                    array_sizes.append(connection.buffer_size(fact, dtype))
                except (ArgumentTypeError, ArgumentValueError) as error:
                    raise self._locate(error, position) from None

        with connection.lock:
            if key in self._plans:  # Another thread was quicker.
                return self._plans[key]
            try:
                plan = self._executor.plan(Call(facts, array_sizes, grid))
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise self._locate(error) from None
            cost = len(plan.segment.launch.commands) if plan.segment else 0
            return self._plans.add(key, plan, cost)

    def _upload(self, host_arrays: list[tuple[int, Array, bool]], leases: list[Any]) -> None:
        """Fill the slots of host arrays. Views of just the same elements share one buffer."""
        layouts = [_layout(array) for _, array, _ in host_arrays]
        uploaded: dict[object, Lease] = {}
        for (slot, array, written), layout in zip(host_arrays, layouts, strict=True):
            if written and any(
                other_layout != layout and np.shares_memory(array, other)
                for (_, other, _), other_layout in zip(host_arrays, layouts, strict=True)
            ):
                raise ArgumentValueError(
                    f"{self.name}: an array that the kernel writes overlaps another argument"
                )
            if layout not in uploaded:
                uploaded[layout] = self._connection.upload(array)
            leases[slot] = uploaded[layout]

    def _outputs(self, out: _Out) -> Sequence[Any]:
        outputs = out if isinstance(out, tuple | list) else (out,)
        if len(outputs) != len(self._description.results):
            raise ArgumentTypeError(
                f"{self.name}{self.signature} needs an item in out for each of its results"
            )
        return outputs

    def _output(self, given: object, position: int, others: list[Lease]) -> Lease:
        """Return the memory of an item of `out`, which must be free for the kernel to write."""
        dtypes = DTYPES[self._description.results[position].element.name]
        if not isinstance(given, DeviceArray) or given._dtype not in dtypes:
            raise self._wrong_output_type(dtypes[0])
        lease = given._lease_on(self._connection)
        slot = self._updated_slots.get(position)
        is_in_place = slot is not None and others[slot] is lease
        if given._dtype != dtypes[0] and not is_in_place:  # Only an argument may be unsigned.
            raise self._wrong_output_type(dtypes[0])
        if others.count(lease) > is_in_place:
            raise ArgumentValueError(
                f"{self.name}: out shares its memory with an argument or another result"
            )
        if lease in self._weights:
            raise ArgumentValueError(f"{self.name}: out shares its memory with a weight")
        return lease

    def _wrong_output_type(self, dtype: DType) -> Exception:
        return ArgumentTypeError(f"{self.name}: out must be a device array of {dtype}")

    def _check_output_shapes(self, out: _Out, results: Sequence[Result]) -> None:
        for given, result in zip(self._outputs(out), results, strict=True):
            if given is not None and given._shape != result.shape:
                raise ArgumentValueError(
                    f"{self.name}: out has shape {given._shape}, but the result has {result.shape}"
                )


def _host_array(argument: object, written: bool) -> Array:
    array = to_numpy(argument)
    if written and (isinstance(argument, np.generic) or not array.flags.writeable):
        raise ArgumentValueError(
            "the kernel writes this array, but it is read-only, or crosses only as a copy"
        )
    return array


def _is_foreign(argument: object) -> bool:
    return hasattr(argument, "__dlpack__") and type(argument) is not np.ndarray


def _layout(array: Array) -> object:
    if array.flags.c_contiguous:  # Then any shape has the same bytes on the device.
        return array.ctypes.data, array.size, array.dtype
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _check_array(value: Value, shape: Shape, dtype: DType) -> None:
    if dtype not in DTYPES[value.element.name]:
        raise ArgumentTypeError(f"expected dtype {' or '.join(value.element.dtypes)}, got {dtype}")
    expected = value.shape or ()
    if len(shape) != len(expected) or any(
        wanted not in (None, size) for wanted, size in zip(expected, shape, strict=True)
    ):
        raise ArgumentValueError(f"the array has shape {shape}")
