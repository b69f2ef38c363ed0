"""A home's trained model beside its base model, on held-out questions."""

import logging
from statistics import fmean

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.taskset import usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import Comparison, Scores, summarise
from swarmnode.inference.rollout import rollout
from swarmnode.model.source import locate
from swarmnode.model.workload import Workload
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import FORMAT
from swarmnode.storage.home import Home
from swarmnode.swarm.own_tasks import goes_beyond, manifest_for
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import RolloutGroup

log = logging.getLogger(__name__)


class Evaluation(Comparison):
    format: int
    model: str
    round: int


def compare_with_base(settings: Settings, questions: int, samples: int) -> Evaluation:
    if min(questions, samples) < 1:
        raise SwarmnodeError("--questions and --samples must each be at least 1.")
    home = Home(settings.home)
    profile = home.trained_profile()
    selection, limit = (
        settings.tasks or tuple(profile.tasks),
        settings.max_new_tokens or profile.max_new_tokens,
    )
    manifest = SwarmFiles(home, profile.invite).manifest()
    if manifest is None:
        raise SwarmnodeError(
            f"{home.path} has lost its swarm's manifest. Run `swarmnode join` to fetch it again."
        )
    if goes_beyond(selection, manifest):
        entries, selection = entries_for(selection, settings, home.store), ()
        manifest = manifest_for(
            manifest.name, manifest.salt, entries, manifest.answer_format, None, home.store
        )
    tasks = usable_tasks(manifest, selection, 0, home.store)
    if not (held_out := tasks.held_out(questions)):
        raise SwarmnodeError(
            "These tasks have no held-out question here. One row in ten is held out: add rows."
        )
    source = locate(profile.model, profile.revision)
    from swarmnode.trainer.policy import load_policy

    trained_as = {"tuning": profile.tuning, "lora_rank": profile.lora_rank, "max_new_tokens": limit}
    settings = settings.model_copy(update=trained_as | {"group_size": min(samples, 2), "sampler": "builtin"})
    work = Workload.of(settings, manifest, max(len(one.text) for one in held_out))
    policy = load_policy(source, settings, work, 0, log.debug)

    def ask() -> dict[str, list[RolloutGroup]]:
        return {
            "sampled": rollout(policy.sampler, tasks, held_out, samples, limit, seed=0),
            "greedy": rollout(policy.sampler, tasks, held_out, 1, limit, seed=0, greedy=True),
        }

    log.info("Asking the base model %d held-out questions.", len(held_out))
    base = trained = ask()
    # Found only now, because a running node replaces its checkpoints.
    if checkpoint := Checkpoints(home.checkpoints).latest():
        policy.trainer.load(checkpoint.folder, with_optimizer=False)
        log.info("Asking the model of round %d.", checkpoint.round)
        trained = ask()
    else:
        log.warning("There is no checkpoint yet, so the trained model is the base model.")
    every_try = [*base.values(), *trained.values()]
    scored = [place for place in range(len(held_out)) if all(groups[place].episodes for groups in every_try)]
    if not scored:
        raise SwarmnodeError("No held-out question could be scored. Repair the task's scorer.")
    if len(scored) < len(held_out):
        log.warning("%d questions could not be scored, and are left out.", len(held_out) - len(scored))

    def scores(asked: dict[str, list[RolloutGroup]]) -> Scores:
        return {mode: [fmean(groups[place].rewards) for place in scored] for mode, groups in asked.items()}

    comparison = summarise([held_out[place] for place in scored], samples, scores(base), scores(trained))
    return {
        "format": FORMAT,
        "model": profile.model,
        "round": checkpoint.round if checkpoint else 0,
        **comparison,
    }
