"""Checks programs in batches, and saves a small file for each fault."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from conformance.sweeps import TARGETS

from .generator import BATCH, generate
from .host_program import HostProgram
from .hosts import generate_host
from .program import Program, Verdict
from .shrink import shrink
from .worker import Call, Fault, Job, Outcome, Worker

AnyProgram = Program | HostProgram


def _suits(target: str, program: AnyProgram) -> bool:
    """`vulkan1.1` has no f64; neither it nor `opencl` has subgroup arithmetic."""
    if "gpu.subgroup_reduce" in program.mlir:
        return target not in ("vulkan1.1", "opencl")
    return target != "vulkan1.1" or "f64" not in program.mlir


@dataclass
class Campaign:
    """A driver takes far longer than the compiler, so each program runs on `runs` targets only."""

    seed: int
    perform: Callable[[Job], Outcome]
    directory: Path
    runs: int = 1
    targets: Sequence[str] = TARGETS
    compiles_for_all: bool = True
    uses_stock_passes: bool = True
    host_share: float = 0  # Of the batches.
    programs: Counter[str] = field(default_factory=Counter)
    compiled: Counter[str] = field(default_factory=Counter)
    ran: Counter[str] = field(default_factory=Counter)
    elements: Counter[str] = field(default_factory=Counter)
    compared: Counter[str] = field(default_factory=Counter)
    faults: dict[Path, Fault] = field(default_factory=dict)

    def check(self, numbers: range) -> None:
        for batch in range(numbers.start // BATCH, -(-numbers.stop // BATCH)):
            first, last = max(batch * BATCH, numbers.start), min((batch + 1) * BATCH, numbers.stop)
            is_host = Random(f"{self.seed} kind {batch}").random() < self.host_share
            make = generate_host if is_host else generate
            self._check_batch(
                batch, [make(self.seed, n, self.uses_stock_passes) for n in range(first, last)]
            )

    def add(self, other: "Campaign") -> None:
        """Count what another process has checked."""
        for name in "programs", "compiled", "ran", "elements", "compared", "faults":
            getattr(self, name).update(getattr(other, name))

    def _check_batch(self, batch: int, programs: Sequence[AnyProgram]) -> None:
        """A whole batch runs on the same targets, since PoCL is slow to load a module."""
        common = [x for x in self.targets if all(_suits(x, program) for program in programs)]
        if not common:
            # The rest of the batch can still be checked.
            if rest := [x for x in programs if _suits(self.targets[0], x)]:
                self._check_batch(batch, rest)
            return
        self.programs.update(program.kind for program in programs)
        chosen = {common[(batch + turn) % len(common)] for turn in range(self.runs)}
        for target in self.targets:
            if self.compiles_for_all or target in chosen:
                group = [program for program in programs if _suits(target, program)]
                self._check_group(group, target, target in chosen)

    def _check_group(self, group: Sequence[AnyProgram], target: str, runs: bool) -> None:
        if not group:
            return
        outcome = self._try(group, target, runs)
        if isinstance(outcome, Fault) and len(group) > 1:
            known = len(self.faults)
            self._check_group(group[: len(group) // 2], target, runs)
            self._check_group(group[len(group) // 2 :], target, runs)
            if len(self.faults) == known:
                # The fault needs programs of both halves.
                self._save(group, target, outcome)
        elif isinstance(outcome, Fault):
            self._report(group[0], target, runs, outcome)
        else:
            self.compiled[target] += len(group)
            for program, verdict in outcome:
                self.ran[target] += 1
                self.elements[target] += verdict.elements
                self.compared[target] += verdict.compared
                if verdict.mismatch:
                    self._report(program, target, runs, Fault("wrong", verdict.mismatch))

    def _try(
        self, group: Sequence[AnyProgram], target: str, runs: bool
    ) -> Fault | list[tuple[AnyProgram, Verdict]]:
        running = group if runs else []
        source = "".join(program.mlir for program in group)
        calls = [Call(x.name, x.kind, x.workgroups, x.arguments()) for x in running]
        outcome = self.perform(Job(source, target, group[0].options, calls, group[0].pipeline))
        if isinstance(outcome, Fault):
            return outcome
        return [(x, x.judge(arrays, target)) for x, arrays in zip(running, outcome, strict=True)]

    def _report(self, program: AnyProgram, target: str, runs: bool, fault: Fault) -> None:
        def fails(candidate: AnyProgram) -> bool:
            nonlocal fault
            found = self._try([candidate], target, runs)
            if not isinstance(found, Fault):
                mismatch = "".join(verdict.mismatch for _, verdict in found)
                found = Fault("wrong" if mismatch else "none", mismatch)
            fault = found if found.kind == fault.kind else fault
            return fault is found

        smallest = shrink(program, fails)
        self._save([smallest], target, fault)

    def _save(self, programs: Sequence[AnyProgram], target: str, fault: Fault) -> None:
        first, last = programs[0].number, programs[-1].number
        path = self.directory / f"{fault.kind}-{self.seed}-{first}-{target}.mlir"
        again = f"--seed {self.seed} --first {first} --count {last - first + 1} --target {target}"
        again += f" --host-share {int(programs[0].kind == 'host')}"
        again += "" if self.uses_stock_passes else " --no-stock-passes"
        notes = [f"python -m fuzz {again}", f"{target}, {programs[0].options} {programs[0].passes}"]
        lines = [f"// {note}\n" for note in (*notes, *fault.message.splitlines())]
        self.directory.mkdir(parents=True, exist_ok=True)
        path.write_text("".join([*lines, *(program.mlir for program in programs)]))
        self.faults[path] = fault

    def summary(self) -> str:
        kinds = f"{self.programs['tensor']} tensor functions, {self.programs['gpu']} gpu.funcs"
        kinds += f", {self.programs['host']} host functions"
        lines = [f"seed {self.seed}: {self.programs.total()} programs ({kinds})"]
        lines += [
            f"{target}: {self.compiled[target]} compiled and validated, {self.ran[target]} run, "
            f"{self.compared[target]} of {self.elements[target]} result elements compared"
            for target in self.targets
        ]
        lines += [f"{path}: {fault.message.splitlines()[0]}" for path, fault in self.faults.items()]
        return "\n".join([*lines, f"{len(self.faults)} faults"])


def check_share(begin: Callable[[], Campaign], worker: Worker, numbers: range) -> Campaign:
    """Check `numbers` in a new campaign, which performs its jobs by `worker`."""
    with closing(worker):
        campaign = begin()
        campaign.check(numbers)
    return campaign
