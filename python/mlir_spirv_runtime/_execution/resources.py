"""Ties driver objects to Python's lifetimes, and keeps a few freed buffers for reuse."""

import os
import sys
import threading
import weakref
from collections import deque

from .._drivers.commands import Resource
from .._drivers.driver import Driver, OutOfMemoryError

# Allocating costs far more than a small launch, so small results must not need it.
_MAX_SPARE_BUFFERS = 32
_MAX_SPARE_BYTES = 64 << 20


class Lease:
    """Holds a resource, and gives it back when the last reference to the lease is gone."""

    __slots__ = ("_owner", "resource")

    def __init__(self, owner: "Resources", resource: Resource) -> None:
        self._owner = owner
        self.resource = resource

    def __del__(self) -> None:
        self._owner.give_back(self.resource)


class Resources:
    """Owns a driver and all that it has created."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.driver_lock = threading.RLock()  # Held around each use of the driver.
        self.closed = False
        self._lock = threading.Lock()  # Guards `_live`, `_spares` and `_spare_bytes`.
        self._live: set[Resource] = set()
        self._spares: list[Resource] = []  # Oldest first.
        self._spare_bytes = 0
        self._returned: deque[Resource] = deque()
        _all_resources.add(self)

    def adopt(self, resource: Resource) -> Lease:
        with self._lock:
            self._live.add(resource)
        self._settle()
        return Lease(self, resource)

    def buffer(self, size: int) -> Lease:
        try:
            # Under the lock nothing is destroyed, so a driver's allocator needs none of its own.
            with self._lock:
                return Lease(self, self._take_spare(size) or self._create_buffer(size))
        finally:
            if self._returned:
                self._settle()

    def give_back(self, resource: Resource) -> None:
        if not self.closed:
            self._returned.append(resource)
            self._settle()

    def close(self) -> None:
        if self.closed:
            return
        with self.driver_lock, self._lock:
            if not self.closed:
                self.closed = True
                self._spares.clear()
                while self._live:
                    self._live.pop().destroy()
                self.driver.close()

    def _take_spare(self, size: int) -> Resource | None:
        # The newest first, so that a loop meets the same buffers and its recorded commands again.
        for spare in reversed(self._spares):
            if spare.size == size:
                self._spares.remove(spare)
                self._spare_bytes -= size
                return spare
        return None

    def _create_buffer(self, size: int) -> Resource:
        try:
            buffer = self.driver.create_buffer(size)
        except OutOfMemoryError:
            while self._returned:
                self._destroy(self._returned.popleft())
            self._trim(max_buffers=0)
            buffer = self.driver.create_buffer(size)
        self._live.add(buffer)
        return buffer

    def _settle(self) -> None:
        # The garbage collector can call this anywhere, even under the lock, so it never waits.
        # Whoever holds the lock settles after releasing it.
        while self._returned and self._lock.acquire(False):
            try:
                if self.closed:
                    self._returned.clear()
                elif self._returned:
                    self._keep_or_destroy(self._returned.popleft())
            finally:
                self._lock.release()

    def _keep_or_destroy(self, resource: Resource) -> None:
        if 0 < resource.size <= _MAX_SPARE_BYTES:
            self._spares.append(resource)
            self._spare_bytes += resource.size
            self._trim(_MAX_SPARE_BUFFERS)
        else:
            self._destroy(resource)

    def _trim(self, max_buffers: int) -> None:
        while len(self._spares) > max_buffers or self._spare_bytes > _MAX_SPARE_BYTES:
            oldest = self._spares.pop(0)
            self._spare_bytes -= oldest.size
            self._destroy(oldest)

    def _destroy(self, resource: Resource) -> None:
        self._live.remove(resource)
        resource.destroy()


_all_resources: weakref.WeakSet[Resources] = weakref.WeakSet()


def _abandon_all() -> None:
    """A forked child has none of a driver's threads, so any call of the driver could hang."""
    for resources in _all_resources:
        resources.closed = True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_all)
