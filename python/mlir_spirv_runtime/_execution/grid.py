"""Chooses and checks the grid of a dispatch."""

from .._errors import ArgumentTypeError, ArgumentValueError
from .._format.description import KernelDescription
from .._format.elements import INDEX_LIMIT
from .._format.values import Shape
from .tape import Tape, Term, value_of


def covering_grid(tape: Tape, count: Term, max_grid: Shape) -> tuple[Term, ...]:
    """Spread a count of workgroups over as few rows as hold it."""
    width, height, _ = max_grid
    if not 0 <= value_of(count) <= width * height:
        raise ArgumentValueError(f"the device cannot launch {value_of(count)} workgroups")
    rows = -(-value_of(count) // width)
    tape.assume_between(max(0, (rows - 1) * width + 1), count, rows * width)
    return (tape.apply("ceildiv", count, rows) if rows else 0, rows, 1)


def chosen_grid(grid: Shape | None, kernel: KernelDescription, max_grid: Shape) -> Shape:
    """Check the grid that the caller of a gpu.func gives."""
    known, size = kernel.known_grid, kernel.entry_points[0].workgroup_size
    if grid is None:
        grid = known
    if grid is None:
        raise ArgumentTypeError("a gpu.func needs grid=(x, y, z), its count of workgroups")
    if not 1 <= len(grid) <= 3 or min(grid) < 0:
        raise ArgumentValueError(f"grid must have one to three sizes, none negative, not {grid}")
    grid = (*grid, 1, 1)[:3]
    if known not in (None, grid):
        raise ArgumentValueError(f"grid {grid} differs from the known_grid_size {known}")
    for count, limit, threads in zip(grid, max_grid, size, strict=True):
        if count > limit:
            raise ArgumentValueError(f"grid {grid} is past the device's limit of {max_grid}")
        if count * threads > INDEX_LIMIT:
            raise ArgumentValueError(f"grid {grid} has thread ids past the 32-bit index type")
    return grid
