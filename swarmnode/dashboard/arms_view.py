"""The answer of /api/arms: a simulation's arms side by side, while it runs and afterwards."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from swarmnode.dashboard.health import diagnose_sweep
from swarmnode.dashboard.sources.folder import Json, Reading
from swarmnode.dashboard.sources.sweep_source import FollowedRun
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.sim.reports.gain import gain
from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.summary import RECENT

_FIGURES = ("cumulative_reward", "heldout", "cpu_seconds")


def arms(reading: Reading, _node: str | None) -> Json:
    sweep = reading.sweep
    progress, plan = sweep.refresh(reading.runs, reading.deadline()), sweep.plan()
    # As in the report, only finished runs count. An arm that has none yet uses its runs in progress.
    counted = {
        name: [run for run in runs if run.finished] or [run for run in runs if run.summary.round]
        for name, runs in sweep.by_arm().items()
    }
    reached = {name: max((run.summary.round for run in runs), default=0) for name, runs in counted.items()}
    shared = min(filter(None, reached.values()), default=0)
    rewards = {
        name: {run.spec.seed: run.summary.curve("local") for run in runs if run.finished}
        for name, runs in counted.items()
    }

    def row(name: str, runs: Sequence[FollowedRun]) -> Json:
        figures = [run.summary.main_figures() for run in counted[name]]
        local, heldout = (_over_seeds(counted[name], measure) for measure in ("local", "heldout"))
        share, rounds = gain(rewards[name], rewards.get(plan.baseline or "", {}))
        return {
            "arm": name,
            "runs": [run.name for run in runs],
            "finished": sum(run.finished for run in runs),
            "round": reached[name],
            "reward": mean_of(local.get(round) for round in range(shared, shared - RECENT, -1)),
            **{key: mean_of(getattr(one, key) for one in figures) for key in _FIGURES},
            "curves": {"local": _points(local), "heldout": _points(heldout)},
            "gain": share,
            "gain_rounds": rounds,
        }

    every_run = [run for runs in sweep.by_arm().values() for run in runs]
    running = sweep.is_running()
    health = diagnose_sweep(sum(run.finished for run in every_run), len(every_run), running, progress == 1)
    return {
        "progress": progress,
        "running": running,
        "health": health,
        "title": plan.title,
        "baseline": plan.baseline,
        "shared_round": shared,
        "arms": [row(name, runs) for name, runs in sweep.by_arm().items()],
    }


def _over_seeds(runs: Sequence[FollowedRun], measure: str) -> dict[int, float]:
    values = defaultdict(list)
    for run in runs:
        for round, value in run.summary.curve(measure).items():
            values[round].append(value)
    return {round: fmean(values[round]) for round in sorted(values)}


def _points(values: dict[int, float]) -> list[tuple[float, float]]:
    curve = Curve()
    for round, value in values.items():
        curve.add(round, value)
    return curve.points()
