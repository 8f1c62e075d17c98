"""Times the jobs of `job_table` beside PyTorch's CUDA graphs, by the wall clock."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import mlir_spirv_ext
from mlir_spirv_runtime import Device

from .job_sources import Function
from .job_table import JOBS, Job
from .report import Settings, Table, print_profile
from .timing import Case, by_the_clock

_LEAST_SIZE = 640
"""A smaller size is part of what a job is, as its 8 rows are, and is never cut down."""


def _cut(job: Job, size: int, divisor: int) -> int:
    return -(-size // (divisor * job.granule)) * job.granule


def _ours(
    device: Device, name: str, job: Job, dynamic: str, options: Mapping[str, Any], profiles: bool
) -> Case:
    source = job.operation.write(Function(job.sizes, dynamic))
    program = mlir_spirv_ext.compile(source, device.target, **{**job.options, **options})
    kernel, inputs = device.load(program)["main"], job.operation.inputs(**job.sizes)
    arguments = [device.to_device(array) for array in inputs]
    out = kernel(*arguments)
    where, expected = job.operation.reference(*inputs)
    distance = np.abs(out.numpy()[where].astype(expected.dtype) - expected).max()
    error = float(distance / max(np.abs(expected).max(), np.finfo(np.float32).tiny))
    if profiles:
        print_profile(name, kernel, *arguments, out=out)
    launch = by_the_clock(partial(kernel, *arguments, out=out))
    return Case(name, 0, launch, error=error, is_right=error <= job.operation.tolerance)


def _peer(job: Job) -> Case:
    import torch

    from . import peers

    inputs = (job.operation.peer_inputs or job.operation.inputs)(**job.sizes)
    tensors = [peers.to_cuda(array) for array in inputs]
    return peers.graph_case(partial(job.operation.peer, torch, *tensors))


def _cases(
    device: Device, name: str, job: Job, settings: Settings, has_peer: bool, grows: bool
) -> list[Case]:
    ours = partial(_ours, device, profiles=settings.profiles)
    cases = [_peer(job)] if has_peer else []
    cases += [ours(label, job, "", options) for label, options in settings.variants(name)]
    if grows:
        cases.append(ours(f"{name}, dynamic", job, job.dynamic, {}))
        for letter, size in job.sizes.items():
            if size >= _LEAST_SIZE:
                smaller = job._replace(sizes={**job.sizes, letter: _cut(job, size, 10)})
                cases.append(ours(f"{name}, a tenth of {letter}", smaller, "", {}))
    return cases


def tables(
    device: Device, settings: Settings, has_peers: bool, grows: bool, shrink: int
) -> Iterator[Table]:
    """With `grows`, each job also runs with dynamic sizes, and with a tenth of each large size."""
    for name, job in JOBS.items():
        if settings.chooses(name):
            sizes = {
                letter: min(size, max(_cut(job, size, shrink), _LEAST_SIZE))
                for letter, size in job.sizes.items()
            }
            title = f"{name}: {', '.join(f'{letter} = {size:,}' for letter, size in sizes.items())}"
            chosen = job._replace(sizes=sizes)
            yield title, partial(_cases, device, name, chosen, settings, has_peers, grows)
