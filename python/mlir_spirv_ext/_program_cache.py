"""Keeps on disk what the ways in from PyTorch and JAX have compiled, for the next process."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from mlir_spirv_runtime import Program
from mlir_spirv_runtime._format.files import write_files

from ._compile import compile
from ._executable import executable_path


def compile_cached(source: str, options: dict[str, Any]) -> Program:
    """As `compile`. An entry that is damaged, or is from another compiler, is a miss."""
    if any(name.endswith("_to") and stream is not None for name, stream in options.items()):
        return compile(source, **options)
    compiler = os.stat(executable_path())
    facts = source, sorted(map(str, options.items())), compiler.st_size, compiler.st_mtime_ns
    key = hashlib.sha256(ascii(facts).encode())
    path = Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache",
        "mlir-spirv-ext",
        key.hexdigest(),
    )
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return Program(entry[32:])
    program = compile(source, **options)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_files({str(path): [hashlib.sha256(program.spirv).digest(), program.spirv]})
    return program
