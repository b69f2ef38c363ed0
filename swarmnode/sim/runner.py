"""Plays every arm of a scenario on every seed, a few runs at a time, and then writes the report."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Protocol

from swarmnode.child_process import ChildProcess
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.scripted import SCRIPTED
from swarmnode.machine import usable_cores
from swarmnode.model.source import locate
from swarmnode.progress import working
from swarmnode.sim.layout import SUMMARY_FILE, SWEEP_FILE, Run, SweepPlan, read_plan
from swarmnode.sim.progress import RunProgress, SweepProgress
from swarmnode.sim.real_nodes import RealNodes, require_real
from swarmnode.sim.reports.earlier_runs import with_earlier_runs
from swarmnode.sim.reports.report import write_report
from swarmnode.sim.reports.results import Results
from swarmnode.sim.resuming import stored_simulation
from swarmnode.sim.scenario import Scenario
from swarmnode.storage.files import Damaged, write_record
from swarmnode.storage.home import Home

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class Job(Protocol):
    def is_done(self) -> bool:
        """Whether the run has finished. Raises SwarmnodeError if it failed."""

    def stop(self) -> None: ...


def simulate(scenario: Scenario, out: Path, processes: bool, jobs: int | None) -> Results:
    # Order by seed first, so that a simulation that is stopped early has every arm to compare.
    runs = [Run.within(out, arm, seed) for seed in scenario.sweep.seeds for arm in scenario.arms]
    return _play_and_report(runs, scenario, out, processes, jobs)


def resume(out: Path, jobs: int | None) -> Results:
    """Finishes the unfinished runs in `out`, with the settings that they were given."""
    plan, scenario, runs, processes = stored_simulation(out)
    with chdir(plan.directory if plan.directory and Path(plan.directory).is_dir() else Path.cwd()):
        return _play_and_report(runs, scenario, out, processes, plan.jobs if jobs is None else jobs)


def _play_and_report(
    runs: Sequence[Run], scenario: Scenario, out: Path, processes: bool, jobs: int | None
) -> Results:
    if jobs is not None and jobs < 1:
        raise SwarmnodeError("--jobs must be at least 1.")
    for run in runs:
        run.check(processes)
        if processes:
            require_real(run.arm)
    with Home(out).locked("simulation", "--out"):
        for run in runs:
            run.prepare(processes)
        compared, unfinished = with_earlier_runs(runs, scenario, out)
        plan = SweepPlan(
            **scenario.sweep.model_dump(include={"title", "baseline", "target"}),
            runs=[run.name for run in compared],
            unfinished=[run.name for run in unfinished],
            colour_order=list(dict.fromkeys([*_earlier_arms(out), *scenario.arm_names])),
            jobs=jobs,
            directory=str(Path.cwd()),
        )
        write_record(out / SWEEP_FILE, plan.as_json())
        waiting = [run for run in runs if not run.finished]
        if len(waiting) < len(runs):
            log.info("%d of %d runs in %s are finished already.", len(runs) - len(waiting), len(runs), out)
        _play(waiting, processes, jobs)
        with working("Comparing the arms and drawing the report"):
            results = Results(scenario.sweep, compared, plan.colour_order)
            write_record(out / SUMMARY_FILE, results.summary.as_json(), private=False)
            write_report(results, out, plan.unfinished or ())
    return results


def _earlier_arms(out: Path) -> list[str]:
    try:
        return read_plan(out).colour_order
    except Damaged:  # it is about to be written anew
        return []


def _play(runs: Sequence[Run], processes: bool, jobs: int | None) -> None:
    for model in sorted({str(settings.model) for run in runs for _, settings in run.arm.groups} - {SCRIPTED}):
        with working(f"Looking for {model}"):
            source = locate(model)
        source.fetch(log.info)
    with SweepProgress(runs, has_virtual_clock=not processes) as progress:
        if processes:
            _play_all(progress, RealNodes, jobs or 1)
        else:
            # The thread count affects rounding, so it must not depend on how many runs are left.
            at_once = jobs or min(2, usable_cores())
            threads = 1 if jobs else usable_cores() // at_once
            _play_all(progress, lambda run: _Worker(run, threads), at_once)


def _play_all(progress: SweepProgress, start: Callable[[Run], Job], at_once: int) -> None:
    waiting, active = deque(progress.runs), dict[RunProgress, tuple[Job, ExitStack]]()
    with ExitStack() as stack:
        while waiting or active:
            while waiting and len(active) < at_once:
                followed, until_done = waiting.popleft(), stack.enter_context(ExitStack())
                until_done.enter_context(followed.shown())
                job = start(followed.run)
                until_done.callback(job.stop)
                active[followed] = job, until_done
            time.sleep(_POLL_SECONDS)
            for followed, (job, until_done) in list(active.items()):
                is_done = job.is_done()
                followed.refresh()
                if is_done:
                    until_done.close()
                    del active[followed]
                    log.info("Finished %s, seed %d.", followed.run.arm.name, followed.run.seed)
            progress.refresh()


class _Worker:
    def __init__(self, run: Run, threads: int) -> None:
        self._run, self._log = run, run.folder / "run.log"
        with self._log.open("wb") as output:
            self._process = ChildProcess("swarmnode.sim.worker", run.folder, threads, stderr=output)

    def is_done(self) -> bool:
        if self._process.is_running():
            return False
        if not self._run.finished:
            lines = self._log.read_text(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else "It was killed, perhaps for memory: try --jobs 1."
            raise SwarmnodeError(f"Arm {self._run.arm.name}, seed {self._run.seed}, failed. {cause}")
        return True

    def stop(self) -> None:
        self._process.stop()
