"""What the kernels of a program share on one device: the code and the weights."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._drivers.commands import Resource
from .._format.description import EntryPoint
from .connection import Connection
from .resources import Lease


class Module:
    def __init__(self, connection: Connection, spirv: bytes, weights: Mapping[str, Lease]) -> None:
        self.connection = connection
        self.weights = weights
        with connection.lock:
            self._code = connection.resources.adopt(connection.driver().create_module(spirv))
        self._pipelines: dict[EntryPoint, Lease] = {}

    def pipelines(self, entry_points: Sequence[EntryPoint]) -> list[Resource]:
        """Compile each entry point, once. The caller holds the connection's lock."""
        driver = self.connection.driver()
        made: dict[EntryPoint, Resource] = {}

        def compile(entry_point: EntryPoint) -> None:
            made[entry_point] = driver.create_pipeline(self._code.resource, entry_point)

        missing = [each for each in dict.fromkeys(entry_points) if each not in self._pipelines]
        try:
            if len(missing) > 2 and driver.features.api == "vulkan":
                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    list(pool.map(compile, missing))
            else:
                list(map(compile, missing))
        finally:  # On this thread, which has the lock.
            for entry_point, pipeline in made.items():
                self._pipelines[entry_point] = self.connection.resources.adopt(pipeline)
        return [self._pipelines[each].resource for each in entry_points]
