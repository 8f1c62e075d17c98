"""Runs compiled sweeps on this machine's devices, and reports as results arrive."""

import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from . import attention_cases, exhaustive, long_sums
from .check import check
from .float_ops import FLOAT_OPS
from .markdown import table
from .outcome import Outcome, stopped
from .sweeps import SWEEPS, Sweep, api_of
from .workers import compile_and_load, load_kernels, open_device, run_tasks, spell_target

Outcomes = dict[str, Outcome]
_FAULTS_SHOWN = 6


def _check_sweep(directory: Path, targets: Sequence[str], name: str) -> Outcomes:
    sweep, kernels, outcomes = SWEEPS[name], {}, {}
    for target in targets:
        if not sweep.is_refused(target):
            try:
                kernels[target] = load_kernels(directory, target, name)
            except Exception as error:  # noqa: BLE001 (the other targets still get their turn)
                outcomes[target] = stopped(error)
    return outcomes | check(sweep, kernels)


def _check_long_sum(has_large: bool, task: tuple[str, str]) -> Outcomes:
    name, target = task
    is_narrow_device = target == "device" and "Float64" not in spell_target(target)
    if name.startswith("f64") and (target == "vulkan1.1" or is_narrow_device):
        return {target: Outcome(skipped="the target lacks Float64")}
    return long_sums.check(long_sums.LONG_SUMS[name], compile_and_load, [target], has_large)


def _check_attention(has_large: bool, task: tuple[str, str]) -> Outcomes:
    name, target = task
    return attention_cases.check(attention_cases.CASES[name], compile_and_load, [target], has_large)


