"""An open device as its arrays and kernels use it: the driver, its lock and its memory."""

import warnings
from typing import NamedTuple

import numpy as np

from .._drivers.commands import Memory
from .._drivers.driver import Driver
from .._errors import ArgumentValueError, DeviceError, KernelAssertionError
from .._format.values import Array, Bytes, DType, Shape, byte_count, device_dtype, pack, unpack
from .flag import Flag
from .pool import Pool
from .resources import Resources

PADDING = 256
_MAX_QUEUED_UPLOAD_BYTES = 16 << 20


class Transfers(NamedTuple):
    """`Device.transferred`, in bytes."""

    to_device: int
    to_host: int


class Identity:
    """Names a connection in a cache, and does not keep it open."""

    def __init__(self, name: str) -> None:
        self._name = name

    def check_is(self, connection: "Connection") -> None:
        if connection.identity is not self:
            raise ArgumentValueError(f"the array belongs to another Device, {self._name}")


class Connection:
    """Keeps the driver open for as long as a device, an array or a kernel refers to it.

    Its user holds the lock, except for `buffer_size`.
    """

    def __init__(self, driver: Driver) -> None:
        self.features = driver.features
        self.name = self.features.name
        self.identity = Identity(self.name)
        # Of the offsets at which a buffer can be bound.
        self.alignment = max(PADDING, self.features.offset_alignment)
        self.max_array_bytes = self.features.max_buffer_bytes // self.alignment * self.alignment
        bound = min(self.features.max_binding_bytes or self.max_array_bytes, self.max_array_bytes)
        self.max_binding_bytes = bound // self.alignment * self.alignment
        self.resources = Resources(driver, user=self)
        self.lock = self.resources.lock
        self.pool = Pool(
            self.resources, self.alignment, self.max_array_bytes, self.max_binding_bytes
        )
        self.unchecked: dict[Flag, None] = {}  # Of the kernels that were submitted since a wait.
        self._uploaded = self._downloaded = 0

    @property
    def transferred(self) -> Transfers:
        return Transfers(self._uploaded, self._downloaded)

    def driver(self) -> Driver:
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
        return max(1, -(-size // PADDING)) * PADDING

    def allocate(self, size: int) -> Memory:
        self.driver()
        return self.pool.allocate(size)

    def upload(self, array: Array) -> Memory:
        memory = self.allocate(self.buffer_size(array.shape, device_dtype(array.dtype)))
        self.write(memory, 0, array)
        return memory

    def write(self, memory: Memory, offset: int, array: Array) -> None:
        packed, driver = pack(array), self.driver()
        driver.write(memory, offset, packed)
        self._uploaded += packed.size
        if packed.size > _MAX_QUEUED_UPLOAD_BYTES:  # Most of it is done, and it may be freed next.
            driver.finish()

    def fetch(self, memory: Memory, offset: int, size: int) -> Bytes:
        """Return bytes that the next `wait` fills."""
        packed = np.empty(size, np.uint8)
        self.driver().read(memory, offset, packed)
        self._downloaded += size
        return packed

    def download(self, memory: Memory, offset: int, shape: Shape, dtype: DType) -> Array:
        packed = self.fetch(memory, offset, byte_count(shape, dtype))
        self.wait()
        return unpack(packed, shape, dtype)

    def wait(self, own_flag: Flag | None = None) -> None:
        """Finish all work, write what it has printed, and raise if an assertion has failed in it.

        `own_flag` is that of the call in progress. If it is unchecked, it stays so.
        """
        driver = self.driver()
        flags = self.unchecked | {own_flag: None} if own_flag else self.unchecked
        for flag in flags:
            flag.fetch(driver)
        driver.finish()
        self.resources.settle()
        if not flags:
            return
        outputs = {flag: flag.output(driver) for flag in flags if flag.has_reports}
        for flag in outputs:
            flag.clear(driver)
        self.unchecked = {flag: None for flag in self.unchecked if flag is own_flag}
        for flag, text in outputs.items():
            if text:
                print(text, end="")
            if flag.has_lost_output:
                message = f"{flag.kernel.name} printed more than its buffer holds: the rest is lost"
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        # All are named, since one failure may be the cause of another.
        if failures := list(filter(None, map(Flag.failure, outputs))):
            raise KernelAssertionError("; then ".join(failures))
