"""What the kernels of a program share on one device: the code and the weights."""

from collections.abc import Mapping

from ._commands import Resource
from ._connection import Connection
from ._description import EntryPoint
from ._resources import Lease


class Module:
    def __init__(self, connection: Connection, spirv: bytes, weights: Mapping[str, Lease]) -> None:
        self.connection = connection
        self.weights = weights
        with connection.lock:
            self._code = connection.resources.adopt(connection.driver().create_module(spirv))
        self._pipelines: dict[EntryPoint, Lease] = {}

    def pipeline(self, entry_point: EntryPoint) -> Resource:
        """Compile an entry point, once. The caller holds the connection's lock."""
        if entry_point not in self._pipelines:
            pipeline = self.connection.driver().create_pipeline(self._code.resource, entry_point)
            self._pipelines[entry_point] = self.connection.resources.adopt(pipeline)
        return self._pipelines[entry_point].resource
