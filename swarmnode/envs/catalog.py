"""The tasks that this node can have, and how users name them."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypedDict

from swarmnode.config.models import ImportSettings
from swarmnode.data.readers.columnar import HUB_PREFIX
from swarmnode.data.rows import BeingFetched, Unusable, open_rows
from swarmnode.envs import gym
from swarmnode.envs.code.generated import CODE_TASKS
from swarmnode.envs.file_entries import file_entries, with_earlier_test_file
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.held_out import held_out_keys
from swarmnode.envs.multi_turn.games import GAMES
from swarmnode.envs.python.task import ARENA_GAME, PYTHON_FILE, installed, open_python_task, python_entry
from swarmnode.envs.rewards.functions import RewardFunctions
from swarmnode.envs.sandbox.release import require_sandbox
from swarmnode.envs.selection import Item, parse_item
from swarmnode.envs.self_check import check_file
from swarmnode.envs.starter import STARTER_TASKS
from swarmnode.envs.task import Task
from swarmnode.envs.task_rules import allow_judge, sandbox_rules, with_task_rules
from swarmnode.errors import SwarmnodeError
from swarmnode.progress import working
from swarmnode.protocol.manifest import FormatName, Manifest, TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import HELD_OUT_ONE_IN

log = logging.getLogger(__name__)

FAMILIES: dict[str, Mapping[str, Any]] = {
    "starter": STARTER_TASKS,
    "starter-code": CODE_TASKS,
    "starter-games": GAMES,
    "gym": gym.GYM_TASKS,
}
_BUILT_IN_TASKS = {name: task for family in FAMILIES.values() for name, task in family.items()}
BUILT_IN = {
    name: TaskEntry(
        id=name,
        version=task.version,
        levels=task.levels,
        sandbox=sandbox_rules(ImportSettings()) if name in CODE_TASKS else None,
    )
    for name, task in _BUILT_IN_TASKS.items()
}
_BYTES_PER_TOKEN = 32
_DEFAULT_NEW_TOKENS = {"short": 16, "bare": 16, "reasoning": 256, "boxed": 512, "free": 512}
_MAX_TASKS = 128
_LIKE_A_PATH = re.compile(r"[./\\]")


class ListedTask(TypedDict):
    name: str
    source: str | None  # a family of built-in tasks, or a package
    levels: list[int] | None
    advice: str | None  # how to make the task usable, if this node cannot use it


def open_task(entry: TaskEntry, store: BlobStore | None) -> Task:
    """Raises Unusable if this node lacks the task, its version or one of its levels."""
    if entry.sandbox:
        require_sandbox(entry.sandbox)
    if entry.file:
        if store is None:
            raise BeingFetched
        rows, test = open_rows(store, entry.file), open_rows(store, entry.test) if entry.test else None
        checks = {file.check for file in filter(None, (rows, test))}
        is_scored_apart = bool(entry.reward or entry.rubric)
        if any((check == "reward") != is_scored_apart for check in checks) or (
            "code" in checks and not (entry.sandbox and len(checks) == 1)
        ):
            raise Unusable(
                "its files and the way to score them do not belong together, so tell the organiser"
            )
        return FileTask(entry, rows, test, RewardFunctions(entry.reward, store) if entry.reward else None)
    if entry.package:
        return open_python_task(entry, store)
    if entry.id in gym.GYM_TASKS and not gym.is_installed():
        raise Unusable(f"run `pip install reasoning-gym=={gym.GYM_RELEASE}`")
    known = BUILT_IN.get(entry.id)
    is_known = known and known.version == entry.version and set(entry.levels) <= set(known.levels)
    if not is_known or (entry.id in CODE_TASKS and not entry.sandbox):
        raise Unusable("upgrade swarmnode")
    task: Task = _BUILT_IN_TASKS[entry.id]
    return replace(CODE_TASKS[entry.id], rules=entry.sandbox) if entry.id in CODE_TASKS else task


def list_tasks() -> list[ListedTask]:
    """The built-in and installed tasks. A package's code is not loaded, so its levels are unknown."""
    found: list[ListedTask] = []
    for source, family in FAMILIES.items():
        for task in family.values():
            found.append({"name": task.id, "source": source, "levels": list(task.levels), "advice": None})
            try:
                open_task(BUILT_IN[task.id], None)
            except Unusable as advice:
                found[-1]["advice"] = str(advice)
    for name, point in sorted(installed().items()):
        package = point.dist.name if point.dist else None
        found.append({"name": name, "source": package, "levels": None, "advice": None})
    return found


def is_users_own(item: str) -> bool:
    """Whether a --tasks item is the user's own: a file (existing or not), a data set or a Python task."""
    name = parse_item(item).name.lower()
    if name in FAMILIES or name in BUILT_IN:
        return False
    return _is_path(name) or is_python(name)


def select(selection: Sequence[str], entries: Mapping[str, TaskEntry]) -> list[TaskEntry]:
    """The `entries` that `selection` names, with the levels and weights that it gives."""
    chosen: dict[str, TaskEntry] = {}
    for item in map(parse_item, selection):
        key = item.name.lower()
        names = [key] if key in entries else [name for name in FAMILIES.get(key, ()) if name in entries]
        if not names:
            raise SwarmnodeError(
                f"This swarm has no task {item.text!r}. Choose from {', '.join(entries)}; "
                "levels follow a colon, as in starter:1-3."
            )
        for name in names:
            _add(chosen, item, entries[name])
    return list(chosen.values())


