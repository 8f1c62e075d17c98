"""Checks the arguments of a kernel's calls, and finds their memory and their plan.

Most checks depend only on the shapes and dtypes of the arrays. They are made once for each such
form of a call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from ._array import DeviceArray
from ._errors import ArgumentTypeError, ArgumentValueError
from ._execution.cache import BoundedCache
from ._execution.executor import Executor, Plan
from ._execution.module import Module
from ._execution.tape import Call
from ._format.description import KernelDescription
from ._format.dlpack import to_numpy
from ._format.elements import Value
from ._format.values import DTYPES, Array, DType, Shape, native, scalar_converter, to_sizes

Grid: TypeAlias = int | Sequence[int] | None
Out: TypeAlias = DeviceArray | Sequence[DeviceArray | None] | None
_MAX_DISPATCHES_OF_A_FORM = 32  # In its plans, if it has several.
kind_of, memory_of = attrgetter("_kind"), attrgetter("_memory")


class HostArgument:
    """Stands in for a device array, and for its memory until it is uploaded."""

    def __init__(self, argument: object, *, is_written: bool) -> None:
        self.array = array = to_numpy(argument)
        if is_written and (isinstance(argument, np.generic) or not array.flags.writeable):
            raise ArgumentValueError(
                "the kernel writes this array, but it is read-only, or crosses only as a copy"
            )
        self.is_written = is_written
        self._kind = array.shape, native(array.dtype), None

    @property
    def _memory(self) -> "HostArgument":
        return self


@dataclass(slots=True)
class _Form:
    shapes: Sequence[Shape]
    plans: dict[tuple[int, ...], Plan]  # By the scalars.
    read_slots: list[int]  # Those of the arguments that no result updates in place.


class Binding:
    """The arguments of one call."""

    __slots__ = ("grid", "host_arrays", "kinds", "memories", "outputs", "scalars")
    grid: Shape | None
    host_arrays: Sequence[tuple[int, HostArgument]]  # With their slots.
    kinds: tuple[Any, ...]  # Of the arrays.
    memories: list[Any]  # Of the arrays. `Binder.plan` adds those of `outputs`.
    outputs: Sequence[Any]  # An array or None for each result. Empty without `out`.
    scalars: tuple[int, ...]


class Binder:
    def __init__(self, module: Module, kernel: KernelDescription, executor: Executor) -> None:
        self._connection = module.connection
        self._kernel = kernel
        self._executor = executor
        values = list(enumerate(kernel.arguments))
        self._arrays = [position for position, value in values if value.shape is not None]
        self._scalars = [
            (position, scalar_converter(value.element))
            for position, value in values
            if value.shape is None
        ]
        self._updated_slots = {
            result: self._arrays.index(argument) for result, argument in kernel.updates
        }
        # The code of a host function counts on having these to itself.
        self._exclusive_slots = [
            slot
            for slot, position in enumerate(self._arrays)
            if kernel.arguments[position].written and kernel.kind != "gpu"
        ]
        self._weights = {module.weights[name] for name, _ in kernel.weights}
        self._no_outputs = [None] * len(kernel.results)
        self._forms: BoundedCache[_Form] = BoundedCache()

    def bind(self, arguments: Sequence[object], grid: Grid, out: Out) -> Binding:
        """Convert the arguments. That may call other libraries, so the lock must not be held."""
        kernel, binding = self._kernel, Binding()
        if len(arguments) != len(kernel.arguments):
            count = len(kernel.arguments)
            raise ArgumentTypeError(
                f"{kernel.name}{kernel.signature} takes {count} "
                f"argument{'s' * (count != 1)}, got {len(arguments)}"
            )
        arrays = [arguments[position] for position in self._arrays] if self._scalars else arguments
        try:
            binding.kinds, binding.host_arrays = tuple(map(kind_of, arrays)), ()
        except AttributeError:
            arrays = self._with_host_arrays(arrays)
            binding.kinds = tuple(map(kind_of, arrays))
            binding.host_arrays = [(i, x) for i, x in enumerate(arrays) if type(x) is HostArgument]
        binding.memories = list(map(memory_of, arrays))
        if None in binding.memories:
            closed = ArgumentValueError("the device array is closed")
            raise self.locate(closed, self._arrays[binding.memories.index(None)])
        scalars = []
        try:
            for position, convert in self._scalars:
                scalars.append(convert(arguments[position]))
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise self.locate(error, position) from None
        binding.scalars = tuple(scalars)
        binding.grid = None if grid is None else to_sizes(grid, "grid")
        binding.outputs = () if out is None else out if isinstance(out, (tuple, list)) else (out,)
        if out is not None and len(binding.outputs) != len(kernel.results):
            raise ArgumentTypeError(
                f"{kernel.name}{kernel.signature} needs an item in out for each of its results"
            )
        return binding

    def plan(self, binding: Binding) -> Plan:
        """Finish the checks and upload the host's arrays. The caller holds the lock."""
        memories, outputs = binding.memories, binding.outputs
        in_place: tuple[int, ...] = ()
        if outputs:
            given, kinds = self._output_memories(outputs)
            updated = self._updated_slots.items()
            in_place = tuple(
                [result for result, slot in updated if given[result] is memories[slot]]
            )
            key: tuple[object, ...] = binding.kinds, binding.grid, in_place, kinds
        else:
            given, key = self._no_outputs, (binding.kinds, binding.grid)

        form = self._forms.get(key) or self._add_form(key, binding, in_place)
        if outputs:
            self._check_sharing(form, memories, given)
        for slot in self._exclusive_slots:
            if memories.count(memories[slot]) > 1 or memories[slot] in self._weights:
                raise self._overlap(slot)
        plan = form.plans.get(binding.scalars)
        if plan is None:
            plan = self._plan(Call(form.shapes, binding.scalars, binding.grid, in_place), outputs)
            if len(form.plans) * _length(plan) >= _MAX_DISPATCHES_OF_A_FORM:
                form.plans.clear()
            form.plans[binding.scalars] = plan
        if binding.host_arrays:
            self._upload(binding)
        memories += given
        return plan

    def check_output_shapes(self, outputs: Sequence[Any], shapes: Sequence[Shape]) -> None:
        for given, shape in zip(outputs, shapes, strict=False):
            if given is not None and given.shape != shape:
                raise ArgumentValueError(
                    f"{self._kernel.name}: out has shape {given.shape}, but the result has {shape}"
                )

    def locate(self, error: Exception, position: int | None = None) -> Exception:
        place = self._kernel.name
        if position is not None:
            expected = self._kernel.spell(self._kernel.arguments[position])
            place += f", argument {position} ({expected})"
        return type(error)(f"{place}: {error}")

    def _with_host_arrays(self, arrays: Sequence[object]) -> list[object]:
        converted: list[object] = []
        for position, each in zip(self._arrays, arrays, strict=True):
            is_written = self._kernel.arguments[position].written
            try:
                is_resident = isinstance(each, DeviceArray)
                converted.append(each if is_resident else HostArgument(each, is_written=is_written))
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise self.locate(error, position) from None
        return converted

    def _output_memories(self, outputs: Sequence[Any]) -> tuple[list[Any], tuple[object, ...]]:
        """Return their kinds too."""
        memories: list[Any] = []
        kinds: list[object] = []
        for given in outputs:
            if isinstance(given, DeviceArray):
                memories.append(given._memory or given._open_memory())
                kinds.append(given._kind)
            elif given is None:
                memories.append(None)
                kinds.append(None)
            else:
                raise self._wrong_output_type(len(kinds))
        return memories, tuple(kinds)

    def _add_form(self, key: object, binding: Binding, in_place: tuple[int, ...]) -> _Form:
        kernel, connection = self._kernel, self._connection
        if binding.grid is not None and kernel.kind == "tensor":
            raise ArgumentTypeError(f"{kernel.name} is no gpu.func, so it takes no grid")
        for position, (shape, dtype, owner) in zip(self._arrays, binding.kinds, strict=True):
            try:
                _check_array(kernel.arguments[position], shape, dtype)
                if owner is None:
                    connection.buffer_size(shape, dtype)
                else:
                    owner.check_is(connection)
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise self.locate(error, position) from None
        for position, given in enumerate(binding.outputs):
            if given is not None:
                # Only an argument may be unsigned.
                dtypes = DTYPES[kernel.results[position].element.name]
                if given.dtype not in (dtypes if position in in_place else dtypes[:1]):
                    raise self._wrong_output_type(position)
                given._memory_on(connection)

        shapes = [shape for shape, _, _ in binding.kinds]
        plan = self._plan(Call(shapes, binding.scalars, binding.grid, in_place), binding.outputs)
        updated = {self._updated_slots[result] for result in in_place}
        form = _Form(
            shapes,
            {binding.scalars: plan},
            [slot for slot in range(len(shapes)) if slot not in updated],
        )
        return self._forms.add(key, form, _length(plan))

    def _plan(self, call: Call, outputs: Sequence[Any]) -> Plan:
        try:
            plan = self._executor.plan(call)
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise self.locate(error) from None
        if outputs and plan.numbers:
            self.check_output_shapes(outputs, plan.numbers.result_shapes)
        return plan

    def _check_sharing(self, form: _Form, memories: list[Any], given: list[Any]) -> None:
        """The memory of each item of `out` must be free for the kernel to write."""
        written = set(filter(None, given))
        is_repeated = len(written) + given.count(None) < len(given)
        if is_repeated or not written.isdisjoint(map(memories.__getitem__, form.read_slots)):
            raise ArgumentValueError(
                f"{self._kernel.name}: out shares its memory with an argument or another result"
            )
        if not written.isdisjoint(self._weights):
            raise ArgumentValueError(f"{self._kernel.name}: out shares its memory with a weight")

    def _upload(self, binding: Binding) -> None:
        """Fill the slots of host arrays. Views of just the same elements share one buffer."""
        hosts = [(slot, host, _layout(host.array)) for slot, host in binding.host_arrays]
        uploaded = {}
        for slot, host, layout in hosts:
            is_exclusive = slot in self._exclusive_slots
            if host.is_written and any(
                (other is not host if is_exclusive else other_layout != layout)
                and np.shares_memory(host.array, other.array)
                for _, other, other_layout in hosts
            ):
                raise self._overlap(slot)
            if layout not in uploaded or not host.array.size:
                uploaded[layout] = self._connection.upload(host.array)
            binding.memories[slot] = uploaded[layout]

    def _overlap(self, slot: int) -> Exception:
        problem = "an array that the kernel writes overlaps another argument, or a weight"
        return self.locate(ArgumentValueError(problem), self._arrays[slot])

    def _wrong_output_type(self, position: int) -> Exception:
        dtype = DTYPES[self._kernel.results[position].element.name][0]
        return ArgumentTypeError(f"{self._kernel.name}: out must be a device array of {dtype}")


def _length(plan: Plan) -> int:
    return max(1, len(plan.segment.launch.dispatches)) if plan.segment else 1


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
