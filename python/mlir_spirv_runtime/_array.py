"""An array that stays in a device's memory."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, final

from numpy.typing import DTypeLike

from ._errors import ArgumentValueError
from ._execution.connection import Connection
from ._execution.resources import Lease
from ._format.dlpack import HOST, to_capsule
from ._format.values import Array, DType, Shape, byte_count, device_dtype, storage_bits, to_sizes

_serials = itertools.count()


@final
class DeviceArray:
    """A contiguous array in device memory, from `Device.to_device`, `Device.empty` or a kernel.

    Its memory is released when it and all its views are closed or garbage collected.
    """

    __slots__ = ("__weakref__", "_connection", "_dtype", "_lease", "_serial", "_shape")

    def __init__(self, connection: Connection, lease: Lease, shape: Shape, dtype: DType) -> None:
        self._connection = connection
        self._lease: Lease | None = lease
        self._shape = shape
        self._dtype = dtype
        self._serial = next(_serials)  # Names the array in a cache, and does not keep it alive.

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The size on the device, where 2-bit and 4-bit elements are packed."""
        return byte_count(self._shape, self._dtype)

    def numpy(self) -> Array:
        """Copy the array to the host."""
        return self._connection.download(self._open_lease(), self._shape, self._dtype)

    def reshape(self, shape: int | Sequence[int], *more_sizes: int) -> "DeviceArray":
        """Return the same memory with another shape, in which one size may be -1."""
        wanted = to_sizes(shape, "shape") + to_sizes(more_sizes, "shape")
        count, known = math.prod(self._shape), -math.prod(wanted)
        sizes = wanted
        if wanted.count(-1) == 1 and known > 0:
            sizes = tuple(count // known if size == -1 else size for size in wanted)
        byte_count(sizes, self._dtype)
        if math.prod(sizes) != count:
            raise ArgumentValueError(f"cannot reshape an array of shape {self._shape} to {wanted}")
        return DeviceArray(self._connection, self._open_lease(), sizes, self._dtype)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """Return the same bits as another dtype. A change of width scales the last size."""
        dtype = device_dtype(dtype)
        old_bits, new_bits = storage_bits(self._dtype), storage_bits(dtype)
        shape = self._shape
        if old_bits != new_bits:
            if not shape or shape[-1] * old_bits % new_bits:
                raise ArgumentValueError(
                    f"cannot view {self._dtype} of shape {shape} as {dtype}: "
                    "a row must hold a whole number of elements"
                )
            shape = (*shape[:-1], shape[-1] * old_bits // new_bits)
            byte_count(shape, dtype)
        return DeviceArray(self._connection, self._open_lease(), shape, dtype)

    def close(self) -> None:
        """Give up the memory now. Any later use of this array raises."""
        self._lease = None

    def __enter__(self) -> "DeviceArray":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentValueError("a device array cannot reach the host without a copy")
        return self.numpy().astype(self._dtype if dtype is None else dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Give `from_dlpack` a copy on the host."""
        if copy is False:
            raise BufferError("a device array cannot reach the host without a copy")
        return to_capsule(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST

    def __repr__(self) -> str:
        place = f"on {self._connection.name}" if self._lease else "closed"
        return f"<DeviceArray {self._dtype} {self._shape}, {place}>"

    def _lease_on(self, connection: Connection) -> Lease:
        if self._connection is not connection:
            name = self._connection.name
            raise ArgumentValueError(f"the array belongs to another Device, {name}")
        return self._open_lease()

    def _open_lease(self) -> Lease:
        lease = self._lease
        if lease is None:
            raise ArgumentValueError("the device array is closed")
        return lease
