"""Runs passes on a module of another MLIR's bindings, through the executable."""

import re
from collections.abc import Iterator
from typing import Any

from ._executable import CompileError, run

_RESOURCE = "dense_resource<"


def _attributes(operation: Any) -> Iterator[tuple[str, Any]]:
    for number in range(len(operation.attributes)):
        named = operation.attributes[number]
        yield named.name, named.attr


def _resources(operation: Any) -> Iterator[tuple[Any, str, Any]]:
    for name, attribute in list(_attributes(operation)):
        if "Resource" in type(attribute).__name__ or str(attribute).startswith(_RESOURCE):
            yield operation, name, attribute
    for region in operation.regions:
        for block in region.blocks:
            for nested in block.operations:
                yield from _resources(nested.operation)


def _restore_resources(old: Any, new: Any) -> None:
    """The parser numbers each name that its context already has, and the blobs did not travel."""
    known = {str(attribute): attribute for _, _, attribute in _resources(old)}
    for operation, name, attribute in _resources(new):
        spelling = re.sub(r'_\d+("?> :)', r"\1", str(attribute))
        if spelling not in known:
            raise CompileError(f"error: cannot give {spelling} back to this MLIR: use `compile`")
        operation.attributes[name] = known[spelling]


def run_pipeline(pipeline: str, module: Any) -> None:
    """Change `module` in place, or raise and leave it as it was."""
    text = run("passes", module, [pipeline], stacklevel=5).output.decode()
    # That MLIR lacks `spirv_ext`, and perhaps `spirv` too.
    module.context.allow_unregistered_dialects = True
    try:
        result = type(module).parse(text, module.context)
    except Exception as error:  # Each copy of the bindings has an `MLIRError` of its own.
        raise CompileError(
            f"error: this MLIR cannot hold the result; `compile` needs none of it: {error}"
        ) from error
    if _RESOURCE in text:
        _restore_resources(module.operation, result.operation)
    for operation in reversed(list(module.body.operations)):
        operation.operation.erase()
    for operation in list(result.body.operations):
        module.body.append(operation)
    for name, _ in list(_attributes(module.operation)):
        del module.operation.attributes[name]
    for name, attribute in _attributes(result.operation):
        module.operation.attributes[name] = attribute
