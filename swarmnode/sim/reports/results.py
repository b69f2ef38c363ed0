"""Combines a simulation's runs into figures and curves for each arm, averaged over its seeds."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from swarmnode.sim.layout import Run
from swarmnode.sim.reports.colours import colours_of
from swarmnode.sim.reports.comparison import Standing, compare
from swarmnode.sim.reports.curves import Point, mean_curve
from swarmnode.sim.reports.estimates import estimate
from swarmnode.sim.reports.gain import Rewards, gain
from swarmnode.sim.reports.run_summary import ALL_TASKS, RunSummary
from swarmnode.sim.reports.scaling import fit_ceiling
from swarmnode.sim.reports.solutions import Solution, first_solutions
from swarmnode.sim.reports.summary_file import ArmSummary, Figures, MeanFigures, Summary
from swarmnode.sim.scenario import Sweep
from swarmnode.storage.files import FORMAT


class FinishedRun(NamedTuple):
    run: Run
    summary: RunSummary
    solutions: list[Solution]


class Results:
    def __init__(self, sweep: Sweep, runs: Sequence[Run], colour_order: Sequence[str] = ()) -> None:
        seeds = tuple(dict.fromkeys([*sweep.seeds, *(run.seed for run in runs)]))
        self.sweep = sweep = sweep.model_copy(update={"seeds": seeds})
        self.by_arm: dict[str, list[FinishedRun]] = {}
        for run in runs:
            finished = FinishedRun(run, RunSummary.of(run), first_solutions(run))
            self.by_arm.setdefault(run.arm.name, []).append(finished)
        self.tasks = list(dict.fromkeys(entry.id for run in runs for entry in run.arm.manifest.tasks))
        self.colours = colours_of([*colour_order, *self.by_arm])
        by_seed = {name: {one.run.seed: one.summary for one in each} for name, each in self.by_arm.items()}
        self.comparison = compare(by_seed, sweep.baseline)
        arms = {name: self._arm(each, self.comparison.standings[name]) for name, each in self.by_arm.items()}
        baseline = self._rewards(sweep.baseline or "")
        for name, arm in arms.items():
            arm.gain, arm.gain_rounds = gain(self._rewards(name), baseline)
            checks = self.curve(name, "heldout", max_points=None)
            fit = fit_ceiling([one.cpu_seconds for one in checks], [one.reward.mean for one in checks])
            arm.ceiling = fit.mean if fit else None
            if fit:
                arm.intervals["ceiling"] = fit.low or 0, fit.high or 0
            if sweep.target is not None and (reached := _first_reaching(checks, sweep.target)):
                arm.rounds_to_target, arm.cpu_seconds_to_target = reached
        baselines = arms[sweep.baseline].cpu_seconds_to_target if sweep.baseline in arms else None
        for arm in arms.values():
            if baselines and arm.cpu_seconds_to_target:
                arm.times_sooner = baselines / arm.cpu_seconds_to_target
        self.summary = Summary.model_validate(
            {**sweep.model_dump(), **self.comparison.as_json(), "format": FORMAT, "arms": arms}
        )

    def curve(
        self, arm: str, measure: str, task: str = ALL_TASKS, max_points: int | None = 40
    ) -> list[Point]:
        return mean_curve([one.summary for one in self.by_arm[arm]], measure, task, max_points)

    def _rewards(self, arm: str) -> Rewards:
        return {one.run.seed: one.summary.curve("local") for one in self.by_arm.get(arm, ())}

    @staticmethod
    def _arm(runs: Sequence[FinishedRun], standing: Standing) -> ArmSummary:
        arm, results = runs[0].run.arm, [one.summary.result for one in runs]
        by_seed = {str(one.run.seed): one.summary.all_figures(one.run.arm) for one in runs}
        groups = [spec.name for spec, _ in arm.groups if spec.counts]
        return ArmSummary(
            **_over_seeds(list(by_seed.values())).as_json(),
            **standing.as_json(),
            rounds=arm.world.rounds,
            rejected=sum((Counter(result.rejected) for result in results), Counter[str]()),
            distrusted=sorted({name for result in results for name in result.distrusted}),
            groups={name: _over_seeds([one.summary.main_figures(name) for one in runs]) for name in groups},
            by_seed=by_seed,
        )


def _first_reaching(curve: Sequence[Point], target: float) -> tuple[float, float] | None:
    """The round and the CPU seconds at which the line through the checks first reaches the target."""
    for before, after in pairwise([*curve[:1], *curve]):
        if after.reward.mean >= target:
            share = (after.reward.mean - target) / (after.reward.mean - before.reward.mean or 1)
            return (
                after.round - share * (after.round - before.round),
                after.cpu_seconds - share * (after.cpu_seconds - before.cpu_seconds),
            )
    return None


def _over_seeds(figures: Sequence[Figures]) -> MeanFigures:
    rows = [one.as_json() for one in figures]
    known = {key: [row[key] for row in rows if row[key] is not None] for key in rows[0]}
    found = {key: estimate(values) for key, values in known.items() if values}
    intervals = {key: [one.low, one.high] for key, one in found.items() if one.low is not None}
    means = {key: found[key].mean if key in found else None for key in known}
    return MeanFigures.model_validate({**means, "intervals": intervals})
