"""Worker processes, each with devices of its own, and where they find their programs."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mlir_spirv_runtime import Device, Program

from .sweeps import api_of

Task = TypeVar("Task")
Result = TypeVar("Result")


def program_path(directory: Path, target: str, name: str) -> Path:
    return directory / target / f"{name}.spv"


@cache
def open_device(api: Any) -> Device:
    """A faulty driver is opened too: the sweeps are there to show its faults."""
    return Device.open(api, allow_known_faults=True)


def spell_target(target: str) -> str:
    """A preset is its name, and "device" is all that this machine's Vulkan device has."""
    return open_device("vulkan").target if target == "device" else target


def load_kernels(directory: Path, target: str, name: str) -> Mapping[str, Any]:
    program = Program.load(program_path(directory, target, name))
    return open_device(api_of(target)).load(program)


def compile_and_load(source: str, target: str, **options: Any) -> Mapping[str, Any]:
    import mlir_spirv_ext  # A machine that only runs programs need not have it.

    program = mlir_spirv_ext.compile(source, spell_target(target), **options)
    return open_device(api_of(target)).load(program)


def run_tasks(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int
) -> Iterator[tuple[Task, Result | BaseException]]:
    """Each task with its result or its exception, as it ends.

    Each worker is a pool of its own, so a driver that crashes takes only one task with it.
    """
    context = multiprocessing.get_context("spawn")
    idle = [ProcessPoolExecutor(1, context) for _ in range(jobs)]
    busy: dict[Future[Result], tuple[Task, ProcessPoolExecutor]] = {}
    waiting = list(tasks)[::-1]
    try:
        while waiting or busy:
            while waiting and idle:
                task, worker = waiting.pop(), idle.pop()
                busy[worker.submit(work, task)] = task, worker
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                task, worker = busy.pop(future)
                error = future.exception()
                if isinstance(error, BrokenProcessPool):
                    worker = ProcessPoolExecutor(1, context)
                idle.append(worker)
                yield task, error or future.result()
    finally:
        for worker in idle + [worker for _, worker in busy.values()]:
            worker.shutdown()
