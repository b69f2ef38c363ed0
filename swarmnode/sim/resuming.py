"""Rebuilds an interrupted simulation from its folder, so that it resumes without its scenario or flags."""

from pathlib import Path
from typing import NamedTuple

from swarmnode.errors import SwarmnodeError
from swarmnode.sim.layout import Run, SweepPlan, newest_first, read_plan, read_spec, run_names
from swarmnode.sim.scenario import Arm, Scenario, Sweep


class StoredSimulation(NamedTuple):
    plan: SweepPlan
    scenario: Scenario  # with each arm's stored settings
    runs: list[Run]  # the unfinished runs, or all runs if only the report is missing
    processes: bool


def stored_simulation(out: Path) -> StoredSimulation:
    plan = read_plan(out)
    compared, left_out = plan.select(run_names(out), out)
    specs = {
        folder: spec
        for folder in (out / "runs" / name for name in (*compared, *left_out))
        if (spec := read_spec(folder))
    }
    if not specs:
        raise SwarmnodeError(f"{out} holds no simulation to resume.", "Check --out.")
    runs = {folder: Run.stored(folder, spec) for folder, spec in specs.items()}
    arms: dict[str, Arm] = {}
    for run in runs.values():
        arms.setdefault(run.arm.name, run.arm)
    seeds = tuple(dict.fromkeys(run.seed for run in runs.values()))
    sweep = Sweep(title=plan.title, seeds=seeds, baseline=plan.baseline, target=plan.target)
    scenario = Scenario(sweep, tuple(arms.values()), tuple(arms), arms.__getitem__)
    unfinished = [runs[folder] for folder in newest_first(runs) if not runs[folder].finished]
    wanted = unfinished or list(runs.values())
    return StoredSimulation(plan, scenario, wanted, specs[wanted[0].folder].processes)
