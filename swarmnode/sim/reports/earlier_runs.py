"""Adds the runs that earlier commands left in a simulation's folder to its results, if they compare."""

import logging
from collections.abc import Sequence
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Rejected
from swarmnode.sim.layout import RUN_FILE, Run, RunSpec, read_spec, run_names
from swarmnode.sim.scenario import Arm, Scenario

log = logging.getLogger(__name__)


def with_earlier_runs(asked: Sequence[Run], scenario: Scenario, out: Path) -> list[Run]:
    """The comparable runs, in the order of the scenario's arms. Any other run gets a warning, and is kept."""
    specs = {run.folder: _spec_in(run.folder) for run in asked}
    newest = max(specs.values(), key=lambda spec: spec.default_recipe == "default")
    others = [out / "runs" / name for name in run_names(out) if out / "runs" / name not in specs]
    # If an arm's seeds ran for different numbers of rounds, the newest run decides which are used.
    others.sort(key=lambda folder: (folder / RUN_FILE).stat().st_mtime, reverse=True)
    runs: list[Run] = []
    for folder in [*specs, *others]:
        try:
            run = _load_if_same_settings(folder, scenario, newest)
            if folder not in specs:
                _require_complete(run, runs)
            runs.append(run)
        except SwarmnodeError as error:
            log.warning("%s is left out of the results. %s", folder, error)
    earlier = sorted((run for run in runs if run.folder not in specs), key=lambda run: run.seed)
    if earlier:
        log.info("The results also hold %d earlier %s.", len(earlier), "run" if len(earlier) == 1 else "runs")
    runs = [run for run in runs if run.folder in specs] + earlier
    return sorted(runs, key=lambda run: scenario.arm_names.index(run.arm.name))


def _spec_in(folder: Path) -> RunSpec:
    spec = read_spec(folder)
    assert spec
    return spec


def _load_if_same_settings(folder: Path, scenario: Scenario, newest: RunSpec) -> Run:
    """Loads a stored run. Raises SwarmnodeError if the scenario would now give it other settings."""
    spec = _spec_in(folder)
    if spec.arm.name not in scenario.arm_names:
        raise SwarmnodeError("The scenario has no such arm.")
    try:
        run = Run(Arm.restored(spec.arm), spec.seed, folder)
    except (ValueError, Rejected):
        raise SwarmnodeError("This release cannot read its settings.") from None
    today = Run(scenario.arm_named(spec.arm.name), spec.seed, folder).spec(
        newest.processes, newest.default_recipe
    )
    if changed := spec.differences(today):
        raise SwarmnodeError(
            f"It differs from today's scenario and flags in: {', '.join(changed)}.",
            "To compare the arms, undo that change, or play them all with another --out.",
        )
    return run


def _require_complete(run: Run, kept: Sequence[Run]) -> None:
    if not run.finished:
        raise SwarmnodeError("It is not finished.", f"--arm {run.arm.name} --seed {run.seed} resumes it.")
    run.result()  # raises if the result file is damaged
    for other in kept:
        if other.arm.name == run.arm.name and other.arm.world.rounds != run.arm.world.rounds:
            raise SwarmnodeError(f"Its rounds are not those of seed {other.seed}.")
