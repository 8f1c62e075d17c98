"""Ties driver objects to Python's lifetimes."""

import os
import sys
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from .._drivers.commands import Resource
from .._drivers.driver import Driver
from .._errors import DeviceError


class Lease:
    """Holds a resource, which is retired some time after the lease is collected."""

    __slots__ = ("__weakref__", "resource")

    def __init__(self, resource: Resource) -> None:
        self.resource = resource


class Resources:
    """Owns a driver and all that it has created.

    The garbage collector only adds to a list here, which runs no Python code. So it cannot disturb
    a call of the driver, and cannot swallow Ctrl-C, as a `__del__` would.
    """

    def __init__(self, driver: Driver, user: object) -> None:
        """All is closed once `user` is collected."""
        self.driver = driver
        self.lock = threading.Lock()  # Held around each use of the driver.
        self.closed = False
        # Each thread that compiles holds one of these, in place of the driver's lock.
        self.compiler_locks: set[Any] = set()
        self._live: dict[weakref.ref[Lease], Resource] = {}
        self._returned: deque[weakref.ref[Lease]] = deque()
        _all_resources.add(self)
        weakref.finalize(user, self.close)

    def adopt(self, resource: Resource) -> Lease:
        lease = Lease(resource)
        self._live[weakref.ref(lease, self._returned.append)] = resource
        return lease

    def settle(self) -> None:
        """Retire what has no lease any more. The caller holds the lock."""
        while self._returned:
            self.driver.retire(self._live.pop(self._returned.popleft()))

    def close(self) -> None:
        if self.closed:
            return
        with self.lock:
            if self.closed:
                return
            with suppress(DeviceError):
                if not self.driver.is_lost:
                    self.driver.finish()
            self.closed = True
            for lock in list(self.compiler_locks):
                with lock:
                    pass
            while self._live:
                self.driver.retire(self._live.popitem()[1])
            self.driver.close()


_all_resources: weakref.WeakSet[Resources] = weakref.WeakSet()


def _abandon_all() -> None:
    """A forked child has none of a driver's threads, so any call of the driver could hang."""
    for resources in _all_resources:
        resources.closed = True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_all)
