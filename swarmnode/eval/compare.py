"""A home's trained model beside its base model, on held-out questions."""

import logging
from typing import Any

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import score_questions, summarise
from swarmnode.model.source import locate
from swarmnode.node.setup import load_policy, trained_profile, usable_tasks
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import FORMAT
from swarmnode.storage.home import Home
from swarmnode.swarm.own_tasks import goes_beyond, manifest_for
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


def compare_with_base(settings: Settings, questions: int, samples: int) -> dict[str, Any]:
    if min(questions, samples) < 1:
        raise SwarmnodeError("--questions and --samples must each be at least 1.")
    home = Home(settings.home)
    profile = trained_profile(home)
    settings = settings.model_copy(
        update={
            "tuning": profile.tuning,
            "lora_rank": profile.lora_rank,
            "tasks": settings.tasks or tuple(profile.tasks),
            "max_new_tokens": settings.max_new_tokens or profile.max_new_tokens,
            "group_size": min(samples, 2),
            "sampler": "builtin",
        }
    )
    manifest = SwarmFiles(home, profile.invite).manifest()
    if manifest is None:
        raise SwarmnodeError(
            f"{home.path} has lost its swarm's manifest. Run `swarmnode join` to fetch it again."
        )
    if goes_beyond(settings.tasks, manifest):
        entries = entries_for(settings.tasks, settings, home.store)
        manifest = manifest_for(
            manifest.name, manifest.salt, entries, manifest.answer_format, None, home.store
        )
        settings = settings.model_copy(update={"tasks": ()})
    tasks = usable_tasks(manifest, settings, home.store)
    if not (held_out := tasks.held_out(questions)):
        raise SwarmnodeError(
            "These tasks have no held-out question here. One row in ten is held out: add rows."
        )
    _, policy = load_policy(
        locate(profile.model, profile.revision),
        settings,
        manifest,
        0,
        log.debug,
        max(len(one.text) for one in held_out),
    )

    log.info("Asking the base model %d held-out questions.", len(held_out))
    base = trained = score_questions(policy, tasks, held_out, samples, settings.max_new_tokens)
    # Found only now, because a running node replaces its checkpoints.
    checkpoint = Checkpoints(home.checkpoints).latest()
    if checkpoint:
        policy.load(checkpoint.folder, with_optimizer=False)
        log.info("Asking the model of round %d.", checkpoint.round)
        trained = score_questions(policy, tasks, held_out, samples, settings.max_new_tokens)
    else:
        log.warning("There is no checkpoint yet, so the trained model is the base model.")
    header = {"format": FORMAT, "model": profile.model, "round": checkpoint.round if checkpoint else 0}
    return header | summarise(held_out, samples, base, trained)
