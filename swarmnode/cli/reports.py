"""Formats tables, evaluations and leaderboards for the terminal."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal

import click
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from swarmnode.progress import counted
from swarmnode.protocol.names import nickname

if TYPE_CHECKING:
    from swarmnode.eval.compare import Evaluation
    from swarmnode.eval.heldout import Gain
    from swarmnode.eval.labels import LabelReport
    from swarmnode.eval.standings import Measurement, Standings
    from swarmnode.protocol.membership import Admission
    from swarmnode.storage.records import KnownMember

_LABELS_SHOWN = 5
_NARROWEST_HEADING = 8


def grid(rows: Iterable[Sequence[str]]) -> Table:
    """A table with no headings or borders, whose cells are never read as markup."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def aligned(rows: Iterable[Sequence[str]]) -> str:
    """Plain text in columns. Lines are never wrapped, so that an address can be copied or piped whole."""
    lines = Console(width=10**6).render_lines(grid(rows), pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a name and then figures in each row."""
    table, rows = Table(box=box.SIMPLE_HEAD, collapse_padding=True), list(rows)
    table.add_column(headings[0], overflow="fold")
    for place, heading in enumerate(headings[1:], 1):
        width = max([_NARROWEST_HEADING, *(len(row[place]) for row in rows)])
        table.add_column(
            textwrap.fill(heading, width, break_long_words=False), justify="right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    console.print(table)


def print_evaluation(result: "Evaluation") -> None:
    is_accuracy, is_compared = bool(result["pass_at"]), bool(result["started_from"])
    models: list[Literal["base", "trained"]] = ["base", "trained"] if is_compared else ["trained"]
    table = Table(
        "Task",
        title=Text(f"{result['model']} after round {result['round']}" if is_compared else result["model"]),
        caption=f"{'Accuracy in percent' if is_accuracy else 'Mean reward'}, with 95% intervals",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    modes = list(result["overall"]["trained"])
    headings = [f"{model}\n{mode}" for mode in modes for model in models]
    for heading in (*headings, "best\nconstant"):
        table.add_column(heading, justify="right")
    levels = {f"level {level}": block for level, block in result["levels"].items()}
    # With one level or one task, those rows would only repeat another.
    by_level, overall = levels if len(levels) > 1 else {}, {"all": result["overall"]}
    for section in (result["tasks"], by_level, overall if len(result["tasks"]) > 1 else {}):
        for name, block in section.items():
            scores = (block[model][mode] for mode in modes for model in models)
            cells = (_with_interval(one["accuracy"], one["interval"], is_accuracy) for one in scores)
            table.add_row(name, *cells, f"{100 * block['constant']:.0f}")
        table.add_section()
    Console(highlight=False).print(table)
    console = Console(highlight=False, soft_wrap=True)
    measure, style = ("accuracy", ".1%") if is_accuracy else ("reward", ".3f")
    console.print(f"Mean {modes[0]} {measure}: {_by_model(result, style)}.")
    if is_compared:
        if result["started_from"] != "the base model":
            console.print(Text(f"The base is {result['started_from']}."))
        console.print(_gain_text(result["overall"]["gain"][modes[0]], is_accuracy))
    shares = {
        f"pass@{k}": {model: found[k]["accuracy"] for model, found in result["pass_at"].items()}
        for k in list(result["pass_at"].get("trained", ()))[1:]
    }
    for name, share in (shares | {"Cut off": result["cut_off"], "No answer": result["unanswered"]}).items():
        console.print(f"{name}: {_by_model(share, '.1%')}.")
    for task, report in result["by_label"].items():
        _print_labels(task, report)


def _by_model(figures: Mapping[str, object], style: str) -> str:
    if "base" not in figures:
        return format(figures["trained"], style)
    return f"{figures['base']:{style}} base, {figures['trained']:{style}} trained"


def _gain_text(gain: "Gain", is_accuracy: bool) -> str:
    scale, style, unit = (100, "+.1f", " points") if is_accuracy else (1, "+.3f", "")
    text = f"Gain on the same questions: {scale * gain['gain']:{style}}{unit}"
    if not gain["interval"]:
        return f"{text}."
    if gain["interval"][0] == gain["interval"][1]:
        return f"{text}. It is the same on every question, so there is no interval."
    low, high = (format(scale * end, style) for end in gain["interval"])
    return f"{text}, with a 95% interval from {low} to {high}."


def _print_labels(task: str, report: "LabelReport") -> None:
    """Prints the first few labels and confusions. They are quoted, so that no text can drive the terminal."""
    click.echo(f"Greedy accuracy by label of {task}, weakest first:")
    for label, score in islice(report["labels"].items(), _LABELS_SHOWN):
        shares = _by_model(score, ".0%")
        click.echo(f"  {label!r}: {shares}, on {counted(score['questions'], 'question')}")
    if report["confusions"]:
        click.echo("Commonest confusions:")
    for one in report["confusions"][:_LABELS_SHOWN]:
        click.echo(f"  {one['true']!r} answered as {one['given'][:80]!r}: {counted(one['count'], 'time')}")


def print_leaderboard(board: "Standings") -> None:
    def checked(row: "Measurement") -> str:
        if row["accuracy"] is None or not row["interval"]:
            return ""
        return _with_interval(row["accuracy"], row["interval"], board["is_accuracy"])

    caption = "* Self-reported. Verified: its groups that this node checked. Taught: those that others used."
    table = Table(caption=caption, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for heading in ("", "Node", "Model", "Checked", "Round", "Held out*", "Verified", "Taught*"):
        justify: JustifyMethod = "left" if heading in ("Node", "Model") else "right"
        table.add_column(heading, justify=justify, overflow="fold")
    for row in board["members"]:
        claims = row["self_reported"]
        table.add_row(
            str(row["rank"] or ""),
            Text(row["name"]),
            Text((row["model"] or "").rpartition("/")[2]),
            checked(row),
            f"{claims['round'] or 0}*" if row["checked_round"] is None else str(row["checked_round"]),
            "" if claims["heldout"] is None else f"{claims['heldout']:.0%}*",
            str(row["verified"] or 0),
            f"{claims['used']}*",
        )
    for base in board["bases"]:
        table.add_row("", "(base)", Text((base["model"] or "").rpartition("/")[2]), checked(base))
    console = Console(highlight=False)
    console.print(table)
    if board["questions"]:
        measure = "accuracy in percent" if board["is_accuracy"] else "mean reward"
        console.print(f"Checked: {measure} on {board['questions']} held-out questions, with 95% intervals.")
    else:
        click.echo("No adapter was measured. A member offers its own with `swarmnode join --publish`.")
    for row in board["members"]:
        if row["problem"]:
            console.print(Text(f"{row['name']} is not ranked: {row['problem']}"), soft_wrap=True)


def print_shut_out(admission: "Admission", known: Iterable["KnownMember"]) -> None:
    """Names the members that the swarm's rules keep off the leaderboard."""
    if (listed := admission.allow_list_size) is not None:
        click.echo(f"An allow list is in force, with {counted(listed, 'peer')} on it.")
    for one in known:
        if not admission.admits(one.peer_id):
            why = "is banned" if one.peer_id in admission.banned else "is not on the allow list"
            click.echo(f"{one.name or nickname(one.peer_id)} {why}, so it is not ranked.")


def _with_interval(value: float, interval: Sequence[float], in_percent: bool) -> str:
    low, high = interval
    if not in_percent:
        return f"{value:.2f} [dim]\u00b1{high - value:.2f}[/dim]"
    span = f"({100 * low:.0f}-{100 * high:.0f})"
    return f"{100 * value:.0f} [dim]{span:>8}[/dim]"
