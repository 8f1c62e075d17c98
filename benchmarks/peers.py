"""PyTorch, cuBLAS and Triton at the same work. They need a CUDA device with hardware fp8."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from .timing import Case, by_the_clock, measure

_jit: Callable[[Callable[..., None]], Any] = triton.jit


@_jit
def _cast(source: tl.tensor, target: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + at, tl.load(source + at).to(target.dtype.element_ty))


@_jit
def _matvec(
    matrix: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    size: tl.constexpr,
    rows: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    sums = tl.zeros((rows, block), tl.float32)
    for start in range(0, size, block):
        at = start + tl.arange(0, block)
        weights = tl.load(matrix + row[:, None] * size + at[None, :]).to(tl.float32)
        sums += weights * tl.load(x + at)[None, :]
    tl.store(y + row, tl.sum(sums, axis=1))


def cuda_case(name: str, work: Callable[[], object], *tensors: Any) -> Case:
    def launch(count: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        # The device stays busy while Python queues the launches, so no time is Python's.
        torch.cuda._sleep(count * 100_000)
        events[0].record()
        for event in events[1:]:
            work()
            event.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in itertools.pairwise(events)]

    return Case(name, sum(tensor.nbytes for tensor in tensors), launch)


def to_cuda(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return to_cuda(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array).cuda()


def graph_case(
    work: Callable[[], object], error: float | None = None, name: str = "PyTorch, CUDA graph"
) -> Case:
    """`work` as a CUDA graph, by the wall clock. It holds `work`, and so the graph's inputs."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        work()
    replay = by_the_clock(lambda: (graph.replay(), torch.cuda.synchronize(), work))
    return Case(name, 0, replay, error=error)


def copy(count: int) -> Case:
    source = torch.randn(count, device="cuda")
    target = torch.empty_like(source)
    return cuda_case("CUDA copy", lambda: target.copy_(source), source, target)


def casts(count: int, encode: bool) -> list[Case]:
    """Triton's and PyTorch's casts between f32 and f8E4M3FN."""
    wide = torch.randn(count, device="cuda")
    narrow = wide.to(torch.float8_e4m3fn)
    source, target = (wide, narrow) if encode else (narrow, wide)
    block = 1024
    return [
        cuda_case(
            "Triton", lambda: _cast[(count // block,)](source, target, block), source, target
        ),
        cuda_case("PyTorch", lambda: target.copy_(source), source, target),
    ]


def triton_matvec(size: int) -> Case:
    """The fastest of several tilings."""
    matrix = torch.randn(size, size, device="cuda").to(torch.float8_e4m3fn)
    x = torch.randn(size, device="cuda")
    y = torch.empty_like(x)

    def tiled(rows: int, block: int) -> Case:
        kernel = _matvec[(size // rows,)]
        return cuda_case(
            "Triton fp8", lambda: kernel(matrix, x, y, size, rows, block), matrix, x, y
        )

    tilings = [tiled(rows, block) for rows in (2, 4, 8) for block in (512, 1024, 2048)]
    seconds = [result.seconds for result in measure(tilings)]
    return tilings[seconds.index(min(seconds))]


def cublas_matvec(size: int) -> Case:
    matrix = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
    x = torch.randn(size, device="cuda", dtype=torch.bfloat16)
    y = torch.empty_like(x)
    return cuda_case("cuBLAS bf16", lambda: torch.mv(matrix, x, out=y), matrix, x, y)
