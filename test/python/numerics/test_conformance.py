"""Runs the table of sweeps, type by op by target, and checks what is made from that table."""

import re

import pytest
from mlir.dialects import arith, math
from support.drivers import ROOT

import mlir_spirv_ext
from conformance.check import check
from conformance.function import Function
from conformance.support import support_tables
from conformance.sweeps import EIGHT_BITS_OR_LESS, SWEEPS, TARGETS

REFUSED = [
    (name, target)
    for name, sweep in SWEEPS.items()
    for target in TARGETS
    if sweep.is_refused(target)
]
# PoCL's own f64 instructions overflow on the last operands that have a finite result.
DRIVER_FAULTS = tuple(
    f"[opencl] math.{name} (f64) -> f64: 2 wrong, 0 of them subnormal\n  {operand} "
    for name, operand in [("exp", 709.782713), ("sinh", 710.47586), ("cosh", 710.47586)]
)


@pytest.mark.parametrize("name", SWEEPS)
def test_sweep(build, name):
    sweep = SWEEPS[name]
    kernels = {
        target: build(sweep.mlir(), target, **vars(sweep.options))
        for target in TARGETS
        if not sweep.is_refused(target)
    }
    if sweep.type in EIGHT_BITS_OR_LESS:
        # These formats share their code, and two of the targets all but their float controls. So
        # the formats take turns on those two, which spares lavapipe a third of its compiling.
        turn = EIGHT_BITS_OR_LESS.index(sweep.type) + len(sweep.topic)
        del kernels[("vulkan1.2", "vulkan1.4")[turn % 2]]
    outcomes = check(sweep, kernels)
    assert outcomes
    faults = [f"[{target}] {fault}" for target, x in outcomes.items() for fault in x.faults]
    faults = [fault for fault in faults if not fault.startswith(DRIVER_FAULTS)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("name", "target"), REFUSED)
def test_each_op_that_a_target_lacks_is_a_located_error(name, target):
    steps = SWEEPS[name].function.steps
    wide = [s for s in steps if {x.type for x in s.operands + s.results} & {"f64"}]
    assert wide
    for step in {step.label: step for step in wide}.values():
        alone, op = Function(), step.op
        operands = [alone.argument(x.type) for x in step.operands]
        alone.apply(op.name, *operands, to=op.type, predicate=op.predicate, rounding=op.rounding)
        with pytest.raises(mlir_spirv_ext.CompileError, match=r"(?s):\d+:\d+.*f64"):
            mlir_spirv_ext.compile(alone.mlir(), target=target)


@pytest.mark.parametrize("name", ["f32-functions", "bf16-functions", "i32-arithmetic"])
def test_a_wide_sweep_fits_16_buffers(name):
    kernels = mlir_spirv_ext.compile(SWEEPS[name].mlir())._description.kernels.values()
    assert len(kernels) > 1
    assert max(kernel.max_bindings for kernel in kernels) <= 16


def test_the_sweeps_hold_every_arith_and_math_op():
    classes = [*vars(arith).values(), *vars(math).values()]
    known = {cls.OPERATION_NAME for cls in classes if hasattr(cls, "OPERATION_NAME")}
    swept = {step.op.name for sweep in SWEEPS.values() for step in sweep.function.steps}
    assert known - swept == {"arith.constant"}


def test_the_support_page_is_current():
    page = (ROOT / "docs" / "support.md").read_text(encoding="utf-8")
    (tables,) = re.findall(r"(?s)<!-- python -m conformance tables -->\n\n(.*)\n<!-- end -->", page)
    assert tables == support_tables()
