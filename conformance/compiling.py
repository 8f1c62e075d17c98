"""Compiles sweeps. Running them needs no compiler."""

import warnings
from dataclasses import asdict
from pathlib import Path

import mlir_spirv_ext

from .sweeps import Sweep
from .workers import program_path, spell_target


def compile_sweep(sweep: Sweep, target: str, directory: Path) -> None:
    path = program_path(directory, target, sweep.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    # An earlier build must not stand in for one that fails.
    path.unlink(missing_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*drops the mantissa")  # A sweep checks that it does.
        mlir_spirv_ext.compile(sweep.mlir(), spell_target(target), **asdict(sweep.options)).save(
            path
        )
