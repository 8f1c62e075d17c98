"""python -m benchmarks.work_sources FOLDER: the work of `work_table` as MLIR, on any machine.

It is a step of its own, since importing our PyTorch device would keep CUDA from taking gradients.
"""

import argparse
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import mlir_spirv_ext.torch
from examples.catalog import BLOCK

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
    parser = argparse.ArgumentParser(prog="python -m benchmarks.work_sources", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a pattern of names, such as 'token-*'")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, work in WORK.items():
        if fnmatch(name, arguments.only):
            (arguments.folder / f"{name}.mlir").write_text(source_of(work))


if __name__ == "__main__":
    main()
