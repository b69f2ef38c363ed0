"""Writes docs/commands.md from the commands' own help: `python -m tests.cli.reference`."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from swarmnode.cli.help import Command, FlagHelp, Group
from swarmnode.cli.main import cli

PAGE = Path(__file__).parents[2] / "docs/commands.md"
_OPENING = """\
<!-- Generated from the commands' help by `python -m tests.cli.reference`. Edit the help, not this page. -->

# Commands

`swarmnode COMMAND --help` shows the flags that most jobs need, and `--help-all` shows what this page does.
[Settings](settings.md) explains how flags combine with variables and files, and which ones a home remembers.

Only `chat` asks for input. Progress goes to standard error: bars on a terminal, and a few plain lines
anywhere else. A mistake gives one line on standard error, and exit code 1, or 2 for an unknown command or
flag. On a terminal `join` shows a live panel, and anywhere else a line for each round.
"""
_CODE = re.compile(r"(`[^`]+`|(?<![\w-])--[a-z][a-z-]*[a-z]|<think>|\b[A-Z]+_[A-Z_*]+|/ip4/[\w./]*\w)")


def every_command(group: Group = cli, path: str = "swarmnode") -> Iterator[tuple[str, Command]]:
    """Each command with the words that call it, in the order of `--help`. A group precedes its commands."""
    for commands in group.commands_by_topic().values():
        for command in commands:
            assert isinstance(command, Command), f"{command.name} must be made with cli/help.py's `command`"
            yield f"{path} {command.name}", command
            if isinstance(command, Group):
                yield from every_command(command, f"{path} {command.name}")


def page() -> str:
    blocks = [_OPENING.rstrip(), _table(("To", "Command", "What it does"), list(_overview()))]
    for path, command in every_command():
        blocks += _section(path, command)
    return "\n\n".join(blocks) + "\n"


def _overview() -> Iterator[tuple[str, str, str]]:
    for topic, commands in cli.commands_by_topic().items():
        for place, command in enumerate(commands):
            link = f"[`{command.name}`](#swarmnode-{command.name})"
            yield "" if place else topic, link, _markdown(command.get_short_help_str())


def _section(path: str, command: Command) -> Iterator[str]:
    yield f"## {path}"
    yield f"    {' '.join([path, *command.usage_words()])}"
    for paragraph in command.paragraphs:
        yield textwrap.fill(_markdown(paragraph), 120, break_on_hyphens=False, break_long_words=False)
    if command.example:
        yield "For example:\n\n" + textwrap.indent(command.example, "    ")
    topics = command.flags_by_topic()
    for topic, options in topics.items():
        if len(topics) > 1:
            yield f"**{topic}**"
        yield _table(("Flag", "Meaning", "Default"), list(map(_row, options)))


def _row(option: click.Option) -> tuple[str, str, str]:
    flag = FlagHelp.of(option)
    usage = " / ".join(f"`{part}`" for part in flag.usage.split(" / "))
    # Inside code, Markdown dialects disagree on how a table's cell escapes a bar.
    usage = usage.replace("|", "` \\| `")
    return usage, _markdown(flag.meaning), "required" if option.required else _markdown(flag.default)


def _table(headings: tuple[str, ...], rows: list[tuple[str, str, str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ("---",) * len(headings), *rows))


def _markdown(text: str) -> str:
    """Sets flags, variables and addresses as code, and escapes the marks that the rest may hold."""
    return "".join(
        f"`{part.strip('`')}`" if place % 2 else re.sub(r"([*<|])", r"\\\1", part)
        for place, part in enumerate(_CODE.split(text))
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
