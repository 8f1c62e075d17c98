"""Compile random programs for every target, run them, and compare the results with NumPy.

For the test drivers: python tools/with_drivers.py python -m fuzz --seed 1 --count 1000
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from conformance.sweeps import TARGETS
from conformance.workers import run_tasks

from .campaign import Campaign, check_share
from .worker import Worker

_SHARE = 100


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000, help="how many programs to check")
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument(
        "--runs",
        type=int,
        choices=range(len(TARGETS) + 1),
        default=1,
        help="on how many targets to run each program; they take turns",
    )
    parser.add_argument(
        "--target",
        choices=[*TARGETS, "device"],
        action="append",
        help="in place of the four presets; repeatable",
    )
    parser.add_argument(
        "--spread", action="store_true", help="compile a program only for the targets that run it"
    )
    parser.add_argument(
        "--no-stock-passes", action="store_true", help="for a machine without the `mlir` package"
    )
    parser.add_argument(
        "--host-share",
        type=float,
        default=0.2,
        help="which part of the programs are host functions (default: %(default)s)",
    )
    parser.add_argument(
        "--faults",
        type=Path,
        default=Path("build/fuzz"),
        help="the folder for failing programs, shrunk (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    numbers = range(options.first, options.first + options.count)
    shares = [numbers[start : start + _SHARE] for start in range(0, len(numbers), _SHARE)]
    worker = Worker()
    begin = partial(
        Campaign,
        options.seed,
        worker.perform,
        options.faults,
        options.runs,
        options.target or TARGETS,
        compiles_for_all=not options.spread,
        uses_stock_passes=not options.no_stock_passes,
        host_share=options.host_share,
    )
    campaign = begin()
    for _, share in run_tasks(partial(check_share, begin, worker), shares, options.jobs):
        if isinstance(share, BaseException):
            raise share
        campaign.add(share)
        done = campaign.programs.total()
        print(f"{done} programs, {len(campaign.faults)} faults", file=sys.stderr)
    print(campaign.summary())
    return int(bool(campaign.faults) or not campaign.programs)


if __name__ == "__main__":
    sys.exit(main())
