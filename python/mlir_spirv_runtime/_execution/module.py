"""What the kernels of a program share on one device: the code and the weights."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue

from .._drivers.commands import Memory, Pipeline
from .._format.description import EntryPoint
from .connection import Connection
from .resources import Lease


class Module:
    """Its user holds the connection's lock."""

    def __init__(self, connection: Connection, spirv: bytes, weights: Mapping[str, Memory]) -> None:
        self.connection = connection
        self.weights = weights
        driver = connection.driver()
        connection.resources.settle()  # A program that is loaded often replaces another.
        self._code = connection.resources.adopt(driver.create_module(spirv))
        self._pipelines: dict[EntryPoint, Pipeline] = {}
        self._compiled: list[Lease] = []

    def check(self, entry_points: Iterable[EntryPoint]) -> None:
        """Raise unless the driver can launch each of them."""
        driver, code = self.connection.driver(), self._code.resource
        lacking = [
            what for each in dict.fromkeys(entry_points) for what in driver.lacking_for(code, each)
        ]
        driver.features.refuse_if_lacking(lacking)

    def pipeline(self, entry_point: EntryPoint) -> Pipeline:
        if entry_point not in self._pipelines:
            self._pipelines[entry_point] = Pipeline(entry_point)
        return self._pipelines[entry_point]

    def compile(self, pipelines: Iterable[Pipeline]) -> None:
        """Have the driver compile those that it has not yet."""
        missing = [each for each in pipelines if each.handle is None]
        if len(missing) > 1 and self.connection.driver().compiles_in_parallel:
            self._compile_in_threads(missing)
        else:
            for pipeline in missing:
                self._compile(pipeline)

    def _compile(self, pipeline: Pipeline) -> None:
        made = self.connection.driver().create_pipeline(self._code.resource, pipeline.entry_point)
        self._compiled.append(self.connection.resources.adopt(made))
        pipeline.handle = pipeline.handle or made.handle

    def _compile_in_threads(self, pipelines: Sequence[Pipeline]) -> None:
        """After Ctrl-C, this ends at once, and each thread when its current pipeline is done."""
        waiting, locks = deque(pipelines), self.connection.resources.compiler_locks
        outcomes: SimpleQueue[Exception | None] = SimpleQueue()

        def work() -> None:
            with (lock := threading.Lock()), suppress(IndexError):
                locks.add(lock)
                while pipeline := waiting.popleft():
                    try:
                        self._compile(pipeline)
                        outcomes.put(None)
                    except Exception as error:  # noqa: BLE001  # The caller raises it.
                        outcomes.put(error)
            locks.discard(lock)

        try:
            for _ in range(min(len(pipelines), os.cpu_count() or 1)):
                threading.Thread(target=work, daemon=True).start()
            for _ in pipelines:
                if error := outcomes.get():
                    raise error
        finally:
            waiting.clear()
