"""Keeps on disk what the ways in from PyTorch and JAX have compiled, for the next process."""

import os
from typing import Any

from mlir_spirv_runtime import Program
from mlir_spirv_runtime._format.disk_cache import DiskCache

from ._compile import compile
from ._executable import executable_path

_cache = DiskCache("programs")


def compile_cached(source: str, options: dict[str, Any]) -> Program:
    """As `compile`, for a source that holds no blob of a weight."""
    if any(name.endswith("_to") and stream is not None for name, stream in options.items()):
        return compile(source, **options)  # Only the compiler can write the report.
    compiler = os.stat(path := executable_path())
    settings = sorted((name, str(value), type(value).__name__) for name, value in options.items())
    key = (
        source.encode(errors="surrogatepass"),
        settings,
        path,
        compiler.st_size,
        compiler.st_mtime_ns,
    )
    if binary := _cache.load(key):
        return Program(binary)
    program = compile(source, **options)
    _cache.store(key, program.spirv)
    return program
