"""Compares a kernel's results with a framework's."""

import numpy as np


def assert_matches(result, expected, rtol, atol):
    result = np.asarray(result)
    assert result.shape == expected.shape, f"got shape {result.shape}, not {expected.shape}"
    # The front ends mostly write integers without a sign.
    if expected.dtype.kind == "u" and result.dtype == f"i{expected.itemsize}":
        result = result.view(expected.dtype)
    assert result.dtype == expected.dtype, f"got {result.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected)
    else:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(result.astype(wide), expected.astype(wide), rtol, atol)


def check_runs(kernels, facts):
    """Call one kernel at every size of a case."""
    kernel = kernels[facts["function"]]
    for inputs, outputs in facts["runs"]:
        results = kernel(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for result, expected in zip(results, outputs, strict=True):
            assert_matches(result, expected, facts["rtol"], facts["atol"])
