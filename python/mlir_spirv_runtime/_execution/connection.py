"""An open device as its arrays and kernels use it: the driver, its lock and its memory."""

import numpy as np

from .._drivers.driver import Driver
from .._errors import ArgumentValueError, DeviceError
from .._format.values import Array, DType, Shape, byte_count, device_dtype, pack, unpack
from .resources import Lease, Resources

_PADDING = 256


class Connection:
    """Keeps the driver open for as long as a device, an array or a kernel refers to it."""

    def __init__(self, driver: Driver) -> None:
        self.features = driver.features
        self.name = self.features.name
        # Of the offsets at which a buffer can be bound.
        self.alignment = max(_PADDING, self.features.offset_alignment)
        self.max_array_bytes = self.features.max_buffer_bytes // self.alignment * self.alignment
        self.resources = Resources(driver, user=self)
        self.lock = self.resources.driver_lock

    def driver(self) -> Driver:
        """Return the driver, to a caller that holds the lock."""
        driver = self.resources.driver
        if self.resources.closed:
            raise DeviceError(f"{self.name} is closed, or was opened before a fork")
        if driver.is_lost:
            raise DeviceError(f"{self.name} is lost, with all its arrays: open it again")
        return driver

    def buffer_size(self, shape: Shape, dtype: DType) -> int:
        """Return the padded size of an array, or raise if the device cannot hold it."""
        size = byte_count(shape, dtype)
        if size > self.max_array_bytes:
            raise ArgumentValueError(
                f"{dtype} of shape {shape} takes {size} bytes, past the buffer limit of "
                f"{self.max_array_bytes} bytes on {self.name}"
            )
        return max(1, -(-size // _PADDING)) * _PADDING

    def allocate(self, size: int) -> Lease:
        with self.lock:
            self.driver()
            return self.resources.buffer(size)

    def upload(self, array: Array) -> Lease:
        lease = self.allocate(self.buffer_size(array.shape, device_dtype(array.dtype)))
        packed = pack(array)
        with self.lock:
            self.driver().write(lease.resource, packed)
        return lease

    def download(self, lease: Lease, shape: Shape, dtype: DType) -> Array:
        packed = np.empty(byte_count(shape, dtype), np.uint8)
        with self.lock:
            self.driver().read(lease.resource, packed)
        return unpack(packed, shape, dtype)
