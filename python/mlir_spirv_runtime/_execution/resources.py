"""Ties driver objects to Python's lifetimes, and keeps a few freed buffers for reuse."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from .._drivers.commands import Resource
from .._drivers.driver import Driver, OutOfMemoryError

_T = TypeVar("_T")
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
        if hasattr(self, "resource"):  # Ctrl-C may come before `__init__` is done.
            self._owner.give_back(self.resource)


class Resources:
    """Owns a driver and all that it has created.

    A resource leaves one list before it joins the next. So Ctrl-C may strand it until the device is
    closed, but can never give it two users.
    """

    def __init__(self, driver: Driver, user: object) -> None:
        """All is closed once `user` is collected."""
        self.driver = driver
        self._user = weakref.ref(user)
        self.driver_lock = threading.RLock()  # Held around each use of the driver.
        self.closed = False
        # Each thread that compiles holds one of these, in place of the driver's lock.
        self.compiler_locks: set[Any] = set()
        self._lock = threading.RLock()  # Guards `_spares`, and the driver's allocator.
        self._is_locked = False
        self._live: set[Resource] = set()
        self._spares: list[Resource] = []  # Oldest first.
        self._returned: deque[Resource] = deque()
        _all_resources.add(self)
        weakref.finalize(user, self.close)

    def adopt(self, resource: Resource) -> Lease:
        self._live.add(resource)
        return Lease(self, resource)

    def buffer(self, size: int) -> Lease:
        """The caller holds the driver's lock."""
        try:
            return self._locked(self._lease_buffer, size)
        finally:
            self._settle()

    def give_back(self, resource: Resource) -> None:
        if not self.closed:
            self._returned.append(resource)
            self._settle()

    def close(self) -> None:
        if self.closed:
            return
        with self.driver_lock:
            if not self.closed:
                self.driver.finish()
                self.closed = True
                for lock in list(self.compiler_locks):
                    with lock:
                        pass
                self._locked(self._destroy_all)

    def _locked(self, action: Callable[..., _T], *arguments: object) -> _T:
        with self._lock:
            try:
                self._is_locked = True
                return action(*arguments)
            finally:
                self._is_locked = False

    def _settle(self) -> None:
        # The garbage collector can call this anywhere, even under the lock. Whoever holds that
        # settles after releasing it. What a busy device may be using waits for a later call.
        while self._returned and not (self._is_locked or self.closed or self.driver.is_busy):
            self._locked(self._take_back)

    def _take_back(self) -> None:
        _user = self._user()  # Held, so that the garbage collector cannot close all in between.
        while self._returned and not self.closed:
            resource = self._returned.popleft()
            if 0 < resource.size <= _MAX_SPARE_BYTES:
                self._spares.append(resource)
                self._trim(_MAX_SPARE_BUFFERS)
            else:
                self._destroy(resource)

    def _lease_buffer(self, size: int) -> Lease:
        if self._returned:
            self.driver.finish()
            self._take_back()
        # The newest first, so that a loop meets the same buffers and its recorded commands again.
        for spare in reversed(self._spares):
            if spare.size == size:
                self._spares.remove(spare)
                return Lease(self, spare)
        try:
            return self.adopt(self.driver.create_buffer(size))
        except OutOfMemoryError:
            self.driver.finish()
            self._take_back()
            self._trim(max_buffers=0)
            return self.adopt(self.driver.create_buffer(size))

    def _trim(self, max_buffers: int) -> None:
        spares = self._spares
        while len(spares) > max_buffers or sum([each.size for each in spares]) > _MAX_SPARE_BYTES:
            self._destroy(spares.pop(0))

    def _destroy(self, resource: Resource) -> None:
        self._live.remove(resource)
        resource.destroy()

    def _destroy_all(self) -> None:
        self._spares.clear()
        while self._live:
            self._live.pop().destroy()
        self.driver.close()


_all_resources: weakref.WeakSet[Resources] = weakref.WeakSet()


def _abandon_all() -> None:
    """A forked child has none of a driver's threads, so any call of the driver could hang."""
    for resources in _all_resources:
        resources.closed = True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_all)
