"""Checks, against a NumPy oracle, that kernels give the bits that their MLIR says."""
