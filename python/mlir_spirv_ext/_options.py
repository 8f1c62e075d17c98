"""The values that options take."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ._declared_options import DECLARED

if TYPE_CHECKING:
    from mlir import ir

Target: TypeAlias = "str | ir.Attribute | None"
_Function = TypeVar("_Function", bound=Callable[..., Any])


def as_text(value: object) -> str:
    """Spell a value for the compiler, which then says what is wrong with it."""
    text = "" if value is None else str(value)
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")


def as_switch(name: str, value: object) -> str:
    # Truthiness would turn "false" on.
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return "true" if value else "false"


def checked(options: Mapping[str, object]) -> dict[str, str]:
    """Return options of the pipeline as text, or raise if one is unknown."""
    for name in options.keys() - DECLARED.keys():
        raise TypeError(f"unexpected keyword argument {name!r}; the options are {list(DECLARED)}")
    return {
        name: as_switch(name, value) if isinstance(DECLARED[name][0], bool) else as_text(value)
        for name, value in options.items()
    }


def lists_options(function: _Function) -> _Function:
    """Show each option of the pipeline to `help` and `inspect`, in place of `**options`."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[:-1]
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "\n\nOptions:"
    for name, (default, meaning) in DECLARED.items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        function.__doc__ += f"\n    {name}: {meaning}."
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function
