"""The hash of the rules that decide a reward. An episode counts only under the rules that scored it."""

import hashlib

from swarmnode.protocol.codec import pack
from swarmnode.protocol.manifest import Manifest, TaskEntry

CHECKS_VERSION = 2  # raise this and EXCHANGE_VERSION when a change to the answer checks changes a reward


def task_rules(manifest: Manifest, entry: TaskEntry, checks: int = CHECKS_VERSION) -> bytes:
    """Hashes what decides one task's questions, prompts and rewards. Bans and task weights are left out."""
    prompting = manifest.model_dump(include={"answer_format", "instruction", "system_prompt", "thinking"})
    rules: list[object] = [prompting, entry.model_dump(exclude={"weight", "levels"}, exclude_none=True)]
    has_own_scorer = entry.rubric or entry.reward or (entry.sandbox and not entry.tools)
    if checks > 1 and not has_own_scorer:
        rules.append(checks)
    return hashlib.sha256(pack(rules)).digest()[:16]


def swarm_rules(manifest: Manifest) -> str:
    """Hashes the rules of all tasks, because one task's test file decides what the others may train on."""
    return hashlib.sha256(b"".join(task_rules(manifest, entry) for entry in manifest.tasks)).hexdigest()[:32]
