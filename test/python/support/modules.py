"""Takes text through MLIR's own bindings."""

import io

from mlir import ir
from mlir.passmanager import PassManager


def parse(text):
    return ir.Module.parse(text, ir.Context())


def bytecode(text):
    parse(text).operation.write_bytecode(stream := io.BytesIO())
    return stream.getvalue()


def run_passes(text, passes):
    module = parse(text)
    PassManager.parse(f"builtin.module({passes})", module.context).run(module.operation)
    return str(module)
