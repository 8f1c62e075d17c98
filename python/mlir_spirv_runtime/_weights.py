"""Brings the weights of a program to a device."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ._array import DeviceArray
from ._drivers.commands import Memory
from ._errors import ArgumentTypeError, ArgumentValueError
from ._execution.connection import Connection
from ._format.blobs import check_weight, spell_weight, to_blob, unmatched_error
from ._program import Program

WeightSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | None
_MAX_NAMED = 8  # In the message on missing weights.


def upload_weights(
    connection: Connection, program: Program, source: WeightSource
) -> dict[str, Memory]:
    """Take each weight from `source` if it is there, and else from the program."""
    wanted = program._description.weights
    memories: dict[str, Memory] = {}

    def add(name: str, given: Any) -> None:
        is_resident = isinstance(given, DeviceArray)
        if is_resident:
            check_weight(name, wanted[name], given.dtype.name, given.shape)
        else:
            given = to_blob(name, wanted[name], given).array()
        try:
            with connection.lock:
                memory = given._memory_on(connection) if is_resident else connection.upload(given)
            memories[name] = memory
        except ArgumentValueError as error:
            raise ArgumentValueError(f"{spell_weight(name, wanted[name])}: {error}") from None

    if isinstance(source, str | os.PathLike):
        from ._format.safetensors import read_checkpoint  # Only files need the library.

        for name, blob in read_checkpoint(os.fsdecode(source), wanted):
            add(name, blob.content)
        if not memories:
            raise unmatched_error(os.fsdecode(source), wanted)
    elif isinstance(source, Mapping):
        for name in wanted:
            if name in source:
                add(name, source[name])
        if source and not memories:
            raise unmatched_error("the given weights", wanted)
    elif source is not None:
        raise ArgumentTypeError(
            "weights must be a mapping or the path of a .safetensors file, not "
            f"{type(source).__name__}"
        )

    missing = [name for name in wanted if name not in memories and name not in program.weights]
    if missing:
        named = ", ".join(spell_weight(name, wanted[name]) for name in missing[:_MAX_NAMED])
        more = f" and {len(missing) - _MAX_NAMED} more" if len(missing) > _MAX_NAMED else ""
        raise ArgumentValueError(
            f"missing {named}{more}: pass weights=, a mapping or the path of a .safetensors file"
        )
    for name in wanted:
        if name not in memories:
            add(name, program.weights[name])
    return memories
