"""The hash of the rules that decide a reward. An episode counts only under the rules that scored it."""

import hashlib

from swarmnode.protocol.codec import pack
from swarmnode.protocol.manifest import Manifest, TaskEntry

# Raise this when a change to the answer checks, the sandbox or the tools changes a reward. EXCHANGE_VERSION
# must then be above the last release's, so that older nodes are told to upgrade.
CHECKS_VERSION = 3


def task_rules(manifest: Manifest, entry: TaskEntry, checks: int = CHECKS_VERSION) -> bytes:
    """Hashes what decides one task's questions, prompts and rewards. Bans and task weights are left out."""
    prompting = manifest.model_dump(include={"answer_format", "instruction", "system_prompt", "thinking"})
    rules: list[object] = [prompting, entry.model_dump(exclude={"weight", "levels"}, exclude_none=True)]
    # Each version covers the tasks whose rewards it changed. A judge's verdicts cannot be made again.
    is_covered = not entry.rubric and (
        checks > 2 or not (entry.reward or (entry.sandbox and not entry.tools))
    )
    if checks > 1 and is_covered:
        rules.append(checks)
    return hashlib.sha256(pack(rules)).digest()[:16]


def swarm_rules(manifest: Manifest) -> str:
    """Hashes the rules of all tasks, because one task's test file decides what the others may train on."""
    return hashlib.sha256(b"".join(task_rules(manifest, entry) for entry in manifest.tasks)).hexdigest()[:32]