def entries_for(
    selection: Sequence[str], settings: ImportSettings, store: BlobStore, earlier: Sequence[TaskEntry] = ()
) -> list[TaskEntry]:
    """The entries of a new swarm's tasks. Task files are imported into `store`.

    Without --test-tasks, a file keeps the test file that it has among the `earlier` tasks.
    """
    gathered = open_named_tasks(selection, settings, store, earlier)
    entries = [entry for entry, _ in gathered]
    for entry, task in gathered:
        if isinstance(task, FileTask):
            task.held_out_elsewhere = held_out_keys(entries, store)
            with working(f"Checking the rows of {entry.id}"):
                _check_split(entry, task, has_other_tasks=len(entries) > 1)
                if entry not in earlier:
                    check_file(entry, task)
    return entries


def _check_split(entry: TaskEntry, task: FileTask, has_other_tasks: bool) -> None:
    """Refuses a file with nothing to train on, and warns of rows that repeat held-out questions."""
    split = f"one question in {HELD_OUT_ONE_IN} is held out, by its hash"
    where = "held out by this or another task" if has_other_tasks else "in its test file too"
    if not task.can_train():
        if task.test or has_other_tasks:
            raise SwarmnodeError(f"Every row of {entry.id} is {where}. Give two different files.")
        raise SwarmnodeError(f"{entry.id} has no row to train on: {split}, and all these are. Add rows.")
    if not task.held_out(1):
        log.warning("%s has no row to evaluate on: %s, and none of these is. Add rows.", entry.id, split)
    if task.test or has_other_tasks:
        rows = (row for row in task.rows_spread_evenly() if task.test or not row.held_out)
        if lost := sum(map(task.repeats_held_out, rows)):
            log.warning("%d rows of %s are %s, so they are not trained on.", lost, entry.id, where)


def open_named_tasks(
    selection: Sequence[str], settings: ImportSettings, store: BlobStore, earlier: Sequence[TaskEntry] = ()
) -> list[tuple[TaskEntry, Task]]:
    """Imports and opens each task that the user named, even a file that is too small to train on."""
    chosen: dict[str, TaskEntry] = {}
    files: list[Item] = []
    for item in map(parse_item, selection):
        name = item.name.lower()
        if name in FAMILIES or name in BUILT_IN:
            for task_id in FAMILIES.get(name, [name]):
                _add(chosen, item, BUILT_IN[task_id])
        elif is_python(name):
            _add(chosen, item, python_entry(item.name, store))
        elif _is_path(name):
            files.append(item)
        else:
            raise SwarmnodeError(
                f"There is no task {item.text!r}. `swarmnode tasks list` shows the names, levels follow a "
                f"colon (starter:1-3), and a file with no extension is written ./{item.name}."
            )
    entries = file_entries([item.name for item in files], settings, store)
    entries = [with_earlier_test_file(entry, earlier) for entry in entries]
    # Files come last, because only a file's id can be changed to avoid a clash.
    for item, entry in zip(files, entries, strict=True):
        ids = (entry.id if number == 1 else f"{entry.id}-{number}" for number in count(1))
        free = next(
            name for name in ids if name not in FAMILIES and chosen.get(name, entry).file == entry.file
        )
        _add(chosen, item, entry.model_copy(update={"id": free}))
    if len(chosen) > _MAX_TASKS:
        raise SwarmnodeError(f"A swarm has {_MAX_TASKS} tasks at most, not {len(chosen)}. Merge some files.")
    allow_judge(settings, store)
    tasks = []
    for entry in with_task_rules(list(chosen.values()), settings, store):
        try:
            tasks.append((entry, open_task(entry, store)))
        except Unusable as advice:
            raise SwarmnodeError(f"The task {entry.id} is not installed: {advice}.") from None
    return tasks


def is_python(name: str) -> bool:
    return bool(PYTHON_FILE.fullmatch(name) or ARENA_GAME.fullmatch(name)) or name.lower() in installed()


def _is_path(name: str) -> bool:
    return name.startswith(HUB_PREFIX) or bool(_LIKE_A_PATH.search(name))


def _add(chosen: dict[str, TaskEntry], item: Item, entry: TaskEntry) -> None:
    """Adds a task to `chosen`. A task named twice gets the levels of both items, and the last weight."""
    entry = item.narrow(entry)
    earlier = chosen.get(entry.id, entry)
    if (earlier.package, earlier.version) != (entry.package, entry.version):
        raise SwarmnodeError(f"Two tasks are called {entry.id}. Give the Python one another `name`.")
    levels = tuple(sorted({*earlier.levels, *entry.levels}))
    chosen[entry.id] = entry.model_copy(update={"levels": levels, "weight": item.weight or earlier.weight})


def new_manifest(
    name: str,
    salt: bytes,
    entries: Sequence[TaskEntry],
    answer_format: FormatName,
    max_new_tokens: int | None,
) -> Manifest:
    tokens = _DEFAULT_NEW_TOKENS[answer_format] if max_new_tokens is None else max_new_tokens
    return Manifest(
        name=name,
        salt=salt,
        tasks=tuple(entries),
        answer_format=answer_format,
        max_new_tokens=tokens,
        max_completion_bytes=min(max(1024, _BYTES_PER_TOKEN * tokens), 128 * 1024),
    )
