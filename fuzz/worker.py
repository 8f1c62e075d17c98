"""Compiles and runs in a child process, so that an abort or a hang is a finding like any other."""

import multiprocessing
import subprocess
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import numpy as np

import mlir_spirv_ext
from conformance.formats import Array
from conformance.oracle import Options
from conformance.sweeps import api_of
from conformance.workers import open_device, spell_target
from mlir_spirv_runtime import Error

from .scope import Kind

_TIMEOUT_SECONDS = 120


class Call(NamedTuple):
    name: str
    kind: Kind
    workgroups: int
    arguments: Sequence[Any]


class Job(NamedTuple):
    """All of `source` is compiled and validated; only `calls` are run.

    It first goes through the stock `passes`.
    """

    source: str
    target: str
    options: Options
    calls: Sequence[Call]
    passes: str = ""


class Fault(NamedTuple):
    kind: str
    message: str


Outcome = Fault | list[list[Array]]


def _after_stock_passes(job: Job) -> Any:
    if not job.passes:
        return job.source
    from mlir import ir
    from mlir.passmanager import PassManager

    with ir.Context():
        # A module that stood alone would be taken for the outermost one.
        module = ir.Module.parse(job.source + "module {}")
        PassManager.parse(f"builtin.module({job.passes})").run(module.operation)
        return module


def _perform(job: Job) -> Outcome:
    source, target = _after_stock_passes(job), spell_target(job.target)
    try:
        program = mlir_spirv_ext.compile(source, target=target, **asdict(job.options))
    except (mlir_spirv_ext.CompileError, UserWarning) as error:
        # Stock passes fold `index` in 64 bits, and a constant past 32 is rightly refused.
        if job.passes and "does not fit the 32 bits of 'index'" in str(error):
            return _perform(job._replace(passes=""))
        return Fault("assertion" if "internal check" in str(error) else "refused", str(error))
    environment = {"opencl": "opencl2.2", "device": "vulkan1.4"}.get(job.target, job.target)
    command = ["spirv-val", "--target-env", environment, "-"]
    validation = subprocess.run(command, input=program.spirv, capture_output=True, check=False)
    if validation.returncode:
        return Fault("invalid", (validation.stdout + validation.stderr).decode())
    if not job.calls:
        return []
    try:
        kernels = open_device(api_of(job.target)).load(program)
        outcome = []
        for name, kind, workgroups, arguments in job.calls:
            results = kernels[name](*arguments, grid=workgroups if kind == "gpu" else None)
            several = results if isinstance(results, tuple) else [results] * (results is not None)
            changed = () if kind == "tensor" else arguments
            outcome.append([np.asarray(each) for each in (*several, *changed)])
    except Error as error:
        return Fault("launch", str(error))
    return outcome


def _serve(connection: Connection) -> None:
    warnings.filterwarnings("ignore", ".*drops the mantissa")
    warnings.filterwarnings("error", ".*(is left out of the program|only through its launches)")
    while True:
        connection.send(_perform(connection.recv()))


class Worker:
    """Starts its process when it needs one."""

    def __init__(self) -> None:
        self._child: tuple[BaseProcess, Connection] | None = None

    def perform(self, job: Job) -> Outcome:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._child = context.Process(target=_serve, args=[theirs], daemon=True), ours
            self._child[0].start()
            theirs.close()
        process, connection = self._child
        try:
            connection.send(job)
            if not connection.poll(_TIMEOUT_SECONDS):
                self.close()
                return Fault("hang", f"no answer in {_TIMEOUT_SECONDS} s")
            outcome: Outcome = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            self.close()
            return Fault("crash", f"the process ended with status {process.exitcode}")
        return outcome

    def close(self) -> None:
        if self._child:
            process, connection = self._child
            process.kill()
            process.join()
            connection.close()
        self._child = None
