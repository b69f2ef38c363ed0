"""Which runs a folder's results are made of: those asked for now, and those that earlier commands left."""

import logging
from collections.abc import Sequence
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Rejected
from swarmnode.sim.layout import RUN_FILE, Run, RunSpec, run_names
from swarmnode.sim.scenario import Arm, Scenario
from swarmnode.storage.files import read_as

log = logging.getLogger(__name__)


def with_earlier_runs(asked: Sequence[Run], scenario: Scenario, out: Path) -> list[Run]:
    """The runs that can be compared, in the order of the scenario's arms.

    Each that is left out is named in a warning, and stays on disk.
    """
    specs = {run.folder: _spec_in(run.folder) for run in asked}
    newest = max(specs.values(), key=lambda spec: spec.version)
    others = [out / "runs" / name for name in run_names(out) if out / "runs" / name not in specs]
    # Newest first: where an arm's seeds differ in their rounds, the last that were asked for stand.
    others.sort(key=lambda folder: (folder / RUN_FILE).stat().st_mtime, reverse=True)
    runs: list[Run] = []
    for folder in [*specs, *others]:
        try:
            run = _as_the_scenario_has_it(folder, scenario, newest)
            if folder not in specs:
                _require_whole(run, runs)
            runs.append(run)
        except SwarmnodeError as error:
            log.warning("%s is left out of the results. %s", folder, error)
    earlier = sorted((run for run in runs if run.folder not in specs), key=lambda run: run.seed)
    if earlier:
        log.info("The results also hold %d earlier run%s.", len(earlier), "s" * (len(earlier) > 1))
    runs = [run for run in runs if run.folder in specs] + earlier
    return sorted(runs, key=lambda run: scenario.arm_names.index(run.arm.name))


def _spec_in(folder: Path) -> RunSpec:
    spec = read_as(RunSpec, folder / RUN_FILE)
    assert spec
    return spec


def _as_the_scenario_has_it(folder: Path, scenario: Scenario, newest: RunSpec) -> Run:
    """Raises SwarmnodeError unless playing its arm beside `newest` would give it the settings that it had."""
    spec = _spec_in(folder)
    if spec.arm.name not in scenario.arm_names:
        raise SwarmnodeError("The scenario has no such arm.")
    try:
        run = Run(Arm.restored(spec.arm), spec.seed, folder)
    except (ValueError, Rejected):
        raise SwarmnodeError("This release cannot read its settings.") from None
    today = Run(scenario.arm_named(spec.arm.name), spec.seed, folder).spec(newest.processes, newest.version)
    if changed := spec.differences(today):
        raise SwarmnodeError(
            f"It differs from today's scenario and flags in: {', '.join(changed)}.",
            "To compare the arms, undo that change, or play them all with another --out.",
        )
    return run


def _require_whole(run: Run, kept: Sequence[Run]) -> None:
    if not run.finished:
        raise SwarmnodeError("It is not finished.", f"--arm {run.arm.name} --seed {run.seed} resumes it.")
    run.result()
    for other in kept:
        if other.arm.name == run.arm.name and other.arm.world.rounds != run.arm.world.rounds:
            raise SwarmnodeError(f"Its rounds are not those of seed {other.seed}.")
