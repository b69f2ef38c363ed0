"""The tasks that ship with swarmnode, and how users name them."""

import re
from collections.abc import Mapping, Sequence

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import FormatName, Manifest, TaskEntry
from swarmnode.tasks import gym
from swarmnode.tasks.starter import STARTER_TASKS
from swarmnode.tasks.task import Task

FAMILIES = {"starter": STARTER_TASKS, "gym": gym.GYM_TASKS}
_SELECTION = re.compile(r"([^:]+)(?::(\d{1,4})(?:-(\d{1,4}))?)?")
_BYTES_PER_TOKEN = 32


def built_in(entry: TaskEntry) -> Task | None:
    """None if this install lacks the task, its version or one of its levels."""
    task = STARTER_TASKS.get(entry.id) or (gym.GYM_TASKS.get(entry.id) if gym.is_installed() else None)
    return task if task and task.version == entry.version and set(entry.levels) <= set(task.levels) else None


def how_to_get(entry: TaskEntry) -> str:
    if entry.id in gym.GYM_TASKS and not gym.is_installed():
        return f"run `pip install reasoning-gym=={gym.GYM_RELEASE}`"
    return "upgrade swarmnode"


def select(selection: Sequence[str], entries: Mapping[str, TaskEntry]) -> list[TaskEntry]:
    """Those of `entries` that the user named, at the levels named."""
    chosen: dict[str, set[int]] = {}
    for text in selection:
        match = _SELECTION.fullmatch(text.lower())
        names = [name for name in FAMILIES.get(match[1], [match[1]]) if name in entries] if match else []
        if not match or not names:
            raise SwarmnodeError(
                f"This swarm has no task {text!r}. Choose from {', '.join(entries)}; "
                "levels follow a colon, as in starter:1-3."
            )
        for name in names:
            levels = entries[name].levels
            wanted = set(range(int(match[2]), int(match[3] or match[2]) + 1) if match[2] else levels)
            if not wanted or not wanted <= set(levels):
                raise SwarmnodeError(
                    f"{text!r} asks for levels that {name} lacks. Use {min(levels)}-{max(levels)}."
                )
            chosen.setdefault(name, set()).update(wanted)
    return [
        entries[name].model_copy(update={"levels": tuple(sorted(levels))}) for name, levels in chosen.items()
    ]


def entries_for(selection: Sequence[str]) -> list[TaskEntry]:
    everything = {
        task.id: TaskEntry(id=task.id, version=task.version, levels=task.levels)
        for family in FAMILIES.values()
        for task in family.values()
    }
    entries = select(selection, everything)
    for entry in entries:
        if not built_in(entry):
            raise SwarmnodeError(f"The task {entry.id} is not installed: {how_to_get(entry)}.")
    return entries


def compose(
    name: str,
    salt: bytes,
    entries: Sequence[TaskEntry],
    answer_format: FormatName,
    max_new_tokens: int | None,
) -> Manifest:
    tokens = max_new_tokens or (256 if answer_format == "reasoning" else 16)
    return Manifest(
        name=name,
        salt=salt,
        tasks=tuple(entries),
        answer_format=answer_format,
        max_new_tokens=tokens,
        max_completion_bytes=min(max(1024, _BYTES_PER_TOKEN * tokens), 128 * 1024),
    )
