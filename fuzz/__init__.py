"""Differential testing: random valid programs, run on the drivers and compared with NumPy."""
