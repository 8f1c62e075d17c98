"""Works out a launch from the shapes and scalars of its arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._connection import Connection
from ._description import RELATIONS, Dispatch, Expression, KernelDescription, Value, evaluate
from ._driver import Launch, Resource
from ._elements import INDEX_LIMIT
from ._errors import ArgumentTypeError, ArgumentValueError
from ._values import DTYPES, Array, DType, Shape


class Allocation(NamedTuple):
    shape: Shape
    dtype: DType
    size: int
    is_scalar: bool


class Plan(NamedTuple):
    launch: Launch
    results: list[Allocation]
    temporaries: list[Allocation]
    parameter_buffer: Array | None


def make_plan(
    connection: Connection,
    kernel: KernelDescription,
    pipeline: Resource,
    facts: Sequence[Any],
    grid: Shape | None,
) -> Plan:
    """Plan a launch. `facts` has the shape of each array and the bits of each scalar."""

    def value_of(expression: Expression) -> int:
        try:
            return evaluate(expression, kernel, facts)
        except ZeroDivisionError:
            raise ArgumentValueError("a size is divided by zero") from None

    def allocation(value: Value) -> Allocation:
        shape, dtype = tuple(map(value_of, value.shape or ())), DTYPES[value.element.name][0]
        return Allocation(shape, dtype, connection.buffer_size(shape, dtype), value.shape is None)

    for left, relation, right, message in kernel.checks:
        left, right = value_of(left), value_of(right)
        if not RELATIONS[relation](left, right):
            raise ArgumentValueError(f"{message} ({left} {relation} {right} is false)")

    results = list(map(allocation, kernel.results))
    temporaries = list(map(allocation, kernel.temporaries))
    words = [_word(value_of(parameter)) for parameter in kernel.parameters]
    max_grid = connection.features.max_grid
    grids = [
        _chosen_grid(grid, dispatch, max_grid)
        if dispatch.workgroups is None
        else _covering_grid(value_of(dispatch.workgroups), max_grid)
        for dispatch in kernel.dispatches
    ]
    launch = Launch(
        pipeline,
        words[: kernel.direct_parameter_count],
        [(number, sizes) for number, sizes in enumerate(grids) if all(sizes)],
    )
    parameter_buffer = np.array(words, np.uint32) if kernel.has_parameter_buffer else None
    return Plan(launch, results, temporaries, parameter_buffer)


def _word(value: int) -> int:
    if not -INDEX_LIMIT <= value < 2 * INDEX_LIMIT:
        raise ArgumentValueError(f"a size of {value} is past the 32-bit index type")
    return value & 0xFFFFFFFF


def _covering_grid(count: int, max_grid: Shape) -> Shape:
    """Spread a count of workgroups over as few rows as hold it."""
    if not 0 <= count <= max_grid[0] * max_grid[1]:
        raise ArgumentValueError(f"the device cannot launch {count} workgroups")
    rows = max(1, -(-count // max_grid[0]))
    return (-(-count // rows), rows, 1)


def _chosen_grid(grid: Shape | None, dispatch: Dispatch, max_grid: Shape) -> Shape:
    if grid is None:
        grid = dispatch.grid
    if grid is None:
        raise ArgumentTypeError("a gpu.func needs grid=(x, y, z), its count of workgroups")
    if not 1 <= len(grid) <= 3 or min(grid) < 0:
        raise ArgumentValueError(f"grid must have one to three sizes, none negative, not {grid}")
    grid = (*grid, 1, 1)[:3]
    if dispatch.grid not in (None, grid):
        raise ArgumentValueError(f"grid {grid} differs from the known_grid_size {dispatch.grid}")
    for count, limit, threads in zip(grid, max_grid, dispatch.workgroup_size, strict=True):
        if count > limit:
            raise ArgumentValueError(f"grid {grid} is past the device's limit of {max_grid}")
        if count * threads > INDEX_LIMIT:
            raise ArgumentValueError(f"grid {grid} has thread ids past the 32-bit index type")
    return grid
