"""From a JAX function to MLIR that the compiler reads, through jaxlib's own passes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, func, scf, stablehlo
from jaxlib.mlir.passmanager import PassManager

from .._executable import CompileError
from ._ordered import WRITTEN
from ._rules import RULES

stablehlo.register_stablehlo_passes()
_PIPELINE = """builtin.module(func.func(chlo-legalize-to-stablehlo),
  func.func(stablehlo-legalize-composite-to-call), inline, stablehlo-legalize-to-linalg)"""


def _number_in(tensor: Any) -> Any:
    return ir.Operation.create("tensor.extract", [tensor.type.element_type], [tensor]).result


def _move(
    source: Any, destination: Any, end: Callable[[Any, list[Any]], Any] | None = None
) -> None:
    """Give an op of `scf` the block of a region, and the terminator that it needs."""
    block = source.blocks[0]
    block.append_to(destination)
    last = block.operations[len(block.operations) - 1]
    with ir.InsertionPoint(last):
        end(block, list(last.operands)) if end else scf.YieldOp(list(last.operands))
    last.erase()


def _while(op: Any) -> Any:
    def test(block: Any, values: list[Any]) -> None:
        scf.ConditionOp(_number_in(values[0]), list(block.arguments))

    loop = ir.Operation.create("scf.while", list(op.results.types), list(op.operands), regions=2)
    _move(op.regions[0], loop.regions[0], test)
    _move(op.regions[1], loop.regions[1])
    return loop


def _case(op: Any, first: int = 0) -> Any:
    """As a chain of `scf.if`. The last branch takes every other index."""
    index = _number_in(op.operands[0])
    is_first = arith.cmpi(arith.CmpIPredicate.eq, index, arith.constant(index.type, first))
    branch = ir.Operation.create("scf.if", list(op.results.types), [is_first], regions=2)
    _move(op.regions[first], branch.regions[0])
    if first + 2 == len(op.regions):
        _move(op.regions[first + 1], branch.regions[1])
    else:
        with ir.InsertionPoint(branch.regions[1].blocks.append()):
            scf.YieldOp(list(_case(op, first + 1).results))
    return branch


def _finish(op: Any, functions: dict[str, str]) -> None:
    """Restate what the passes left, from the inside out. `functions` gets a name for each text."""
    for nested in [x for region in op.regions for block in region for x in block.operations]:
        _finish(nested.operation, functions)
    if not op.name.startswith(("stablehlo.", "chlo.")) or op.name == "stablehlo.return":
        return
    name = op.attributes["call_target_name"].value if op.name.endswith("custom_call") else op.name
    with ir.InsertionPoint(op), op.location:
        if name == WRITTEN:
            text = op.attributes["backend_config"].value
            callee = functions.setdefault(text, f"{WRITTEN}_{len(functions)}")
            restated = func.CallOp(list(op.results.types), callee, list(op.operands))
        elif name in ("stablehlo.while", "stablehlo.case"):
            restated = (_while if name == "stablehlo.while" else _case)(op)
        else:
            place = re.search(r'"([^"]+)":(\d+)', str(op.location))
            prefix = f"{place[1]}:{place[2]}: " if place else ""
            raise CompileError(f"{prefix}error: {name} is not supported")
    for old, new in zip(op.results, restated.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def _drop_algorithm(op: Any) -> Any:
    """The passes refuse a product that names one. JAX has already cast its operands to suit it."""
    if op.name == "stablehlo.dot_general" and "algorithm" in op.attributes:
        del op.attributes["algorithm"]
    return ir.WalkResult.ADVANCE


def _pack_booleans(table: re.Match[str]) -> str:
    """jaxlib writes a byte for each element of a long table, where MLIR 22 reads a bit."""
    return np.packbits(list(bytes.fromhex(table[0])), bitorder="little").tobytes().hex()


def to_mlir(function: Callable[..., Any], arguments: Sequence[Any]) -> str:
    if not all(isinstance(size, int) for each in arguments for size in each.shape):
        raise CompileError("error: symbolic sizes are not supported; compile for each shape")
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    try:
        # No backend has this name, so each primitive takes its portable rule.
        lowered = traced.lower(
            lowering_platforms=("spirv",),
            _private_parameters=mlir.LoweringParameters(
                override_lowering_rules=RULES, for_export=True
            ),
        )
        module = lowered.compiler_ir()
        module.operation.walk(_drop_algorithm)
        PassManager.parse(_PIPELINE, module.context).run(module.operation)
    except (NotImplementedError, ir.MLIRError) as error:
        raise CompileError(f"error: cannot lower the function: {error}") from error
    functions: dict[str, str] = {}
    with module.context:
        _finish(module.operation, functions)
    source = module.operation.get_asm(enable_debug_info=True, assume_verified=True)
    source = re.sub(r'(?<=dense<"0x)(?:0[01])+(?="> : tensor<[0-9x]+xi1>)', _pack_booleans, source)
    written = "".join(f"\nfunc.func private @{name}{text}" for text, name in functions.items())
    return re.sub(r"(?m)^module .*", lambda opening: opening[0] + written, source, count=1)