@dataclass
class Session:
    """Prints each outcome, and appends each finished table to `output`."""

    directory: Path
    targets: tuple[str, ...]
    jobs: int
    output: Path | None
    verdicts: Counter[str] = field(default_factory=Counter)  # One for each sweep and target.

    def run_table(self, sweeps: Sequence[Sweep]) -> None:
        began = time.monotonic()
        totals: dict[str, Outcome] = defaultdict(Outcome)
        counts: Counter[tuple[str, str]] = Counter()
        failed: dict[str, list[str]] = defaultdict(list)
        work = partial(_check_sweep, self.directory, self.targets)
        names = [s.name for s in sweeps if not all(map(s.is_refused, self.targets))]
        for name, result in run_tasks(work, names, self.jobs):
            if isinstance(result, BaseException):
                result = dict.fromkeys(self.targets, stopped(result))
            self._report(name, result)
            for target, outcome in result.items():
                totals[target].add(outcome)
                counts[target, outcome.verdict] += 1
                if outcome.faults:
                    failed[target].append(name)
        header = [
            "Target",
            "Sweeps passed",
            "Skipped",
            "Results checked",
            "Of them, with a subnormal",
        ]
        rows = [
            [
                f"`{target}`",
                *(str(counts[target, verdict]) for verdict in ("passed", "skipped")),
                *(f"{count:,}" for count in (x.checked, x.subnormal, x.unpromised, x.wrong)),
                ", ".join(sorted(failed[target])) or "none",
            ]
            for target, x in sorted(totals.items())
        ]
        self._publish("Sweeps", table([*header, "Not promised", "Wrong", "Failed"], rows), began)

    def run_cases(self, names: Sequence[str], *, are_sums: bool, has_large: bool) -> None:
        """Long sums, or else attention. Each worker compiles its own."""
        work = partial(_check_long_sum if are_sums else _check_attention, has_large)
        tasks = [(name, target) for name in names for target in self.targets]
        for (name, target), result in run_tasks(work, tasks, self.jobs):
            outcomes = {target: stopped(result)} if isinstance(result, BaseException) else result
            self._report(f"{name} on {target}", outcomes)

    def run_exact(self, sweeps: Sequence[Sweep], fraction: float) -> None:
        began = time.monotonic()
        totals = self._run_chunks(sweeps, self.targets, fraction, "")
        rows = [
            [f"`{sweep.name}`"]
            + [f"{x.verdict}, {x.checked:,} inputs" for x in totals[sweep.name].values()]
            for sweep in sweeps
        ]
        header = ["Sweep", *(f"`{target}`" for target in self.targets)]
        self._publish("Casts and arithmetic", table(header, rows), began)

    def run_functions(self, sweeps: Sequence[Sweep], fraction: float, torch_device: str) -> None:
        """On one target: the default one, or else the last."""
        began = time.monotonic()
        target = "vulkan1.2" if "vulkan1.2" in self.targets else self.targets[-1]
        elements = max(1 << 10, int(exhaustive.TIMED_ELEMENTS * fraction))
        elements = min(elements, open_device(api_of(target)).max_array_bytes // 4)
        timing = partial(exhaustive.time_forms, self.directory, target, elements=elements)
        ((_, seconds),) = run_tasks(timing, [sweeps], 1)
        if isinstance(seconds, BaseException):
            self._report("timing", {target: stopped(seconds)})
            seconds = {}
        totals = self._run_chunks(sweeps, (target,), fraction, torch_device)
        rows = []
        for sweep in sweeps:
            name, outcome = sweep.function.steps[0].op.name, totals[sweep.name][target]
            bound = FLOAT_OPS[name].ulp
            errors = [f"{x:.2f}" for x in (outcome.worst_ulp, outcome.worst_subnormal_ulp)]
            times = [f"{x * 1e3:.3f}" for x in seconds.get(sweep.name, ())] or ["-", "-"]
            accuracy = [f"{bound:g}", *errors] if bound else ["correctly rounded", "-", "-"]
            rows.append([f"`{name}`", *accuracy, outcome.verdict, *times])
        header = [
            "Op",
            "Bound, ULP",
            "Worst",
            "Worst with a subnormal",
            "Verdict",
            "ms",
            "`afn` ms",
        ]
        inputs = len(exhaustive.chunk_starts(fraction)) * exhaustive.CHUNK
        note = (
            f"`{target}`, {inputs:,} inputs for each op. Times are for {elements:,} elements.\n\n"
        )
        self._publish("f32 functions", note + table(header, rows), began)

    def _run_chunks(
        self, sweeps: Sequence[Sweep], targets: tuple[str, ...], fraction: float, torch_device: str
    ) -> dict[str, Outcomes]:
        chunks = [
            exhaustive.Chunk(self.directory, sweep.name, targets, start, torch_device)
            for sweep in sweeps
            for start in exhaustive.chunk_starts(fraction)
        ]
        left = Counter(chunk.name for chunk in chunks)
        totals = {name: {target: Outcome() for target in targets} for name in left}
        for chunk, result in run_tasks(exhaustive.check_chunk, chunks, self.jobs):
            for target, total in totals[chunk.name].items():
                total.add(stopped(result) if isinstance(result, BaseException) else result[target])
            left[chunk.name] -= 1
            if not left[chunk.name]:
                self._report(chunk.name, totals[chunk.name])
        return totals

    def _report(self, name: str, outcomes: Outcomes) -> None:
        verdicts = [x.verdict for x in outcomes.values()]
        self.verdicts.update(verdicts)
        verdict = next(each for each in ("FAILED", "passed", "skipped") if each in verdicts)
        worst = max(x.worst_ulp for x in outcomes.values())
        tiny = max(x.worst_subnormal_ulp for x in outcomes.values())
        note = f"  worst {worst:.2f} ULP, with a subnormal {tiny:.2f}" if worst or tiny else ""
        print(f"{verdict} {name}{note}", flush=True)
        targets_with: dict[str, list[str]] = defaultdict(list)
        for target, outcome in outcomes.items():
            for fault in list(dict.fromkeys(outcome.faults))[:_FAULTS_SHOWN]:
                targets_with[fault].append(target)
            if outcome.skipped:
                targets_with[f"skipped: {outcome.skipped}"].append(target)
        for remark, targets in targets_with.items():
            print(textwrap.indent(f"[{' '.join(targets)}] {remark}", "  "), flush=True)

    def _publish(self, title: str, text: str, began: float) -> None:
        devices = ", ".join(sorted({open_device(api_of(target)).name for target in self.targets}))
        took = f"{devices}; {time.monotonic() - began:.0f} s in {self.jobs} processes."
        section = f"## {title}\n\n{took}\n\n{text}\n"
        print(f"\n{section}", end="", flush=True)
        if self.output:
            with self.output.open("a", encoding="utf-8") as file:
                file.write(section)
