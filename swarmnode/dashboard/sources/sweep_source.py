"""Follows every run of a simulation, keeping only the totals that are needed to compare its arms."""

from collections.abc import Callable, Sequence
from pathlib import Path

from swarmnode.dashboard.sources.records import CachedRecord
from swarmnode.dashboard.sources.run_source import is_simulating
from swarmnode.sim.layout import (
    RESULT_FILE,
    ROUNDS_FILE,
    SWEEP_FILE,
    RunResult,
    RunSpec,
    SweepPlan,
)
from swarmnode.sim.reports.run_summary import RunSummary
from swarmnode.storage.metrics.log import parse_round
from swarmnode.storage.migrations.simulation import plan_file
from swarmnode.storage.tail import Tail


class FollowedRun:
    def __init__(self, name: str, folder: Path, spec: RunSpec) -> None:
        self.name, self.spec = name, spec
        self.is_compared = True  # false for an unfinished run that the last command left out
        self._result = CachedRecord(folder / RESULT_FILE, RunResult.model_validate)
        self._tail = Tail([folder / ROUNDS_FILE], self._take, self._restart)
        self._restart()

    def refresh(self, deadline: float) -> float:
        result = self._result.get()  # read first: once it exists, all the lines have been written
        progress = self._tail.advance(deadline)
        self.summary.result = result if progress == 1 else RunResult()
        return progress

    def _restart(self) -> None:
        self.summary = RunSummary(group for group, _ in self.spec.arm.groups)

    def _take(self, text: bytes, _offset: int) -> None:
        if line := parse_round(text):
            self.summary.add(line)


class SweepSource:
    def __init__(self, out: Path, spec_of: Callable[[str], RunSpec]) -> None:
        self.out, self._spec_of = out, spec_of
        self._runs: dict[str, FollowedRun] = {}
        self._plans: dict[Path, CachedRecord[SweepPlan]] = {}

    def plan(self) -> SweepPlan:
        file = plan_file(self.out / SWEEP_FILE)
        return self._plans.setdefault(file, CachedRecord(file, SweepPlan.model_validate)).get()

    def refresh(self, present: Sequence[str], deadline: float) -> float:
        """Returns the share of the lines that has been read."""
        compared, left_out = self.plan().select(present, self.out)
        runs = {}
        for name in (*compared, *left_out):
            run, spec = self._runs.get(name), self._spec_of(name)
            if run is None or run.spec != spec:
                run = FollowedRun(name, self.out / "runs" / name, spec)
            run.is_compared = name in compared
            runs[name] = run
        self._runs = runs
        return sum(run.refresh(deadline) for run in runs.values()) / len(runs) if runs else 1.0

    def is_running(self) -> bool:
        return bool(self._runs) and is_simulating(self.out)

    def by_arm(self) -> dict[str, list[FollowedRun]]:
        arms: dict[str, list[FollowedRun]] = {}
        for run in self._runs.values():
            arms.setdefault(run.spec.arm.name, []).append(run)
        return arms
