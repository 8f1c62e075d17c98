"""Plans the calls of one kernel, and runs them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._drivers.commands import Fetch, Launch, Resource
from .._drivers.driver import Driver
from .._errors import ArgumentValueError, KernelAssertionError
from .._format.description import KernelDescription, count_arrays
from .arena import Arena
from .cache import BoundedCache
from .module import Module
from .profile import DispatchTime, profile
from .replay import Tape, replay, replayable_scalars
from .resources import Lease
from .segments import Segment, Storage
from .trace import NO_FAILURE, Call, PreparedKernel, Result, Trace

_Runner: TypeAlias = Callable[[Driver, Launch, Sequence[Resource]], object]
"""Stands in for `Driver.run`."""


class Plan(NamedTuple):
    call: Call
    segment: Segment | None  # All of the call, unless it must be traced again as it runs.
    results: list[Result] | None  # None if they may depend on data.


class Rerun(NamedTuple):
    """A whole call, with the buffers that it had."""

    launch: Launch
    buffers: Sequence[Resource]
    arena_generation: int


class Executor:
    """Its user holds the connection's lock.

    A call's `leases` are those of its array arguments and then of its results. A result that is
    None is allocated here.
    """

    def __init__(self, module: Module, description: KernelDescription) -> None:
        self._module = module
        self._description = description
        self._connection = module.connection
        self._first_result = count_arrays(description.arguments)
        self.arena = Arena(module.connection)
        self._constants: list[Lease] = []
        self._prepared: PreparedKernel | None = None
        # By content, so that the driver knows a segment that a loop or a later call repeats.
        self._launches: BoundedCache[Launch] = BoundedCache()
        self._replayable_scalars = replayable_scalars(description)
        self._traces: BoundedCache[tuple[Segment, list[Result], Tape]] = BoundedCache()

    def plan(self, call: Call) -> Plan:
        """Take every step that needs no data, so that a failed check launches nothing."""
        kernel = self._prepare()
        if self._description.has_reads:
            return Plan(call, None, None)
        replayable = self._replayable_scalars
        key = (call.grid, *(fact for at, fact in enumerate(call.facts) if at not in replayable))
        if key in self._traces:
            (launch, placement, result_sizes), results, tape = self._traces[key]
            launch = replay(launch, tape, call.facts)
            return Plan(call, Segment(launch, placement, result_sizes), results)
        is_whole = True

        def discard(_segment: Segment) -> int:
            nonlocal is_whole
            is_whole = False
            return 0

        trace = Trace(kernel, call, discard)
        segment, results = trace.run()
        if replayable and is_whole and trace.tape is not None:
            cost = len(segment.launch.commands) + len(trace.tape)
            self._traces.add(key, (segment, results, trace.tape), cost)
        return Plan(call, segment if is_whole else None, results)

    def run(self, plan: Plan, leases: list[Any], runner: _Runner | None = None) -> list[Result]:
        _, segment, results = plan
        if segment is None or results is None:
            return self._stream(plan.call, leases, runner)
        self._launch(segment, leases, runner)
        return results

    def rerun_of(self, segment: Segment, leases: list[Any]) -> Rerun:
        buffers = self._buffers(segment, leases, continues=False)
        return Rerun(segment.launch, buffers, self.arena.generation)

    def rerun(self, rerun: Rerun) -> bool:
        """Run a call again, unless its temporaries have moved. The caller keeps its arrays alive."""
        launch, buffers, generation = rerun
        if generation != self.arena.generation:
            return False
        driver = self._connection.driver()
        driver.run(launch, buffers)
        if self._description.assertions:
            self._check_assertions(driver)
        return True

    def time(self, plan: Plan, leases: list[Any], repeat: int) -> tuple[list[Result], list[float]]:
        """Return the seconds of each run too. Those of a run in segments are their sum."""
        seconds: list[float] = []
        is_whole = plan.segment is not None and plan.results is not None

        def runner(driver: Driver, launch: Launch, buffers: Sequence[Resource]) -> None:
            seconds.extend(driver.time(launch, buffers, repeat if is_whole else 1))

        if is_whole:
            return self.run(plan, leases, runner), seconds
        for done in range(repeat):
            results = self._stream(plan.call, leases.copy(), runner)
            seconds[done:] = [sum(seconds[done:])]
        return results, seconds

    def profile(self, plan: Plan, leases: list[Any]) -> tuple[list[Result], list[DispatchTime]]:
        times: list[DispatchTime] = []
        return self.run(plan, leases, lambda *launch: times.extend(profile(*launch))), times

    def _prepare(self) -> PreparedKernel:
        if self._prepared is None:
            kernel, module, connection = self._description, self._module, self._connection
            pipelines = list(map(module.pipeline, kernel.entry_points))
            constants = (np.frombuffer(content, np.uint8) for content in kernel.constants)
            self._constants = list(map(connection.upload, constants))
            leases = [*self._constants, *(module.weights[name] for name, _ in kernel.weights)]
            fixed = {
                number: Storage(lease.resource.size, lease.resource)
                for number, lease in enumerate(leases, self._first_result + len(kernel.results))
            }
            self._prepared = PreparedKernel(
                kernel, connection, module, self.arena, pipelines, fixed
            )
        return self._prepared

    def _stream(self, call: Call, leases: list[Any], runner: _Runner | None) -> list[Result]:
        """Launch each segment as soon as it is traced."""
        has_begun = False

        def submit(segment: Segment) -> int:
            nonlocal has_begun
            launch = segment.launch
            key = (*launch.commands, *launch.regions)
            launch = self._launches.get(key) or self._launches.add(key, launch, len(key))
            self._launch(segment._replace(launch=launch), leases, runner, continues=has_begun)
            has_begun = True
            fetches = sum(isinstance(command, Fetch) for command in launch.commands[-2:])
            return self._connection.driver().fetched(fetches - 1) if fetches else 0

        last, results = Trace(self._prepare(), call, submit).run()
        submit(last)
        return results

    def _provide(self, result_sizes: Mapping[int, int], leases: list[Any]) -> None:
        for slot, size in result_sizes.items():
            if leases[slot] is None:
                leases[slot] = self._connection.resources.buffer(size)
            elif leases[slot].resource.size < size:
                position = slot - self._first_result
                raise ArgumentValueError(f"out is too small for result {position}, of {size} bytes")

    def _buffers(self, segment: Segment, leases: list[Any], *, continues: bool) -> list[Resource]:
        self._provide(segment.result_sizes, leases)
        buffers = [lease and lease.resource for lease in leases]
        if segment.placement:
            buffers += self.arena.reserve(segment.placement, keep_content=continues)
        return buffers

    def _launch(
        self,
        segment: Segment,
        leases: list[Any],
        runner: _Runner | None,
        *,
        continues: bool = False,
    ) -> None:
        driver = self._connection.driver()
        buffers = self._buffers(segment, leases, continues=continues)
        (runner or type(driver).run)(driver, segment.launch, buffers)
        if self._description.assertions:
            self._check_assertions(driver)

    def _check_assertions(self, driver: Driver) -> None:
        assertions = self._description.assertions
        if (failed := driver.fetched(0) & NO_FAILURE) != NO_FAILURE:
            is_known = failed < len(assertions)
            raise KernelAssertionError(assertions[failed] if is_known else "an assertion failed")
