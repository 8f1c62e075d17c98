"""The values that options take."""

from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from mlir import ir

Target: TypeAlias = "str | ir.Attribute | None"
Overflow: TypeAlias = Literal["ieee", "saturate"]
Denormals: TypeAlias = Literal["preserve", "flush"]


def as_text(value: object) -> str:
    """Spell a value for the compiler, which then says what is wrong with it."""
    return "" if value is None else str(value).encode(errors="backslashreplace").decode()


def as_switch(name: str, value: object) -> bool:
    # Truthiness would turn "false" on.
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
