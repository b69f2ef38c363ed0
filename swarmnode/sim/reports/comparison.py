"""Ranks a simulation's arms at equal rounds and at equal CPU time.

The terminal, report.html, summary.json and the dashboard all show this one comparison. The dashboard also
gives it runs that are still under way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np

from swarmnode.sim.reports.curves import last_shared_round, mean_curve
from swarmnode.sim.reports.estimates import Estimate, estimate, mean_of
from swarmnode.sim.reports.run_summary import RunSummary
from swarmnode.storage.metrics.summary import RECENT

Measure = Literal["heldout", "local"]
RunsBySeed = Mapping[int, RunSummary]
_CURVE_POINTS = 40
_TIE_DIGITS = 9  # scores that differ only by rounding error share a rank


@dataclass
class Scores:
    """An arm's rewards at one number of rounds or of CPU seconds, and its rank there. The best is 1."""

    local: Estimate | None = None
    heldout: Estimate | None = None
    rank: int | None = None

    def of(self, measure: Measure) -> Estimate | None:
        return self.heldout if measure == "heldout" else self.local


@dataclass(frozen=True)
class Standing:
    arm: str
    nodes: int
    measured_nodes: int
    seeds: list[int]  # those that have reached the shared round. With none, the arm has no scores.
    at_equal_rounds: Scores
    at_equal_cpu: Scores

    @classmethod
    def unranked(cls, arm: str, run: RunSummary) -> Self:
        return cls(arm, run.node_count, len(run.nodes), [], Scores(), Scores())

    def as_json(self) -> dict[str, Any]:
        """The keys that an arm has in both summary.json and /api/arms."""
        estimates = {
            "reward": self.at_equal_rounds.local,
            "heldout_at_shared_round": self.at_equal_rounds.heldout,
            "reward_at_equal_cpu": self.at_equal_cpu.local,
            "heldout_at_equal_cpu": self.at_equal_cpu.heldout,
        }
        return {
            "nodes": self.nodes,
            "rank": self.at_equal_rounds.rank,
            "rank_at_equal_cpu": self.at_equal_cpu.rank,
            **{key: one.mean if one else None for key, one in estimates.items()},
        }


@dataclass(frozen=True)
class Comparison:
    baseline: str | None
    shared_round: int  # local reward is the mean of the RECENT rounds that end here
    heldout_round: int | None  # of the last held-out check that the arms share
    equal_cpu_seconds: float  # of one node
    ranked_by: Measure
    ranked_by_at_equal_cpu: Measure
    standings: dict[str, Standing]  # by arm, the best at equal rounds first

    def as_json(self) -> dict[str, object]:
        """The keys at the top of both summary.json and /api/arms."""
        return {key: value for key, value in vars(self).items() if key != "standings"}


