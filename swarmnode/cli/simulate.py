"""`swarmnode simulate`: its flags, its progress, and its closing table and plot."""

import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from swarmnode.cli.logs import printing_logs
from swarmnode.cli.options import setting_options
from swarmnode.cli.watching import keep_serving, watched
from swarmnode.config.settings import load_settings
from swarmnode.storage.home import Home
from swarmnode.storage.records import RoundMetrics

if TYPE_CHECKING:
    from swarmnode.sim.layout import Run
    from swarmnode.sim.reports.results import Results

_REPORT_SECONDS = 10.0
_PLOT_ROWS, _PLOT_COLUMNS = 10, 60
_MARKS = "*o+x#@%&=~"


@click.command()
@click.argument("scenario", required=False)
@click.option("--nodes", metavar="N", help="Nodes in each arm.")
@click.option("--rounds", metavar="N", help="Rounds of each node. A larger number lengthens finished runs.")
@click.option("--model", metavar="MODEL", help="A hub name, a folder, or `scripted` for no model.")
@click.option("--tasks", metavar="TASKS", help="The swarm's tasks, as for `create`.")
@click.option("--local", metavar="N", help="Questions that a node samples each round.")
@click.option("--external", metavar="N", help="Peers' groups that a node trains on each round, at most.")
@setting_options("recipe", "guards")
@click.option("--seed", metavar="N[,N...]", help="Each arm runs once for each seed.")
@click.option("--arm", "arms", metavar="NAME", multiple=True, help="Play only this arm. May be repeated.")
@click.option("--out", metavar="DIR", default="simulation", help="Where results go. Default: simulation.")
@click.option("--jobs", type=int, metavar="N", help="Runs at once, a thread each. Default: two on all cores.")
@click.option("--processes", is_flag=True, help="Start real nodes on loopback.")
@setting_options("dashboard", "dashboard_port")
def simulate(scenario: str | None, out: str, jobs: int | None, processes: bool, **flags: Any) -> None:
    """Run swarms on this machine, and compare them.

    SCENARIO is a TOML file, like those in examples/. Without one, a node learns from a teacher beside
    one that trains alone; with flags for nodes, models, tasks or recipes, a small swarm of equals does.
    Flags replace the top of the file. The same command resumes.
    """
    from swarmnode.cli.reports import print_table
    from swarmnode.sim import runner
    from swarmnode.sim.reports.report import REPORT_FILE
    from swarmnode.sim.reports.tables import arms_table
    from swarmnode.sim.scenario import DEFAULT_SCENARIO, load_scenario

    watching = load_settings({key: flags.pop(key) for key in ("dashboard", "dashboard_port")})
    folder = Path(out).expanduser().absolute()
    Home(folder).check("simulation")  # before the scenario's task files are stored there
    if scenario is None and not processes and _shows_a_teacher(flags, folder):
        scenario = str(DEFAULT_SCENARIO.with_name("teacher.toml"))
    with printing_logs(click.echo):
        loaded = load_scenario(scenario, flags, Home(folder).store)
    arms, seeds = ", ".join(arm.name for arm in loaded.arms), ", ".join(map(str, loaded.sweep.seeds))
    click.echo(f"Simulating {arms}, on {'seed' if len(loaded.sweep.seeds) == 1 else 'seeds'} {seeds}.")
    with watched(watching, folder):
        with printing_logs(click.echo):
            results = runner.simulate(loaded, folder, processes, jobs, _Progress().on_round)
        print_table(*arms_table(results))
        click.echo(_plot(results))
        click.echo(f"Report: {folder / REPORT_FILE}")
        if watching.dashboard:
            keep_serving(folder)


def _shows_a_teacher(flags: dict[str, object], folder: Path) -> bool:
    """Whether to play the teacher's scenario: no flag describes a swarm, and `folder` holds no other."""
    from swarmnode.sim.layout import read_spec, run_names

    begun = [read_spec(folder / "runs" / name) for name in run_names(folder)[:1]]
    has_flags = any(value for name, value in flags.items() if name not in ("rounds", "seed", "arms"))
    return not has_flags and all(run.arm.groups[0][0].name == "student" for run in begun if run)


class _Progress:
    def __init__(self) -> None:
        self._rewards: dict[Path, deque[float]] = {}
        self._next_report: dict[Path, float] = {}

    def on_round(self, run: "Run", line: RoundMetrics) -> None:
        if line.reward_local is None or line.node not in run.arm.measured:
            return
        if run.folder not in self._rewards:
            self._rewards[run.folder] = deque(maxlen=2 * len(run.arm.nodes()))
        recent, now = self._rewards[run.folder], time.monotonic()
        recent.append(line.reward_local)
        if now >= self._next_report.get(run.folder, 0.0):
            self._next_report[run.folder] = now + _REPORT_SECONDS
            place = f"round {line.round} of {run.arm.world.rounds}"
            click.echo(f"{run.arm.name}, seed {run.seed}: {place}, reward {fmean(recent):.3f}")


def _plot(results: "Results") -> str:
    """Each arm's local reward by round, drawn with characters, since rich has no plots."""
    marks = dict(zip(results.by_arm, _MARKS, strict=False))
    points = [
        (mark, point) for arm, mark in marks.items() for point in results.curve(arm, "local", max_points=20)
    ]
    top = max((point.reward.mean for _, point in points), default=0) or 1
    low = min([0, *(point.reward.mean for _, point in points)])
    span = max(top, 0) - low
    style = "6.1%" if low == 0 and top <= 1 else "6.3g"
    end = max((point.round for _, point in points), default=1)
    grid = [[" "] * (_PLOT_COLUMNS + 1) for _ in range(_PLOT_ROWS + 1)]
    for mark, point in reversed(points):
        row = round((point.reward.mean - low) / span * _PLOT_ROWS)
        grid[row][round(point.round / end * _PLOT_COLUMNS)] = mark
    lines = [
        f"{low + span * row / _PLOT_ROWS:{style}} |{''.join(cells).rstrip()}"
        for row, cells in enumerate(grid)
    ]
    legend = "   ".join(f"{mark} {arm}" for arm, mark in marks.items())
    axis = f"{'':7}+{'-' * _PLOT_COLUMNS} round {end}"
    return "\n".join([f"Local reward:   {legend}", *reversed(lines), axis, ""])
