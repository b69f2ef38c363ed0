"""What the shell offers for a flag's or an argument's value. click completes the commands and flags."""

from pathlib import Path

import click
from click.shell_completion import CompletionItem

_FOLDERS = {"DIR", "MODEL", "ADAPTER"}
_FILES = {"FILE", "TASKS", "OUT", "QUESTIONS", "ANSWERS", "SCENARIO"}


def complete_value(value_name: str, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    """`value_name` is as help shows it: kinds of value in capitals, and literal choices, joined by `|`."""
    kinds = set(parts := value_name.split("|"))
    words = [part for part in parts if part.islower()]
    if "INVITE" in kinds or ("TASKS" in kinds and incomplete and not _starts_a_file(incomplete)):
        words += _built_in_swarms() if "INVITE" in kinds else _built_in_tasks()
    if found := [CompletionItem(word) for word in words if word.startswith(incomplete)]:
        return found
    if kinds & (_FILES | _FOLDERS):
        return [CompletionItem(incomplete, type="file" if kinds & _FILES else "dir")]
    return []


def _starts_a_file(text: str) -> bool:
    """Shells take either words or files from click, so a file wins over a built-in task's name."""
    return "/" in text or any(path.name.startswith(text) for path in Path().iterdir())


def _built_in_swarms() -> list[str]:
    from swarmnode.envs.starter import BUILTIN_SWARMS

    return list(BUILTIN_SWARMS)


def _built_in_tasks() -> list[str]:
    from swarmnode.envs.catalog import BUILT_IN, FAMILIES

    return [*FAMILIES, *BUILT_IN]
