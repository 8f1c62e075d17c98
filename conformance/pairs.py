"""Sweeps over all 2^32 pairs of f16 and of bf16 operands: each is the two halves of a pattern."""

import numpy as np

from .formats import FORMATS, Array
from .outcome import Outcome, judge
from .sweeps import Sweep

_OPERATORS = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide}
# The oracle also judges one result in this many, and all that differ from NumPy's.
_STRIDE = 1021


def _sweep(type: str, name: str) -> Sweep:
    source = f"""
func.func @f(%patterns: tensor<?xf32>) -> tensor<?x{type}> {{
  %axis = arith.constant 0 : index
  %size = tensor.dim %patterns, %axis : tensor<?xf32>
  %sixteen = arith.constant 16 : i32
  %sixteens = tensor.splat %sixteen[%size] : tensor<?xi32>
  %both = arith.bitcast %patterns : tensor<?xf32> to tensor<?xi32>
  %upper = arith.shrui %both, %sixteens : tensor<?xi32>
  %first = arith.trunci %upper : tensor<?xi32> to tensor<?xi16>
  %second = arith.trunci %both : tensor<?xi32> to tensor<?xi16>
  %a = arith.bitcast %first : tensor<?xi16> to tensor<?x{type}>
  %b = arith.bitcast %second : tensor<?xi16> to tensor<?x{type}>
  %result = arith.{name} %a, %b : tensor<?x{type}>
  return %result : tensor<?x{type}>
}}
"""
    sweep = Sweep(type, f"{name}-all", source=source)
    sweep.function.apply(f"arith.{name}", *sweep.arguments(type, type))
    return sweep


PAIRS = [_sweep(type, name) for type in ("f16", "bf16") for name in _OPERATORS]


@np.errstate(all="ignore")
def judge_pairs(sweep: Sweep, target: str, start: int, got: Array) -> Outcome:
    """`start` and the length of `got` are multiples of 2^16."""
    dtype = FORMATS[sweep.type].dtype
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide, got = values.astype(np.float32), got.reshape(-1, 1 << 16)
    rows = (start >> 16) + np.arange(len(got))
    # f32 has more than twice the digits of either type, so rounding twice does no harm.
    exact = _OPERATORS[sweep.topic.removesuffix("-all")](wide[rows, np.newaxis], wide)
    differs = exact.astype(dtype).view(np.uint16) != got.view(np.uint16)
    differs &= ~(np.isnan(exact) & np.isnan(wide)[got.view(np.uint16)])
    differs.reshape(-1)[::_STRIDE] = True
    row, column = np.nonzero(differs)
    operands = [values[rows[row]], values[column]]
    ((_, step, expected),) = sweep.function.evaluate(operands)
    outcome = Outcome(checked=got.size - len(row))
    outcome.add(judge(step.label, expected, got[row, column], target, operands))
    return outcome
