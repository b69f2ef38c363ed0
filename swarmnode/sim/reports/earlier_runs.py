"""Adds the runs that earlier commands left in a simulation's folder to its results, if they compare."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from swarmnode.errors import SwarmnodeError
from swarmnode.sim.layout import Run, RunSpec, newest_first, read_spec, resume_advice, run_names
from swarmnode.sim.scenario import Scenario

log = logging.getLogger(__name__)


class Selection(NamedTuple):
    compared: list[Run]  # in the order of the scenario's arms
    unfinished: list[Run]  # earlier runs that can be compared once they are resumed


def with_earlier_runs(asked: Sequence[Run], scenario: Scenario, out: Path) -> Selection:
    """The runs that the results are made of. Any other run gets a warning, and is kept."""
    specs = {run.folder: _spec_in(run.folder) for run in asked}
    newest = max(specs.values(), key=lambda spec: spec.default_recipe == "default")
    others = [out / "runs" / name for name in run_names(out) if out / "runs" / name not in specs]
    runs: list[Run] = []
    unfinished: list[Run] = []
    # If an arm's seeds ran for different numbers of rounds, the newest run decides which are used.
    for folder in [*specs, *newest_first(others)]:
        try:
            run = _load_if_same_settings(folder, scenario, newest)
            if folder not in specs and not run.finished:
                unfinished.append(run)
                raise SwarmnodeError("It is not finished.", resume_advice(out))
            _require_comparable(run, runs)
            runs.append(run)
        except SwarmnodeError as error:
            log.warning("%s is left out of the results. %s", folder, error)
    earlier = sorted((run for run in runs if run.folder not in specs), key=lambda run: run.seed)
    if earlier:
        log.info("The results also hold %d earlier %s.", len(earlier), "run" if len(earlier) == 1 else "runs")
    runs = [run for run in runs if run.folder in specs] + earlier
    return Selection(sorted(runs, key=lambda run: scenario.arm_names.index(run.arm.name)), unfinished)


def _spec_in(folder: Path) -> RunSpec:
    spec = read_spec(folder)
    assert spec
    return spec


def _load_if_same_settings(folder: Path, scenario: Scenario, newest: RunSpec) -> Run:
    """Loads a stored run. Raises SwarmnodeError if the scenario would now give it other settings."""
    spec = _spec_in(folder)
    if spec.arm.name not in scenario.arm_names:
        raise SwarmnodeError("The scenario has no such arm.")
    run = Run.stored(folder, spec)
    today = Run(scenario.arm_named(spec.arm.name), spec.seed, folder).spec(
        newest.processes, newest.default_recipe
    )
    if changed := spec.differences(today):
        raise SwarmnodeError(
            f"It differs from today's scenario and flags in: {', '.join(changed)}.",
            "To compare the arms, undo that change, or play them all with another --out.",
        )
    return run


def _require_comparable(run: Run, kept: Sequence[Run]) -> None:
    run.result()  # raises if the result file is damaged
    for other in kept:
        if other.arm.name == run.arm.name and other.arm.world.rounds != run.arm.world.rounds:
            raise SwarmnodeError(
                f"It has {run.arm.world.rounds} rounds, and seed {other.seed} has {other.arm.world.rounds}."
            )
