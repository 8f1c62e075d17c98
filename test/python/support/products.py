"""Matrix products: their source, and their value."""

import numpy as np

from conformance.sums import ordered_product


def matmul(a, b, c, op="matmul"):
    return f"""func.func @f(%a: tensor<{a}>, %b: tensor<{b}>, %c: tensor<{c}>) -> tensor<{c}> {{
      %r = linalg.{op} ins(%a, %b : tensor<{a}>, tensor<{b}>) outs(%c : tensor<{c}>) -> tensor<{c}>
      return %r : tensor<{c}> }}"""


def in_order(a, b, start=0, order="tree"):
    """`start + a @ b`, with every product and every sum rounded."""
    return ordered_product(a, b, np.zeros((*a.shape[:-1], b.shape[-1]), a.dtype) + start, order)
