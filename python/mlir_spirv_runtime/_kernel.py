"""Calls a kernel: checks its arguments, gives it buffers, launches it and returns its results."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ._array import DeviceArray
from ._connection import Connection
from ._description import KernelDescription, Value
from ._errors import ArgumentTypeError, ArgumentValueError
from ._plan import Allocation, Plan, make_plan
from ._resources import Lease
from ._values import DTYPES, Array, DType, Shape, native, scalar_bits, to_sizes

_Grid: TypeAlias = int | Sequence[int] | None
_Out: TypeAlias = DeviceArray | Sequence[DeviceArray | None] | None
_MAX_PLANS = 64


class Kernel:
    """A tensor function or a `gpu.func`, from `Device.load`."""

    def __init__(
        self, connection: Connection, module: Lease, description: KernelDescription
    ) -> None:
        self._connection = connection
        self._module = module
        self._description = description
        self._array_count = sum(value.shape is not None for value in description.arguments)
        self._pipeline: Lease | None = None
        self._constants: list[Lease] = []
        # Planning also checks dtypes and shapes, so a launch that finds its plan here skips both.
        self._plans: dict[tuple[Any, ...], Plan] = {}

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
            arguments: NumPy arrays, device arrays and numbers.
            grid: For a `gpu.func`, the count of workgroups along up to three axes.
            out: For a tensor function, a device array to hold each result.

        Returns:
            The result, a tuple of several, or None. An array is a `DeviceArray` if any argument
            is one or `out` is given, else a NumPy array. A scalar is a NumPy scalar.

        Raises:
            ArgumentTypeError: The count, a type or a dtype of the arguments is wrong.
            ArgumentValueError: A shape, size or value is wrong, or an array is closed or foreign.
            DeviceError: The device is closed, out of memory, or failed.
        """
        connection = self._connection
        plan, leases, host_arrays = self._bind(arguments, grid, out)
        with connection.lock:
            connection.driver().run(plan.launch, [lease.resource for lease in leases])

        for slot, array, written in host_arrays:
            if written:
                array[...] = connection.download(leases[slot], array.shape, native(array.dtype))
        resident = out is not None or len(host_arrays) < self._array_count
        results: list[object] = []
        for slot, (shape, dtype, _, is_scalar) in enumerate(plan.results, self._array_count):
            if is_scalar:
                results.append(connection.download(leases[slot], shape, dtype)[()])
            elif resident:
                results.append(DeviceArray(connection, leases[slot], shape, dtype))
            else:
                results.append(connection.download(leases[slot], shape, dtype))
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
        plan, leases, _ = self._bind(arguments, grid, out)
        buffers = [lease.resource for lease in leases]
        with self._connection.lock:
            return self._connection.driver().time(plan.launch, buffers, int(repeat))

    def _bind(
        self, arguments: tuple[object, ...], grid: _Grid, out: _Out
    ) -> tuple[Plan, list[Lease], list[tuple[int, Array, bool]]]:
        """Return the plan, all buffers in order, and the slot and use of each host array."""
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
                    leases.append(self._lease_of(argument))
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
            for result in plan.results:
                leases.append(connection.allocate(result.size))
        else:
            for given, result in zip(self._outputs(out), plan.results, strict=True):
                leases.append(self._output_lease(given, result, leases))
        for temporary in plan.temporaries:
            leases.append(connection.allocate(temporary.size))
        leases += self._constants
        if plan.parameter_buffer is not None:
            leases.append(connection.upload(plan.parameter_buffer))
        return plan, leases, host_arrays

    def _locate(self, error: Exception, position: int | None = None) -> Exception:
        place = self.name
        if position is not None:
            expected = self._description.spell(self._description.arguments[position])
            place += f", argument {position} ({expected})"
        return type(error)(f"{place}: {error}")

    def _lease_of(self, array: DeviceArray) -> Lease:
        if array._connection is not self._connection:
            raise ArgumentValueError(
                f"the array belongs to another Device, {array._connection.name}"
            )
        return array._open_lease()

    def _add_plan(
        self, key: tuple[Any, ...], facts: list[Any], dtypes: list[DType], grid: Shape | None
    ) -> Plan:
        connection, kernel = self._connection, self._description
        if grid is not None and kernel.kind == "tensor":
            raise ArgumentTypeError(f"{self.name} is a tensor function, which takes no grid")
        remaining_dtypes = iter(dtypes)
        for position, (value, fact) in enumerate(zip(kernel.arguments, facts, strict=True)):
            if value.shape is not None:
                dtype = native(next(remaining_dtypes))
                try:
                    _check_array(value, fact, dtype)
                    connection.buffer_size(fact, dtype)
                except (ArgumentTypeError, ArgumentValueError) as error:
                    raise self._locate(error, position) from None

        with connection.lock:
            if self._pipeline is None:
                constants = (np.frombuffer(data, np.uint8) for data in kernel.constants)
                self._constants = list(map(connection.upload, constants))
                pipeline = connection.driver().create_pipeline(self._module.resource, kernel)
                self._pipeline = connection.resources.adopt(pipeline)
            try:
                plan = make_plan(connection, kernel, self._pipeline.resource, facts, grid)
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise self._locate(error) from None
            if len(self._plans) >= _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = plan
        return plan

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

    def _outputs(self, out: _Out) -> Sequence[object]:
        outputs = out if isinstance(out, tuple | list) else (out,)
        if len(outputs) != len(self._description.results):
            raise ArgumentTypeError(
                f"{self.name}{self.signature} needs an item in out for each of its results"
            )
        return outputs

    def _output_lease(self, given: object, result: Allocation, others: list[Lease]) -> Lease:
        if given is None:
            return self._connection.allocate(result.size)
        if not isinstance(given, DeviceArray) or given._dtype != result.dtype:
            raise ArgumentTypeError(f"{self.name}: out must be a device array of {result.dtype}")
        if given._shape != result.shape:
            raise ArgumentValueError(
                f"{self.name}: out has shape {given._shape}, but the result has {result.shape}"
            )
        lease = self._lease_of(given)
        if lease in others:
            raise ArgumentValueError(
                f"{self.name}: out shares its memory with an argument or another result"
            )
        return lease


def _host_array(argument: object, written: bool) -> Array:
    if not isinstance(argument, np.ndarray | np.generic):
        raise ArgumentTypeError(f"expected an array, got {type(argument).__name__}")
    if written and not (isinstance(argument, np.ndarray) and argument.flags.writeable):
        raise ArgumentValueError("the kernel writes this array, but it is read-only")
    return np.asarray(argument)


def _layout(array: Array) -> object:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _check_array(value: Value, shape: Shape, dtype: DType) -> None:
    if dtype not in DTYPES[value.element.name]:
        raise ArgumentTypeError(f"expected dtype {' or '.join(value.element.dtypes)}, got {dtype}")
    expected = value.shape or ()
    if len(shape) != len(expected) or any(
        wanted not in (None, size) for wanted, size in zip(expected, shape, strict=True)
    ):
        raise ArgumentValueError(f"the array has shape {shape}")
