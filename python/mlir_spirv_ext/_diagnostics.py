"""Makes MLIR's diagnostics fit to read."""

import re

_LINE_LIMIT = 400
_MAX_LINES = 60
_NO_LOCATION = "<unknown>:0: "
# A quoted line of a binary file must not drive the user's terminal.
_CONTROL_CHARACTERS = dict.fromkeys([*range(32), *range(127, 160)], "?")


class CompileError(Exception):
    """The input was refused. The message gives the cause and, for source, file:line:column."""

    __module__ = "mlir_spirv_ext"


def _shorten(line: str) -> str:
    half = _LINE_LIMIT // 2
    return line if len(line) <= _LINE_LIMIT else f"{line[:half]} ... {line[-half:]}"


def _around(line: str, column: int) -> str:
    start = max(column - _LINE_LIMIT // 4, 0)
    return line[start : start + _LINE_LIMIT // 2]


def tidy(diagnostics: bytes) -> str:
    text = diagnostics.decode(errors="replace").rstrip("\n")
    lines = text.split("\n", _MAX_LINES)
    if len(lines) > _MAX_LINES:
        lines[-1] = "..."
    for number, line in enumerate(lines):
        # Of a long line of source, keep the part that the caret below it points to.
        if number and re.fullmatch(r" *\^", line) and len(lines[number - 1]) > _LINE_LIMIT:
            lines[number - 1] = _around(lines[number - 1], len(line))
            lines[number] = _around(line, len(line))
    # A binary has no lines and columns.
    located = (_shorten(line.removeprefix(_NO_LOCATION)).replace(":0:0: ", ": ") for line in lines)
    return "\n".join(line.translate(_CONTROL_CHARACTERS) for line in located)
