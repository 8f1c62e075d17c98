"""An export with the framework's results, as it passes from the front ends to the tests.

The folder has NAME.mlir and NAME.pkl for each, or NAME.error if the export failed.
"""

import os
import pickle
import zlib
from pathlib import Path

FOLDER = Path(
    os.environ.get("SPIRV_EXT_EXPORTS", Path(__file__).parents[2] / "build" / "frontends")
)


RUNS_ALL = bool(os.environ.get("SPIRV_EXT_ALL_CASES"))


def is_chosen(name, one_in):
    """Whether a case is in the slice that CI runs. Adding a case does not shift the others."""
    return RUNS_ALL or zlib.crc32(name.encode()) % one_in == 0


def write(name, text, facts):
    """`facts` has "function", "options", "rtol", "atol", and "runs" of (inputs, outputs)."""
    (FOLDER / f"{name}.mlir").write_text(text)
    (FOLDER / f"{name}.pkl").write_bytes(pickle.dumps(facts))


def write_failure(name, message):
    (FOLDER / f"{name}.error").write_text(message)


def remove(name):
    for suffix in ("mlir", "pkl", "error"):
        (FOLDER / f"{name}.{suffix}").unlink(missing_ok=True)


def names():
    return sorted(path.stem for suffix in ("pkl", "error") for path in FOLDER.glob(f"*.{suffix}"))


def read(name):
    """Give the path of the MLIR, and the facts."""
    failure = FOLDER / f"{name}.error"
    assert not failure.exists(), f"the export failed:\n{failure.read_text()}"
    return FOLDER / f"{name}.mlir", pickle.loads((FOLDER / f"{name}.pkl").read_bytes())
