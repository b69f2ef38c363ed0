"""Tracks a home's tasks and prompts, to announce a change and never compare old scores with new."""

import hashlib
import logging
from contextlib import suppress

from swarmnode.config.models import PROMPT_RULES, RolloutSettings
from swarmnode.config.user_input import flag
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import pack
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.rules import task_rules
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import Damaged, read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import HeldOutCheck
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_PARTS_OF_A_TASK = {
    "file": "rows",
    "test": "test file",
    "reward": "reward functions",
    "rubric": "rubric",
    "tools": "tools",
    "sandbox": "sandbox limits",
}


def inputs_of(tasks: TaskSet, settings: RolloutSettings) -> dict[str, str]:
    """For each task, a hash of everything but the weights that affects its held-out score."""
    tokens = settings.max_new_tokens or tasks.manifest.max_new_tokens
    decoding = ["greedy"] if tasks.has_only_files else []
    packed = {
        one.id: pack([task_rules(tasks.manifest, one), one.levels, tokens, *decoding]) for one in tasks.drawn
    }
    return {task: hashlib.sha256(data).hexdigest()[:8] for task, data in packed.items()}


def warn_of_other_inputs(home: Home, now: Manifest) -> None:
    """Warns that the home's tasks or prompts changed.

    Call it on a change of swarm, before saving the profile.
    """
    profile = home.profile()
    if not (profile and Checkpoints(home.checkpoints).exist()):
        return
    before = SwarmFiles(home, profile.invite).manifest()
    if not (changes := differences(before, now) if before else ["the swarm"]):
        return
    log.warning(
        "This home was trained on other inputs. Changed: %s. Its weights train on, but its earlier scores "
        "are not compared with new ones: %s measures the base model again. A new --home starts afresh.",
        *(", ".join(changes), home.command("eval")),
    )
    label_baseline(home, {})


def label_baseline(home: Home, inputs: dict[str, str]) -> None:
    """Records `inputs` in a baseline.json that lacks them. Tasks missing from `inputs` are marked unknown."""
    with suppress(Damaged, OSError):
        if (base := read_as(HeldOutCheck, home.baseline_file)) and not base.inputs:
            labels = {task: inputs.get(task, "unknown") for task in base.heldout_by_task}
            write_record(home.baseline_file, base.as_json() | {"inputs": labels})


def differences(before: Manifest, now: Manifest) -> list[str]:
    earlier = {entry.id: entry for entry in before.tasks}
    found = [] if earlier.keys() == {entry.id for entry in now.tasks} else ["the list of tasks"]
    for entry in (one for one in now.tasks if one.id in earlier):
        parts = [
            f"the {words} of {entry.id}"
            for name, words in _PARTS_OF_A_TASK.items()
            if getattr(entry, name) != getattr(earlier[entry.id], name)
        ]
        found += parts or (
            [] if entry.version == earlier[entry.id].version else [f"the version of {entry.id}"]
        )
    return found + [flag(name) for name in PROMPT_RULES if getattr(before, name) != getattr(now, name)]
