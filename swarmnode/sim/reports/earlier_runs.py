"""Which runs a folder's results are made of: those asked for now, and those that earlier commands left."""

import logging
from collections.abc import Sequence
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Rejected
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.sim.layout import RUN_FILE, Run, RunSpec, run_names
from swarmnode.sim.scenario import Arm
from swarmnode.storage.files import read_as

log = logging.getLogger(__name__)


def with_earlier_runs(asked: Sequence[Run], arm_names: Sequence[str], out: Path) -> list[Run]:
    """In the order of `arm_names`, which are all the scenario's. Each run that is left out is named."""
    runs, folders = list(asked), {run.folder for run in asked}
    others = [out / "runs" / name for name in run_names(out) if out / "runs" / name not in folders]
    # Newest first: where an arm's seeds differ in their settings, the last that were asked for stand.
    for folder in sorted(others, key=lambda one: (one / RUN_FILE).stat().st_mtime, reverse=True):
        try:
            runs.append(_comparable(folder, arm_names, runs))
        except SwarmnodeError as error:
            log.warning("%s is left out of the results. %s", folder, error)
    if kept := len(runs) - len(asked):
        log.info("The results also hold %d earlier run%s.", kept, "s" * (kept > 1))
    runs[len(asked) :] = sorted(runs[len(asked) :], key=lambda run: run.seed)
    return sorted(runs, key=lambda run: arm_names.index(run.arm.name))


def _comparable(folder: Path, arm_names: Sequence[str], runs: Sequence[Run]) -> Run:
    spec = read_as(RunSpec, folder / RUN_FILE)
    if spec is None or spec.arm.name not in arm_names:
        raise SwarmnodeError("The scenario has no such arm.")
    try:
        run = Run(Arm.restored(spec.arm), spec.seed, folder)
    except (ValueError, Rejected):
        raise SwarmnodeError("This release cannot read its settings.") from None
    if not run.finished:
        raise SwarmnodeError("It is not finished.", f"--arm {run.arm.name} --seed {run.seed} resumes it.")
    run.result()
    for _, settings in run.arm.groups:
        LoadedRecipe(settings)
    same_arm = next((one for one in runs if one.arm.name == run.arm.name), None)
    if same_arm and _settings(same_arm) != _settings(run):
        raise SwarmnodeError(f"Its settings or rounds are not those of seed {same_arm.seed}.")
    return run


def _settings(run: Run) -> tuple[object, ...]:
    spec = read_as(RunSpec, run.folder / RUN_FILE)
    assert spec
    return spec.arm_as_begun().stored().model_dump(), spec.processes, spec.recipe_hashes
