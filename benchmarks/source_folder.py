"""The command line of the modules that write sources into a folder."""

import argparse
from collections.abc import Iterable
from fnmatch import filter as matching
from pathlib import Path


def choose(module: str, description: str | None, names: Iterable[str]) -> tuple[Path, list[str]]:
    """Return the folder, which then exists, and the names that `--only` leaves."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a pattern of names, such as '*-f32'")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    return arguments.folder, matching(names, arguments.only)
