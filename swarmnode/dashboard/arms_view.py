"""The answer of /api/arms: a simulation's arms side by side, while it runs and afterwards."""

from collections.abc import Sequence
from statistics import fmean

from swarmnode.dashboard.sources.folder import Json, Reading
from swarmnode.dashboard.sources.sweep_source import FollowedRun, SweepSource
from swarmnode.node.health import Health
from swarmnode.node.lifecycle.restarting import Step
from swarmnode.sim.layout import resume_command
from swarmnode.sim.reports.colours import colours_of
from swarmnode.sim.reports.comparison import Standing, compare, shared_check, without_latecomers
from swarmnode.sim.reports.curves import last_shared_round, mean_curve
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.sim.reports.gain import gain
from swarmnode.sim.reports.ranking_text import ranking_table, verdict
from swarmnode.sim.reports.run_summary import RunSummary
from swarmnode.storage.metrics.curve import Curve

_FIGURES = ("cumulative_reward", "heldout", "cpu_seconds")
_RUNS_NAMED = 3


def arms(reading: Reading, _node: str | None) -> Json:
    sweep = reading.sweep
    progress, plan = sweep.refresh(reading.runs, reading.deadline()), sweep.plan()
    compared = {
        name: by_seed
        for name, runs in sweep.by_arm().items()
        if (by_seed := {run.spec.seed: run.summary for run in runs if run.is_compared})
    }
    comparison = compare(compared, plan.baseline)
    colours = colours_of([*plan.colour_order, *sweep.by_arm()])
    rewards = {
        name: {seed: run.curve("local") for seed, run in runs.items() if run.finished}
        for name, runs in compared.items()
    }

    def row(name: str, runs: Sequence[FollowedRun]) -> Json:
        share, rounds = gain(rewards.get(name, {}), rewards.get(plan.baseline or "", {}))
        standing = comparison.standings.get(name)
        return {
            "arm": name,
            "colour": colours[name].variable,
            "dashed": colours[name].dashed,
            "runs": [run.name for run in runs],
            "finished": sum(run.summary.finished for run in runs),
            "rounds": max(run.spec.arm.world.rounds for run in runs),
            **(standing or Standing.unranked(name, runs[0].summary)).as_json(),
            **_latest_figures(runs),
            "gain": share,
            "gain_rounds": rounds,
        }

    table, running = ranking_table(comparison), sweep.is_running()
    return {
        "progress": progress,
        "running": running,
        "health": _health(sweep, running, progress == 1),
        "title": plan.title,
        **comparison.as_json(),
        "verdict": verdict(comparison),
        "table": {
            "columns": [column._asdict() for column in table.columns],
            "rows": [one._asdict() for one in table.rows],
        },
        "arms": [row(name, runs) for name, runs in sweep.by_arm().items()],
    }


def _latest_figures(runs: Sequence[FollowedRun]) -> Json:
    """An arm's own figures and curves, all at one round.

    As in the report, they are of its finished runs. With none, they are of its runs under way.
    """
    summaries = [run.summary for run in runs]
    counted = [one for one in summaries if one.finished]
    counted = counted or without_latecomers(summaries, max(one.round for one in summaries))
    if not counted:
        nothing = dict.fromkeys((*_FIGURES, "heldout_round"))
        return {"round": 0, "seeds": [], **nothing, "curves": {"local": [], "heldout": []}}
    round = last_shared_round(counted)
    heldout_round = round if counted[0].finished else shared_check(counted, round, earliest=1)
    if counted[0].finished:
        finals = [one.main_figures() for one in counted]
        figures = {key: mean_of(getattr(one, key) for one in finals) for key in _FIGURES}
    else:
        checks = [one.heldout_by_round()[heldout_round] for one in counted] if heldout_round else []
        figures = {
            "cumulative_reward": sum(point.reward.mean for point in mean_curve(counted, "local")),
            "heldout": mean_of(checks),
            "cpu_seconds": fmean(one.cpu_by_round()[round] for one in counted),
        }
    return {
        "round": round,
        "seeds": sorted(run.spec.seed for run in runs if run.summary in counted),
        **figures,
        "heldout_round": None if figures["heldout"] is None else heldout_round,
        "curves": {measure: _points(counted, measure) for measure in ("local", "heldout")},
    }


def _points(runs: Sequence[RunSummary], measure: str) -> list[tuple[float, float]]:
    curve = Curve()
    for point in mean_curve(runs, measure):
        curve.add(point.round, point.reward.mean)
    return curve.points()


def _health(sweep: SweepSource, running: bool, history_is_read: bool) -> Health:
    runs = [run for runs in sweep.by_arm().values() for run in runs]
    if not runs:
        return Health("idle", "This folder holds no simulation.")
    if not history_is_read:
        return Health("idle", "The runs are being read.")
    unfinished = [run for run in runs if not run.summary.finished]
    if not unfinished:
        return Health("idle", "Every run is finished.", "`report.html` in its folder has more figures.")
    count = f"{len(runs) - len(unfinished):,} of {len(runs):,} runs finished"
    if running:
        return Health("good", f"This simulation is under way, with {count}.")
    places = [
        f"{run.spec.arm.name}, seed {run.spec.seed}, at round {run.summary.round:,} "
        f"of {run.spec.arm.world.rounds:,}"
        for run in unfinished[:_RUNS_NAMED]
    ]
    if len(unfinished) > _RUNS_NAMED:
        places.append(f"and {len(unfinished) - _RUNS_NAMED:,} more")
    sentence, steps = (
        f"This simulation was interrupted, with {count}.",
        [Step("Resume it", resume_command(sweep.out))],
    )
    return Health("warning", sentence, f"Unfinished: {'; '.join(places)}.", steps)
