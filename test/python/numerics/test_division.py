"""f32 division is rounded correctly, also where the quotient is as near to a tie as can be."""

import numpy as np
from support.checks import assert_same, on_every_target

DIVIDE = """func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %quotient = arith.divf %a, %b : tensor<?xf32>
  return %quotient : tensor<?xf32>
}"""


def near_ties(divisors):
    """Dividends a with a * 2^shift = divisor * tie + rest, where a tie is odd and has 25 digits."""
    for divisor in divisors:
        for shift in 24, 25:
            for rest in -3, -1, 1, 3:
                tie = -rest * pow(divisor, -1, 1 << shift) % (1 << shift) | 1 << 24
                yield (divisor * tie + rest) >> shift, divisor


@on_every_target
def test_quotients_next_to_a_tie(build, target):
    # The reciprocal leaves the least room for the largest divisors.
    divisors = [*range(2**24 - 4001, 2**24, 2), *range(2**23 + 1, 2**24, 2018)]
    a, b = np.float32(list(near_ties(divisors))).T
    assert_same(build(DIVIDE, target)["f"](a, b), a / b)
