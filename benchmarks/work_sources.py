"""python -m benchmarks.work_sources FOLDER: the work of `work_table` as MLIR, on any machine.

It is a step of its own, since importing our PyTorch device would keep CUDA from taking gradients.
"""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import mlir_spirv_ext.torch
from examples.catalog import BLOCK

from .source_folder import choose
from .work_table import WORK, Input, Work


def _examples(given: Input) -> list[Any]:
    if not given.is_packed:
        return [torch.empty(given.shape, dtype=given.dtype)]
    blocks = given.shape[0] * given.shape[1] // BLOCK
    return list(torch.ops.spirv_ext.pack(torch.empty(blocks, BLOCK), "MXFP4")[:2])


def source_of(work: Work) -> str:
    def run(*flat: Any) -> Any:
        rest = iter(flat)
        return work.function(
            *((next(rest), next(rest), x.shape) if x.is_packed else next(rest) for x in work.inputs)
        )

    with FakeTensorMode():
        examples = [example for given in work.inputs for example in _examples(given)]
        # Tracing first takes in a backward pass too.
        graph = make_fx(run)(*examples)
    return mlir_spirv_ext.torch.to_mlir(graph, examples)


def main() -> None:
    folder, names = choose("work_sources", __doc__, WORK)
    for name in names:
        (folder / f"{name}.mlir").write_text(source_of(WORK[name]))


if __name__ == "__main__":
    main()
