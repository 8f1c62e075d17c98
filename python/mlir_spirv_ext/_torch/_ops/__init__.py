"""The rows of the table, by family."""

from . import (  # noqa: F401
    attention,
    elementwise,
    foreach,
    formats,
    fourier,
    gathers,
    gradients,
    layers,
    making,
    ordering,
    packing,
    products,
    random,
    reductions,
    scatters,
    special,
    storage,
    strides,
    views,
    windows,
)
