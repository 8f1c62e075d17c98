"""Tests that need a certain driver. `make test-drivers` chooses it."""

import runpy
from pathlib import Path

SHARED = runpy.run_path(str(Path(__file__).parents[1] / "python" / "conftest.py"))
globals().update({name: value for name, value in SHARED.items() if not name.startswith("_")})