def compare(arms: Mapping[str, RunsBySeed], baseline: str | None) -> Comparison:
    shared_round = _shared_round(arms.values())
    reached = {
        arm: {seed: run for seed, run in runs.items() if run.round >= shared_round > 0}
        for arm, runs in arms.items()
    }
    compared = {arm: list(runs.values()) for arm, runs in reached.items() if runs}
    # A check in the first half of the rounds says too little about where the arms stand.
    every_run = [run for runs in compared.values() for run in runs]
    heldout_round = shared_check(every_run, shared_round, earliest=max(1, (shared_round + 1) // 2))
    cpu_seconds = min(map(_cpu_seconds_measured, compared.values()), default=0.0)
    by_rounds = {arm: _scores_at_round(runs, shared_round, heldout_round) for arm, runs in compared.items()}
    by_cpu = {arm: _scores_at_cpu(runs, cpu_seconds) for arm, runs in compared.items()}
    ranked_by, ranked_by_at_equal_cpu = _rank(list(by_rounds.values())), _rank(list(by_cpu.values()))

    def standing(arm: str) -> Standing:
        unranked = Standing.unranked(arm, next(iter(arms[arm].values())))
        if arm not in compared:
            return unranked
        seeds = sorted(reached[arm])
        return replace(unranked, seeds=seeds, at_equal_rounds=by_rounds[arm], at_equal_cpu=by_cpu[arm])

    standings = sorted(map(standing, arms), key=lambda one: one.at_equal_rounds.rank or len(arms) + 1)
    return Comparison(
        baseline,
        shared_round,
        heldout_round,
        cpu_seconds,
        ranked_by,
        ranked_by_at_equal_cpu,
        {one.arm: one for one in standings},
    )


def without_latecomers(runs: Iterable[RunSummary], round: int) -> list[RunSummary]:
    """The runs that are at least halfway to `round`, so that one that has just begun holds no others back."""
    return [run for run in runs if 2 * run.round >= round > 0]


def shared_check(runs: Sequence[RunSummary], latest: int, earliest: int) -> int | None:
    """The last round from `earliest` to `latest` in which every run had a held-out check."""
    checked = [run.heldout_by_round() for run in runs]
    rounds = range(latest, earliest - 1, -1)
    return next((round for round in rounds if all(round in checks for checks in checked)), None)


def _shared_round(arms: Iterable[RunsBySeed]) -> int:
    """A round that at least two arms have reached, and that is not after the end of any finished run."""
    arms = list(arms)
    runs = [run for by_seed in arms for run in by_seed.values()]
    furthest = sorted(filter(None, (max(run.round for run in by_seed.values()) for by_seed in arms)))
    ends = [run.round for run in runs if run.finished and run.round]
    latest = min([*furthest[-2:], *ends], default=0)
    return latest if ends else min((run.round for run in without_latecomers(runs, latest)), default=0)


def _scores_at_round(runs: Sequence[RunSummary], round: int, heldout_round: int | None) -> Scores:
    heldout = estimate([run.heldout_by_round()[heldout_round] for run in runs]) if heldout_round else None
    return Scores(_recent_reward(runs, round), heldout)


def _cpu_seconds_measured(runs: Sequence[RunSummary]) -> float:
    """The CPU time up to which an arm's rewards are known: while it runs, that of its last check."""
    if all(run.finished for run in runs):
        return fmean(run.main_figures().cpu_seconds for run in runs)
    checks = mean_curve(runs, "heldout")
    round = checks[-1].round if len(checks) > 1 else last_shared_round(runs)
    return fmean(run.cpu_by_round()[min(round, run.round)] for run in runs)


def _scores_at_cpu(runs: Sequence[RunSummary], cpu_seconds: float) -> Scores:
    rounds = mean_curve(runs, "local")
    affordable = [point.round for point in rounds if round(point.cpu_seconds - cpu_seconds, _TIE_DIGITS) <= 0]
    scores = Scores(local=_recent_reward(runs, affordable[-1]) if affordable else None)
    checks = mean_curve(runs, "heldout", max_points=_CURVE_POINTS)
    if len(checks) > 1 and checks[0].cpu_seconds <= cpu_seconds:
        times, rewards = [one.cpu_seconds for one in checks], [one.reward.mean for one in checks]
        scores.heldout = estimate([float(np.interp(cpu_seconds, times, rewards))])
    return scores


def _recent_reward(runs: Sequence[RunSummary], last_round: int) -> Estimate | None:
    curves = (run.curve("local") for run in runs)
    means = [mean_of(map(curve.get, range(last_round, last_round - RECENT, -1))) for curve in curves]
    known = [mean for mean in means if mean is not None]
    return estimate(known) if known else None


def _rank(arms: Sequence[Scores]) -> Measure:
    """Sets the ranks, by held-out reward if every arm has one, and otherwise by local reward."""
    measure: Measure = "heldout" if arms and all(one.heldout for one in arms) else "local"
    scored = [(one, round(found.mean, _TIE_DIGITS)) for one in arms if (found := one.of(measure))]
    for one, score in scored:
        one.rank = 1 + sum(other > score for _, other in scored)
    return measure
