"""Lets a model use a table of embeddings that is larger than the device's largest array."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional


def split(table: Any, max_bytes: int) -> list[Any]:
    """Cut a tensor into runs of rows that fit."""
    return [table] if table.nbytes <= max_bytes else list(table.split(max_bytes // table[0].nbytes))


class PieceByPiece(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While this is active, a lookup or a product reads the pieces, and not the joined table."""

    def __init__(self) -> None:
        self._pieces: dict[Any, Sequence[Any]] = {}

    def join(self, pieces: Sequence[Any]) -> Any:
        if len(pieces) == 1:
            return pieces[0]
        table = torch.cat(pieces)
        self._pieces[table] = pieces
        return table

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in (functional.embedding, functional.linear) or args[1] not in self._pieces:
            return function(*args, **(kwargs or {}))
        x, table, *bias = args
        if function is functional.linear:
            y = torch.cat([functional.linear(x, piece) for piece in self._pieces[table]], -1)
            return y + bias[0] if bias and bias[0] is not None else y
        y = None
        for piece in self._pieces[table]:
            rows = functional.embedding(x.clamp(0, len(piece) - 1), piece)
            y = rows if y is None else torch.where(x[..., None] >= 0, rows, y)
            x = x - len(piece)
        return y
