"""Matrix products: their source, and their value."""

import numpy as np


def matmul(a, b, c, op="matmul"):
    return f"""func.func @f(%a: tensor<{a}>, %b: tensor<{b}>, %c: tensor<{c}>) -> tensor<{c}> {{
      %r = linalg.{op} ins(%a, %b : tensor<{a}>, tensor<{b}>) outs(%c : tensor<{c}>) -> tensor<{c}>
      return %r : tensor<{c}> }}"""


def in_order(a, b, start=0):
    """`start + a @ b`, with every product and every sum rounded."""
    total = np.zeros((*a.shape[:-1], b.shape[-1]), a.dtype) + start
    for step in range(a.shape[-1]):
        total = total + a[..., step : step + 1] * b[..., step : step + 1, :]
    return total
