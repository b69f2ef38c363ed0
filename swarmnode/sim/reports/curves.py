"""An arm's curves: the mean of its runs' curves, against both rounds and CPU time."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from swarmnode.sim.reports.estimates import Estimate, estimate, mean_of
from swarmnode.sim.reports.run_summary import ALL_TASKS, RunSummary


class Point(NamedTuple):
    round: int
    cpu_seconds: float
    reward: Estimate


def last_shared_round(runs: Sequence[RunSummary]) -> int:
    """The round at which a mean over `runs` ends. Beyond it, the mean would lack a run that is under way."""
    return min((run.round for run in runs if not run.finished), default=max(run.round for run in runs))


def mean_curve(
    runs: Sequence[RunSummary], measure: str, task: str = ALL_TASKS, max_points: int | None = None
) -> list[Point]:
    """The "local" or "heldout" reward over `runs`. Neighbouring rounds are averaged to fit `max_points`."""
    series = [run.curve(measure, task) for run in runs]
    clocks = [run.cpu_by_round() for run in runs]
    end = last_shared_round(runs)
    rounds = sorted({round for values in series for round in values if round <= end})
    width = max(1, math.ceil(len(rounds) / max_points)) if max_points else 1
    curve = []
    for start in range(0, len(rounds), width):
        span = rounds[start : start + width]
        means = [mean_of(values.get(round) for round in span) for values in series]
        cpu = fmean(clock[span[-1]] for clock in clocks if span[-1] in clock)
        curve.append(Point(span[-1], cpu, estimate([mean for mean in means if mean is not None])))
    return curve
