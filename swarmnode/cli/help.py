"""Commands whose `--help` is short, and whose `--help-all` has every flag under its topic.

A flag may have several spellings. Help, completion and docs/commands.md show only the first.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import click
from click.shell_completion import CompletionItem

from swarmnode.cli.completion import complete_value
from swarmnode.cli.topics import COMMAND_TOPICS, FLAG_TOPICS

_MOST_WITHOUT_TOPICS = 14  # flags
_NAME_COLUMNS = 22
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z0-9`-])")


class FlagHelp(NamedTuple):
    usage: str  # such as "--rounds N"
    meaning: str
    default: str  # empty if the flag has none

    @classmethod
    def of(cls, option: click.Option) -> "FlagHelp":
        usage = " / ".join([option.opts[0], *option.secondary_opts])
        if not option.is_flag:
            usage += f" {value_name(option)}"
        meaning, _, default = (option.help or "").partition("Default: ")
        return cls(usage, meaning.strip(), default.removesuffix("."))

    def row(self, is_brief: bool) -> tuple[str, str]:
        meaning = _SENTENCE_END.split(self.meaning)[0] if is_brief else self.meaning
        return self.usage, f"{meaning} Default: {self.default}." if self.default else meaning


def value_name(parameter: click.Parameter) -> str:
    """What help calls the parameter's value, such as FILE or auto|on|off."""
    if isinstance(parameter.type, click.Choice):
        return "|".join(map(str, parameter.type.choices))
    return re.sub(r"^\[(.*)\]$", r"\1", parameter.metavar or str(parameter.name).upper())


class Command(click.Command):
    def __init__(self, *arguments: Any, example: str = "", first: Sequence[str] = (), **options: Any) -> None:
        """`example` has a command on each line. `first` names the parameters that `--help` shows."""
        super().__init__(*arguments, **options)
        self.example, self.first = example, first
        self.flags = [one for one in self.params if isinstance(one, click.Option) and not one.hidden]
        for parameter in self.params:
            parameter.shell_complete = partial(complete_value, value_name(parameter))  # type: ignore[method-assign]
        self.params.append(
            click.Option(
                ["--help-all"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                hidden=True,
                callback=self._print_all_help,
            )
        )

    @property
    def summary(self) -> str:
        return _SENTENCE_END.split(self.paragraphs[0])[0]

    @property
    def paragraphs(self) -> list[str]:
        return [" ".join(part.split()) for part in inspect.cleandoc(self.help or "").split("\n\n")]

    def flags_by_topic(self) -> dict[str, list[click.Option]]:
        """Every flag. Those of a short command, and those that belong to no topic, are under "Options"."""
        if len(self.flags) <= _MOST_WITHOUT_TOPICS:
            return {"Options": self.flags} if self.flags else {}
        left = {option.opts[0]: option for option in self.flags}
        found = {
            topic: [left.pop(name) for name in names.split() if name in left]
            for topic, names in FLAG_TOPICS.items()
        }
        return {topic: flags for topic, flags in ({"Options": list(left.values())} | found).items() if flags}

    def usage_words(self) -> list[str]:
        arguments = (one for one in self.params if isinstance(one, click.Argument))
        return [
            *(value_name(one) if one.required else f"[{value_name(one)}]" for one in arguments),
            "[OPTIONS]",
        ]

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return self.usage_words()

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        """Not taken from the context, because click keeps the names of a command's first context for good."""
        return ["-h", "--help"]

    def get_short_help_str(self, limit: int = 45) -> str:
        return self.summary

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter, whole: bool = False) -> None:
        self.format_usage(ctx, formatter)
        for paragraph in self.paragraphs:
            formatter.write("\n" + _wrapped(paragraph, formatter.width, "  "))
        if self.example:
            formatter.write(f"\nExample:\n{textwrap.indent(self.example, '  ')}\n")
        self.format_lists(ctx, formatter, whole)

    def format_lists(self, ctx: click.Context, formatter: click.HelpFormatter, whole: bool) -> None:
        if whole or not self.first:
            for topic, flags in self.flags_by_topic().items():
                _write_rows(formatter, topic, (FlagHelp.of(option).row(False) for option in flags))
            return
        by_name = {option.name: option for option in self.flags}
        rows = [FlagHelp.of(by_name[name]).row(True) for name in self.first]
        more = "--help-all", f"Show all {len(self.flags)} flags, in full and by topic."
        _write_rows(formatter, "Options", [*rows, more])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        others = {name for option in self.flags for name in option.opts[1:]}
        found = [item for item in super().shell_complete(ctx, incomplete) if item.value not in others]
        if self.first and incomplete and "--help-all".startswith(incomplete):
            found.append(CompletionItem("--help-all", help="Show every flag."))
        return found

    def _print_all_help(self, ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not ctx.resilient_parsing:
            self.format_help(ctx, formatter := ctx.make_formatter(), whole=True)
            click.echo(formatter.getvalue(), nl=False)
            ctx.exit()


class Group(Command, click.Group):
    command_class = Command

    def commands_by_topic(self) -> dict[str, list[click.Command]]:
        """The top command's commands are under their topics. Any others are under "Commands"."""
        left = dict(self.commands)
        topics = COMMAND_TOPICS if self.name == "swarmnode" else {}
        found = {topic: [left.pop(name) for name in names.split()] for topic, names in topics.items()}
        return found | ({"Commands": list(left.values())} if left else {})

    def usage_words(self) -> list[str]:
        return ["COMMAND", "[OPTIONS]"]

    def format_lists(self, ctx: click.Context, formatter: click.HelpFormatter, whole: bool) -> None:
        for topic, commands in self.commands_by_topic().items():
            rows = [(str(one.name), one.get_short_help_str()) for one in commands]
            _write_rows(formatter, topic, rows, max(map(len, self.commands)))
        super().format_lists(ctx, formatter, whole)
        formatter.write(f"\n`{ctx.command_path} COMMAND --help` explains a command.\n")


def command(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command, **options)


def group(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Group]:
    return click.group(name, cls=Group, **options)


def _write_rows(
    formatter: click.HelpFormatter, heading: str, rows: Iterable[tuple[str, str]], columns: int | None = None
) -> None:
    """Not click's `write_dl`, which breaks lines inside a flag's name."""
    rows = list(rows)
    columns = columns or min(_NAME_COLUMNS, max(len(name) for name, _ in rows))
    formatter.write(f"\n{heading}:\n")
    for name, text in rows:
        lines = _wrapped(text, formatter.width, " " * (columns + 4))
        formatter.write(f"  {name}\n{lines}" if len(name) > columns else f"  {name}{lines[len(name) + 2 :]}")


def _wrapped(text: str, width: int, indent: str) -> str:
    wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False, break_long_words=False)
    return wrapper.fill(text) + "\n"
