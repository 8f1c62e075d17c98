"""Chooses and checks the grid of a dispatch."""

from .._errors import ArgumentTypeError, ArgumentValueError
from .._format.elements import INDEX_LIMIT
from .._format.values import Shape
from .tape import Tape, Term, value_of, values_of


def covering_grid(tape: Tape, count: Term, max_grid: Shape) -> tuple[Term, ...]:
    """Spread a count of workgroups over as few rows as hold it."""
    width, height, _ = max_grid
    if not 0 <= value_of(count) <= width * height:
        raise ArgumentValueError(f"the device cannot launch {value_of(count)} workgroups")
    rows = -(-value_of(count) // width)
    tape.assume_between(max(0, (rows - 1) * width + 1), count, rows * width)
    return (tape.apply("ceildiv", count, rows) if rows else 0, rows, 1)


def exact_grid(
    tape: Tape, grid: tuple[Term, ...], workgroup_size: Shape, max_grid: Shape
) -> tuple[Term, ...]:
    """Check the three sizes of a launch. Those that are 0 come back as literals."""
    sizes = values_of(grid)
    if min(sizes) < 0:
        raise ArgumentValueError(f"grid {sizes} has a negative size")
    for count, limit, threads in zip(grid, max_grid, workgroup_size, strict=True):
        if value_of(count) > limit:
            raise ArgumentValueError(f"grid {sizes} is past the device's limit of {max_grid}")
        if value_of(count) * threads > INDEX_LIMIT:
            raise ArgumentValueError(f"grid {sizes} has thread ids past the 32-bit index type")
        tape.assume_between(0, count, min(limit, INDEX_LIMIT // threads))
    return tuple(count if tape.is_true(count) else 0 for count in grid)


def chosen_grid(grid: Shape | None, known: Shape | None) -> Shape:
    """Return the three sizes that the caller of a gpu.func means."""
    if grid is None:
        grid = known
    if grid is None:
        raise ArgumentTypeError("a gpu.func needs grid=(x, y, z), its count of workgroups")
    if not 1 <= len(grid) <= 3 or min(grid) < 0:
        raise ArgumentValueError(f"grid must have one to three sizes, none negative, not {grid}")
    grid = (*grid, 1, 1)[:3]
    if known not in (None, grid):
        raise ArgumentValueError(f"grid {grid} differs from the known_grid_size {known}")
    return grid
