"""What a home is trained and checked on, so that a change is announced and spoils no score."""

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
    """By task, a hash of all that decides its held-out score apart from the weights."""
    tokens = settings.max_new_tokens or tasks.manifest.max_new_tokens
    return {
        entry.id: hashlib.sha256(pack([task_rules(tasks.manifest, entry), entry.levels, tokens])).hexdigest()[
            :8
        ]
        for entry in tasks.drawn
    }


def warn_of_other_inputs(home: Home, now: Manifest) -> None:
    """Call it before the home's profile is replaced, and only as the home moves to another swarm."""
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
    """For a base score that does not say what it was measured on. Tasks that `inputs` lacks are unknown."""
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
