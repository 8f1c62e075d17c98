"""The rows of the table, by family."""

from . import (  # noqa: F401
    elementwise,
    formats,
    fourier,
    gathers,
    layers,
    making,
    ordering,
    products,
    reductions,
    scatters,
    special,
    strides,
    views,
    windows,
)
