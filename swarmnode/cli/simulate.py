"""`swarmnode simulate`: plays a scenario, or resumes one, and ends with the ranking of its arms."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from swarmnode.cli.help import command
from swarmnode.cli.logs import printing_logs
from swarmnode.cli.options import setting_options
from swarmnode.cli.watching import keep_serving, watched
from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.progress import working
from swarmnode.storage.home import Home

if TYPE_CHECKING:
    from swarmnode.sim.reports.results import Results


@command(
    example="swarmnode simulate --model scripted --nodes 4 --rounds 40",
    first=("nodes", "rounds", "model", "tasks", "seed", "arms", "out", "resume", "dashboard"),
)
@click.argument("scenario", required=False, metavar="[FILE]")
@click.option("--nodes", metavar="N", help="How many nodes each arm has.")
@click.option(
    "--rounds", metavar="N", help="How many rounds each node plays. A larger number lengthens finished runs."
)
@click.option(
    "--model", metavar="MODEL", help="A hub name, a folder, or `scripted` for quick nodes that have no model."
)
@click.option("--tasks", metavar="TASKS", help="The swarm's tasks: built-in names or files, as for `create`.")
@click.option("--local", metavar="N", help="How many questions a node samples each round.")
@click.option("--external", metavar="N", help="The most groups from peers that a node trains on each round.")
@setting_options("recipe", "guards")
@click.option("--seed", metavar="N[,N...]", help="Each arm runs once for each seed. Several give intervals.")
@click.option("--arm", "arms", metavar="NAME", multiple=True, help="Play only this arm. May be repeated.")
@click.option(
    "--out", metavar="DIR", default="simulation", help="The folder for runs and results. Default: simulation."
)
@click.option(
    "--resume", is_flag=True, help="Finish the unfinished runs in --out, with their stored settings."
)
@click.option(
    "--jobs",
    type=int,
    metavar="N",
    help="How many runs to play at once, on one thread each. Default: two, on half of the cores each.",
)
@click.option(
    "--processes", is_flag=True, help="Start real `join` nodes on this machine, not simulated ones."
)
@setting_options("dashboard", "dashboard_port")
def simulate(
    scenario: str | None, out: str, resume: bool, jobs: int | None, processes: bool, **flags: Any
) -> None:
    """Run swarms on this machine, and compare them.

    FILE is a scenario in TOML, like those in examples/. It names the arms, which are the set-ups to compare.
    Flags replace the keys at its top. With no file, a node that has a teacher is compared with one that
    trains alone. With no file, but flags for nodes, models, tasks or recipes, a small swarm of equal nodes
    is compared with the same nodes training alone.
    """
    with working("Starting the simulator"):
        from swarmnode.cli.simulation_results import print_results
        from swarmnode.sim import runner
        from swarmnode.sim.layout import resume_advice
        from swarmnode.sim.reports.report import REPORT_FILE

    watching = load_settings({key: flags.pop(key) for key in ("dashboard", "dashboard_port")})
    folder = Path(out).expanduser().absolute()
    Home(folder).check("simulation")  # before the scenario's task files are stored there
    if not resume:
        play = _planned(scenario, flags, folder, processes, jobs)
    elif scenario or processes or any(flags.values()):
        raise SwarmnodeError(
            "--resume uses the settings that are stored in --out, so it takes no scenario and no such flags.",
            "Leave those out, or leave --resume out to change the simulation.",
        )
    else:
        play = partial(runner.resume, folder, jobs)
    with watched(watching, folder):
        try:
            with printing_logs(click.echo):
                results = play()
        except KeyboardInterrupt:
            click.echo(f"\nThe simulation is not finished. {resume_advice(folder)}")
            raise
        print_results(results)
        click.echo(f"\nReport: {folder / REPORT_FILE}")
        if watching.dashboard:
            keep_serving(folder)
        else:
            click.echo(f"Next: {Home(folder).command('dashboard')} shows each run and each node.")


def _planned(
    scenario: str | None, flags: dict[str, Any], folder: Path, processes: bool, jobs: int | None
) -> "Callable[[], Results]":
    """Reads the scenario, says what it holds, and returns the function that plays it."""
    from swarmnode.sim import runner
    from swarmnode.sim.scenario import DEFAULT_SCENARIO, load_scenario

    if scenario is None and not processes and _shows_a_teacher(flags, folder):
        scenario = str(DEFAULT_SCENARIO.with_name("teacher.toml"))
    with printing_logs(click.echo), working("Reading the scenario and its tasks"):
        loaded = load_scenario(scenario, flags, Home(folder).store)
    arms, seeds = ", ".join(arm.name for arm in loaded.arms), ", ".join(map(str, loaded.sweep.seeds))
    click.echo(f"Simulating {arms}, on {'seed' if len(loaded.sweep.seeds) == 1 else 'seeds'} {seeds}.")
    return partial(runner.simulate, loaded, folder, processes, jobs)


def _shows_a_teacher(flags: dict[str, object], folder: Path) -> bool:
    """Whether to play the teacher's scenario: no flag describes a swarm, and `folder` holds no other."""
    from swarmnode.sim.layout import read_spec, run_names

    begun = [read_spec(folder / "runs" / name) for name in run_names(folder)[:1]]
    has_flags = any(value for name, value in flags.items() if name not in ("rounds", "seed", "arms"))
    return not has_flags and all(run.arm.groups[0][0].name == "student" for run in begun if run)
