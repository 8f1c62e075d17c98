"""Times the work of `work_table` beside PyTorch's CUDA graphs. Each result is checked first."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mlir_spirv_ext
from examples.catalog import BLOCK, DTYPES
from mlir_spirv_runtime import Device

from .peers import graph_case
from .report import Settings, Table, print_profile
from .timing import Case, by_the_clock
from .work_table import WORK, Input, Work

_TOLERANCE = 1e-5
"""Of the root mean square of PyTorch's result in f32. In bf16 it may be twice PyTorch's own error."""
_FP4 = np.arange(16, dtype=np.uint8).view(DTYPES["f4E2M1FN"]).astype(np.float32)


def _draw(given: Input) -> tuple[Any, list[Any]]:
    """Return the values, and the tensors that our side gets for them."""
    draw_integers = partial(torch.randint, device="cuda")
    if not given.dtype.is_floating_point:
        values = draw_integers(given.least, int(given.spread), given.shape)
    elif given.is_packed:
        blocks = math.prod(given.shape) // BLOCK
        pairs = draw_integers(256, (blocks, BLOCK // 2, 1), dtype=torch.uint8)
        powers = draw_integers(2, (blocks, 1)) + round(math.log2(given.spread / 4))
        numbers = torch.tensor(_FP4, device="cuda")
        elements = numbers[torch.cat([pairs & 15, pairs >> 4], 2).int()].flatten(1)
        values = (elements * 2.0**powers).to(given.dtype).view(given.shape)
        scales = (powers[:, 0] + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
        return values, [pairs[..., 0], scales]
    else:
        values = torch.randn(given.shape, dtype=given.dtype, device="cuda") * given.spread
    return values, [values]


def _inputs(device: Device, work: Work) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the arguments of the peer, of the reference in f32, and of our side.

    Layers repeat their values, which saves drawing them. Only the reference shares their memory.
    """

    @cache
    def drawn(given: Input, _variant: int) -> tuple[Any, Any, list[Any]]:
        values, ours = _draw(given)
        wide = values.float() if values.is_floating_point() else values
        return values, wide, [each.cpu() for each in ours]

    torch.manual_seed(0)
    draws = [drawn(given, number % 3) for number, given in enumerate(work.inputs)]
    wide, first_cache = [each for _, each, _ in draws], len(draws) - work.caches
    wide[first_cache:] = map(torch.clone, wide[first_cache:])
    ours = [device.to_device(array) for *_, arrays in draws for array in arrays]
    return [values.clone() for values, *_ in draws], wide, ours


def _cases(device: Device, folder: Path, name: str, settings: Settings) -> list[Case]:
    work = WORK[name]
    theirs, wide, arguments = _inputs(device, work)
    expected = work.function(*wide)
    del wide

    def error_of(outputs: Iterable[Any]) -> float:
        """That of the worst result. Ours end with the caches, which the logits depend on."""
        errors = [
            (torch.as_tensor(got).cuda() - want).norm() / want.norm()
            for want, got in zip(expected, outputs, strict=False)
        ]
        return float(torch.stack(errors).max())  # Python's `max` can pass over a NaN.

    peer = torch.compile(work.function, fullgraph=True) if work.has_compiled_peer else work.function
    their_error = error_of(peer(*theirs))
    label = f"PyTorch{', Inductor' * work.has_compiled_peer}, CUDA graph"
    cases = [graph_case(partial(peer, *theirs), their_error, label)]
    for label, added in settings.variants(name):
        options = {**work.options, **added}
        program = mlir_spirv_ext.compile(folder / f"{name}.mlir", device.target, **options)
        kernel = device.load(program)["main"]
        out = kernel(*arguments)
        out = out if isinstance(out, tuple) else (out,)
        error = error_of(each.numpy().astype(np.float32) for each in out)
        if work.caches:
            out = out[0], *arguments[-work.caches :]
        if settings.profiles:
            print_profile(label, kernel, *arguments, out=out)
        launch = by_the_clock(partial(kernel, *arguments, out=out))
        is_right = error <= max(_TOLERANCE, 2 * their_error)
        cases.append(Case(label, 0, launch, error=error, is_right=is_right))
    return cases


def tables(device: Device, settings: Settings, folder: Path) -> Iterator[Table]:
    """Both sides are timed by the wall clock, with the wait for the device."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    for name in filter(settings.chooses, WORK):
        yield f"Work: {name}", partial(_cases, device, folder, name, settings)
