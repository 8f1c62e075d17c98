"""Each pass as a function that changes a module in place.

The passes are also registered with `mlir.passmanager`, to mix with stock ones in a pipeline. Each
function raises `ir.MLIRError` if its pass fails, and the module may then be partly rewritten.

A module of any other MLIR's bindings goes through the compiler's executable. A failure is then a
`CompileError`, and leaves the module as it was.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _foreign
from ._declared_options import Options
from ._options import Target, as_switch, as_text, checked, lists_options
from ._registration import load_native
from ._sources import Module

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "convert_to_spirv",
    "emulate_floats",
    "float_controls",
    "fold_casts",
    "form_mix",
    "pipeline",
    "update_vce",
]


def _quote(option: str, value: object) -> str:
    text = as_text(value)
    # The pipeline's grammar has no escapes, and no valid value holds these.
    if any(character in text for character in '"{}'):
        raise ValueError(f"{option} cannot hold a brace or a double quote: {text!r}")
    return f'"{text}"'


def _is_native(module: Module) -> bool:
    if not type(module).__module__.startswith("mlir."):
        return False
    try:
        load_native()
    except ImportError:
        return False
    return True


def _run(name: str, module: Any, texts: dict[str, object], **switches: bool) -> None:
    options = {key: as_switch(key, value) for key, value in switches.items()}
    for key, value in texts.items():
        if not isinstance(value, list):
            options[key] = _quote(key, value)
        elif value:
            options[key] = "{" + ",".join(_quote(key, item) for item in value) + "}"
    spelled = " ".join(f"{key.replace('_', '-')}={value}" for key, value in options.items())
    text = f"builtin.module(spirv-ext-{name}{{{spelled}}})"
    if not hasattr(module, "operation"):
        raise TypeError(f"a pass takes a module, not {type(module).__name__}")
    if not _is_native(module):
        _foreign.run_pipeline(text, module)
        return
    from mlir.passmanager import PassManager

    from .dialect import load

    PassManager.parse(text, context=load(module.context)).run(module.operation)


def convert_to_spirv(
    module: Module,
    *,
    dialects: Sequence[str] = (),
    emulate_unsupported_float_types: bool = True,
    emulate_lt_32_bit_scalar_types: bool = True,
    target: Target = None,
) -> None:
    """Convert `dialects`, or all that it knows, to the SPIR-V dialect."""
    names = [dialects] if isinstance(dialects, str) else list(dialects)
    _run(
        "convert-to-spirv",
        module,
        {"dialects": names, "target": target},
        emulate_unsupported_float_types=emulate_unsupported_float_types,
        emulate_lt_32_bit_scalar_types=emulate_lt_32_bit_scalar_types,
    )


def emulate_floats(
    module: Module,
    *,
    overflow: str = "ieee",
    denormals: Literal["preserve", "flush", "exact"] = "preserve",
    target: Target = None,
) -> None:
    """Compute with small floats in integers and f32, in upstream dialects."""
    _run("emulate-floats", module, {"overflow": overflow, "denormals": denormals, "target": target})


def float_controls(module: Module, *, target: Target = None) -> None:
    """State strictness and fast-math in each `spirv.module`, as the target allows."""
    _run("float-controls", module, {"target": target})


def fold_casts(module: Module, *, merge_truncations: bool = False, overflow: str = "ieee") -> None:
    """Fold chains of float casts without changing a value."""
    _run("fold-casts", module, {"overflow": overflow}, merge_truncations=merge_truncations)


def form_mix(module: Module, *, assume_unit_interval: bool = False, target: Target = None) -> None:
    """Turn linear blends into `CL.mix` or `GL.FMix`, where their flags allow."""
    _run("form-mix", module, {"target": target}, assume_unit_interval=assume_unit_interval)


@lists_options
def pipeline(
    module: Module, *, target: Target = None, explain: bool = False, **options: "Unpack[Options]"
) -> None:
    """Compile kernels and public functions to one `spirv.module`, ready for `serialize`.

    With `explain`, the remarks on each dispatch go to the context's diagnostics.
    """
    _run("pipeline", module, {"target": target, **checked(options)}, explain=explain)


def update_vce(module: Module, *, target: Target = None) -> None:
    """Deduce the version, capabilities and extensions of each `spirv.module`."""
    _run("update-vce", module, {"target": target})
