"""Remembers how a home's task files were read, so that later commands read files like them the same way."""

import logging
from collections.abc import Sequence
from typing import Literal, TypeVar

from swarmnode.config.models import READING_FLAGS, ImportSettings
from swarmnode.config.user_input import as_flags, flag, validated
from swarmnode.data.importing import has_columns
from swarmnode.envs.catalog import is_python, is_users_own
from swarmnode.envs.selection import parse_item
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import CommandFlags, editing_config

log = logging.getLogger(__name__)

TASK_FILES = "task files"  # the key of these flags in node.json, beside those of `join` and `seed`
_FOR_QUESTIONS = ("question_column", "encoding")

SettingsT = TypeVar("SettingsT", bound=ImportSettings)


def files_among(tasks: Sequence[str]) -> list[str]:
    """The task files and data sets that a --tasks list names."""
    names = (parse_item(item).name for item in tasks if is_users_own(item))
    return [name for name in names if not is_python(name)]


def recall_file_flags(
    settings: SettingsT, home: Home, files: Sequence[str], use: Literal["train", "test", "predict"]
) -> SettingsT:
    """Adds the remembered flags that `settings` lacks, unless a file lacks a column that they name.

    A new file to train on may be about anything, so only its having those columns shows that the flags fit.
    """
    questions_only = use == "predict"
    saved = home.config().flags.get(TASK_FILES, CommandFlags()).values if files else {}
    wanted = {*(_FOR_QUESTIONS if questions_only else READING_FLAGS)} - settings.model_fields_set
    if not (earlier := {name: value for name, value in saved.items() if name in wanted}):
        return settings
    where = {name: (value, f"{flag(name)}, as {home.path} remembers it,") for name, value in earlier.items()}
    checked = validated(ImportSettings, where)
    recalled = settings.model_copy(update={name: getattr(checked, name) for name in earlier})
    if earlier.keys() & {"question_column", "answer_column"}:
        if not all(has_columns(name, recalled, questions_only) for name in files):
            return settings
    elif use == "train":
        return settings
    log.info("As before: %s.", as_flags(earlier))
    return recalled


def remember_file_flags(settings: ImportSettings, home: Home) -> None:
    """Call this once the files that the home trains on have been read with `settings`."""
    values = settings.model_dump(mode="json", include=settings.model_fields_set & {*READING_FLAGS})
    if values or TASK_FILES in home.config().flags:
        with editing_config(home.config_file) as config:
            config.flags[TASK_FILES] = CommandFlags(values)
