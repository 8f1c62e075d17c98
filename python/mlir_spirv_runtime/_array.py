"""An array that stays in a device's memory."""

import math
from collections.abc import Sequence
from typing import Any, final

from numpy.typing import DTypeLike

from ._drivers.commands import Memory
from ._errors import ArgumentTypeError, ArgumentValueError
from ._execution.connection import Connection
from ._format.dlpack import HOST, to_capsule, to_numpy
from ._format.values import (
    Array,
    DType,
    Shape,
    byte_count,
    device_dtype,
    native,
    storage_bits,
    to_sizes,
)


@final
class DeviceArray:
    """A contiguous array in device memory, from `Device.to_device`, `Device.empty` or a kernel.

    Its memory is released when it and all its views are closed or garbage collected.
    """

    __slots__ = ("__weakref__", "_connection", "_kind", "_memory")

    def __init__(self, connection: Connection, memory: Memory, shape: Shape, dtype: DType) -> None:
        self._connection = connection
        self._memory: Memory | None = memory
        self._kind = shape, dtype, connection.identity  # All that a kernel checks.

    @property
    def shape(self) -> Shape:
        return self._kind[0]

    @property
    def dtype(self) -> DType:
        return self._kind[1]

    @property
    def nbytes(self) -> int:
        """The size on the device, where 2-bit and 4-bit elements are packed."""
        return byte_count(self._kind[0], self._kind[1])

    def numpy(self) -> Array:
        """Wait for all that was submitted, and copy the array to the host."""
        with self._connection.lock:
            return self._connection.download(self._open_memory(), 0, self.shape, self.dtype)

    def read(self, start: int = 0, count: int | None = None) -> Array:
        """As `numpy`, for `count` elements in row-major order, or for all from `start` on."""
        if count is None:
            count = math.prod(self.shape) - self._offset(start, 0) // self.dtype.itemsize
        offset = self._offset(start, count)
        with self._connection.lock:
            return self._connection.download(self._open_memory(), offset, (count,), self.dtype)

    def write(self, values: object, start: int = 0) -> None:
        """Put a host array into the elements from `start` on, in row-major order, with no wait."""
        host = to_numpy(values)
        if native(host.dtype) != self.dtype:
            raise ArgumentTypeError(f"cannot write {host.dtype} into an array of {self.dtype}")
        offset = self._offset(start, host.size)
        with self._connection.lock:
            self._connection.write(self._open_memory(), offset, host)

    def reinterpret(self, shape: int | Sequence[int], dtype: DTypeLike) -> "DeviceArray":
        """Return the first bytes of the same memory as any array that fits in this one."""
        sizes, dtype = to_sizes(shape, "shape"), device_dtype(dtype)
        if byte_count(sizes, dtype) > self.nbytes:
            raise ArgumentValueError(
                f"{dtype} of shape {sizes} does not fit in an array of {self.nbytes} bytes"
            )
        return DeviceArray(self._connection, self._open_memory(), sizes, dtype)

    def reshape(self, shape: int | Sequence[int], *more_sizes: int) -> "DeviceArray":
        """Return the same memory with another shape, in which one size may be -1."""
        wanted = to_sizes(shape, "shape") + to_sizes(more_sizes, "shape")
        count, known = math.prod(self.shape), -math.prod(wanted)
        sizes = wanted
        if wanted.count(-1) == 1 and known > 0:
            sizes = tuple(count // known if size == -1 else size for size in wanted)
        byte_count(sizes, self.dtype)
        if math.prod(sizes) != count:
            raise ArgumentValueError(f"cannot reshape an array of shape {self.shape} to {wanted}")
        return DeviceArray(self._connection, self._open_memory(), sizes, self.dtype)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """Return the same bits as another dtype. A change of width scales the last size."""
        dtype = device_dtype(dtype)
        old_bits, new_bits = storage_bits(self.dtype), storage_bits(dtype)
        shape = self.shape
        if old_bits != new_bits:
            if not shape or shape[-1] * old_bits % new_bits:
                raise ArgumentValueError(
                    f"cannot view {self.dtype} of shape {shape} as {dtype}: "
                    "a row must hold a whole number of elements"
                )
            shape = (*shape[:-1], shape[-1] * old_bits // new_bits)
            byte_count(shape, dtype)
        return DeviceArray(self._connection, self._open_memory(), shape, dtype)

    def close(self) -> None:
        """Give up the memory now. Any later use of this array raises."""
        self._memory = None

    def __enter__(self) -> "DeviceArray":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentValueError("a device array cannot reach the host without a copy")
        return self.numpy().astype(self.dtype if dtype is None else dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Give `from_dlpack` a copy on the host."""
        if copy is False:
            raise BufferError("a device array cannot reach the host without a copy")
        return to_capsule(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST

    def __repr__(self) -> str:
        place = f"on {self._connection.name}" if self._memory else "closed"
        return f"<DeviceArray {self.dtype} {self.shape}, {place}>"

    def _offset(self, start: int, count: int) -> int:
        """Return where a run of elements begins, in bytes."""
        (start, count), size = to_sizes((start, count), "a range"), math.prod(self.shape)
        if storage_bits(self.dtype) < 8:
            raise ArgumentTypeError(f"elements of {self.dtype} share bytes: view them as bytes")
        if not 0 <= start <= start + count <= size:
            raise ArgumentValueError(f"an array of {size} elements has no {count} from {start} on")
        return start * self.dtype.itemsize

    def _memory_on(self, connection: Connection) -> Memory:
        self._connection.identity.check_is(connection)
        return self._open_memory()

    def _open_memory(self) -> Memory:
        memory = self._memory
        if memory is None:
            raise ArgumentValueError("the device array is closed")
        return memory
