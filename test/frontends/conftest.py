"""Tests of what PyTorch and JAX write. `make test-frontends` runs export.py, and then these."""

import runpy
from pathlib import Path

# The drivers, the validation layer and the fixtures of the other tests.
SHARED = runpy.run_path(str(Path(__file__).parents[1] / "python" / "conftest.py"))
globals().update({name: value for name, value in SHARED.items() if not name.startswith("_")})
