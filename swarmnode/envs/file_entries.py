"""Importing a user's task files, with their test files and reward functions, as entries of a manifest."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import PurePath

from swarmnode.config.models import ImportSettings
from swarmnode.data.importing import import_rows
from swarmnode.data.readers.columnar import HUB_PREFIX
from swarmnode.data.rows import open_rows
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.python.worker import CallFailed
from swarmnode.envs.rewards.functions import RewardFunctions, reward_file
from swarmnode.envs.selection import slug
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import pack
from swarmnode.protocol.manifest import RewardFile, TaskEntry, TaskFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.migrations.task_file import earlier_copy
from swarmnode.types import Episode, Message, Prompt, Turn

log = logging.getLogger(__name__)

_TRIAL_COMPLETION, _OTHER_COMPLETION = "The answer is 42.", "I think that the answer is 7."


def file_entries(names: Sequence[str], settings: ImportSettings, store: BlobStore) -> list[TaskEntry]:
    """Imports each task file, with its test file and reward functions."""
    tests = settings.test_tasks
    if tests and len(tests) != len(names):
        raise SwarmnodeError(
            f"--test-tasks needs one file for each task file, and --tasks names {len(names)}."
        )
    if settings.reward and settings.rubric:
        raise SwarmnodeError("--reward and --rubric are two ways to score the same rows. Give one.")
    if (settings.reward or settings.rubric) and not names:
        scorer = "--reward" if settings.reward else "--rubric"
        raise SwarmnodeError(f"{scorer} scores the rows of a file. Name one with --tasks.")
    reward = reward_file(settings.reward, settings.reward_seconds, store) if settings.reward else None
    entries = []
    for name, test_name in zip(names, tests or [""] * len(names), strict=True):
        file = import_rows(name, settings, store)
        # Format 1 had neither test files nor tools.
        file = earlier_copy(file, store, allow_format_1=not (tests or settings.tools)) or file
        test = import_rows(test_name, settings, store) if test_name else None
        test = test and (earlier_copy(test, store, allow_format_1=False) or test)
        version = _version(file, test, reward)
        entries.append(
            TaskEntry(id=_id(name), version=version, levels=(1,), file=file, test=test, reward=reward)
        )
        if reward:
            _try_out(
                RewardFunctions(reward, store), FileTask(entries[-1], open_rows(store, file)), reward.name
            )
    return entries


def with_earlier_test_file(entry: TaskEntry, earlier: Sequence[TaskEntry]) -> TaskEntry:
    """Gives an entry without a test file the test file that it had among the `earlier` tasks."""
    test = next((old.test for old in earlier if old.id == entry.id or old.file == entry.file), None)
    if entry.test or not (test and entry.file):
        return entry
    log.info("%s keeps the test file that it had. --test-tasks names another.", entry.id)
    return entry.model_copy(update={"test": test, "version": _version(entry.file, test, entry.reward)})


def _version(file: TaskFile, test: TaskFile | None, reward: RewardFile | None) -> int:
    """A task version from the files' hashes, so that groups on an edited file are not taken for lies."""
    scoring = pack([file.sha256, test and test.sha256, reward and reward.encode()])
    return int.from_bytes((hashlib.sha256(scoring).digest() if test or reward else file.sha256)[:4])


def _try_out(functions: RewardFunctions, task: FileTask, name: str) -> None:
    """Calls the reward functions on one row, to find a missing column or a random reward before training."""
    question = task.question(1, 0)
    try:
        prompt = Prompt((*question.context, Message("user", question.text)))
        group = [
            Episode(question, prompt, (Turn(text, True),), {})
            for text in (_TRIAL_COMPLETION, _OTHER_COMPLETION)
        ]
        first, again = (functions.call(group, task.columns(question)) for _ in range(2))
        if first != again:
            raise CallFailed("one completion got two rewards, so nodes could not verify each other")
    except CallFailed as failure:
        cause = f"Cannot use {name} on {task.place(question)}, given {_TRIAL_COMPLETION!r}: {failure}."
        raise SwarmnodeError(cause, "See docs/reward-functions.md.") from None


def _id(name: str) -> str:
    if name.lower().startswith(HUB_PREFIX):
        return slug("-".join(PurePath(name[len(HUB_PREFIX) :].rstrip("/")).parts[1:][-2:]))
    path = PurePath(name)
    return slug(PurePath(path.stem).stem if path.suffix.lower() == ".gz" else path.stem)
