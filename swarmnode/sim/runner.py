"""Plays every arm of a scenario on every seed, a few runs at a time, and then writes the report."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

from swarmnode.child_process import ChildProcess
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.scripted import SCRIPTED
from swarmnode.machine import usable_cores
from swarmnode.model.source import locate
from swarmnode.sim.layout import ROUNDS_FILE, SUMMARY_FILE, SWEEP_FILE, Run, SweepPlan
from swarmnode.sim.real_nodes import RealNodes, require_real
from swarmnode.sim.reports.earlier_runs import with_earlier_runs
from swarmnode.sim.reports.report import write_report
from swarmnode.sim.reports.results import Results
from swarmnode.sim.scenario import Scenario
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.tail import Tail

log = logging.getLogger(__name__)

Progress = Callable[[Run, RoundMetrics], None]
_POLL_SECONDS = 0.25


class Job(Protocol):
    def is_done(self) -> bool:
        """Whether the run has finished. Raises SwarmnodeError if it failed."""

    def stop(self) -> None: ...


def simulate(
    scenario: Scenario,
    out: Path,
    processes: bool,
    jobs: int | None,
    progress: Progress = lambda *_: None,
) -> Results:
    if jobs is not None and jobs < 1:
        raise SwarmnodeError("--jobs must be at least 1.")
    # Order by seed first, so that a simulation that is stopped early has every arm to compare.
    runs = [Run.within(out, arm, seed) for seed in scenario.sweep.seeds for arm in scenario.arms]
    for run in runs:
        run.check(processes)
        if processes:
            require_real(run.arm)
    with Home(out).locked("simulation", "--out"):
        for run in runs:
            run.prepare(processes)
        reported = with_earlier_runs(runs, scenario, out)
        sweep, names = scenario.sweep, [run.name for run in reported]
        plan = SweepPlan(title=sweep.title, baseline=sweep.baseline, runs=names)
        write_record(out / SWEEP_FILE, plan.as_json())
        waiting = [run for run in runs if not run.finished]
        if len(waiting) < len(runs):
            log.info("%d of %d runs in %s are finished already.", len(runs) - len(waiting), len(runs), out)
        for model in sorted(
            {str(settings.model) for run in waiting for _, settings in run.arm.groups} - {SCRIPTED}
        ):
            locate(model).fetch(log.info)
        if steps := max(map(_warm_start_steps, waiting), default=0):
            log.info("Before a run's first round, its nodes learn what they know, in up to %d steps.", steps)
        if processes:
            _play_all(waiting, RealNodes, jobs or 1, progress)
        else:
            # The thread count affects rounding, so it must not depend on how many runs are left.
            at_once = jobs or min(2, usable_cores())
            threads = 1 if jobs else usable_cores() // at_once
            _play_all(waiting, lambda run: _Worker(run, threads), at_once, progress)
        results = Results(sweep, reported)
        write_record(out / SUMMARY_FILE, results.summary.as_json(), private=False)
        write_report(results, out)
    return results


def _warm_start_steps(run: Run) -> int:
    return sum(spec.warm_start_steps for _, spec, _ in run.arm.nodes() if spec.knows)


def _play_all(runs: Sequence[Run], start: Callable[[Run], Job], at_once: int, progress: Progress) -> None:
    def report(run: Run, line: bytes, _offset: int) -> None:
        progress(run, RoundMetrics.model_validate_json(line))

    waiting, active = deque(runs), list[tuple[Job, Tail]]()
    with ExitStack() as stack:
        while waiting or active:
            while waiting and len(active) < at_once:
                run = waiting.popleft()
                (run.folder / ROUNDS_FILE).write_bytes(b"")  # the job fills it from its checkpoint
                active.append(
                    (start(run), Tail([run.folder / ROUNDS_FILE], partial(report, run), lambda: None))
                )
                stack.callback(active[-1][0].stop)
            time.sleep(_POLL_SECONDS)
            for job, tail in list(active):
                tail.advance(math.inf)
                if job.is_done():
                    active.remove((job, tail))


class _Worker:
    def __init__(self, run: Run, threads: int) -> None:
        self._run, self._log = run, run.folder / "run.log"
        with self._log.open("wb") as output:
            self._process = ChildProcess("swarmnode.sim.worker", run.folder, threads, stderr=output)

    def is_done(self) -> bool:
        if self._process.is_running():
            return False
        self.stop()
        if not self._run.finished:
            lines = self._log.read_text(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else "It was killed, perhaps for memory: try --jobs 1."
            raise SwarmnodeError(f"Arm {self._run.arm.name}, seed {self._run.seed}, failed. {cause}")
        return True

    def stop(self) -> None:
        self._process.stop()
