"""`swarmnode tasks`: seeing what tasks there are, and checking one's own before training on them."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from swarmnode.cli.logs import to_standard_error
from swarmnode.cli.options import READING_OPTIONS, SCORING_OPTIONS, json_option, setting_options
from swarmnode.config.settings import load_settings
from swarmnode.storage.blobs import BlobStore

if TYPE_CHECKING:
    from swarmnode.eval.survey import TaskReport

_FORMAT = 1
_ADVICE = {
    "suitable": "enough groups have both right and wrong answers.",
    "too hard": "the model is hardly ever right. Add easier questions, or use a larger model.",
    "too easy": "the model is nearly always right. Add harder questions.",
    "gameable": "a constant or empty answer scores well. Balance the answers, or tighten the scorer.",
}
_name = click.argument("name", metavar="FILE_OR_NAME")


@click.group()
def tasks() -> None:
    """List, show, check and score tasks, built-in or your own."""


@tasks.command("list")
@json_option
def list_tasks(as_json: bool) -> None:
    """List the built-in tasks, and those of installed packages."""
    from swarmnode.envs.catalog import listing

    found = listing()
    if as_json:
        _print_json({"tasks": found})
        return
    for task in found:
        levels = task["levels"] or []
        span = f"levels {levels[0]}-{levels[-1]}" if len(levels) > 1 else ""
        lacking = f"not installed: {task['advice']}" if task["advice"] else ""
        click.echo(f"{task['name']:<25} {task['source']:<13} {lacking or span}".rstrip())


@tasks.command()
@_name
@click.option("--questions", type=click.IntRange(1), default=3, metavar="N", help="Of each task. Default: 3.")
@setting_options(*READING_OPTIONS, "reward")
@json_option
def show(name: str, questions: int, as_json: bool, **flags: Any) -> None:
    """Print the first questions of a file or task, with their answers."""
    from swarmnode.envs.catalog import gather
    from swarmnode.eval.survey import TaskSample

    settings = load_settings(flags | {"tasks": name})
    with _scratch_store() as store:
        samples = [TaskSample.of(*found, questions) for found in gather(settings.tasks, settings, store)]
        shown: list[dict[str, Any]] = [
            {"name": one.entry.id, "answer_check": one.answer_check, "sample": one.first(questions)}
            for one in samples
        ]
    if as_json:
        _print_json({"tasks": shown})
        return
    for task in shown:
        _print_lines(
            [f"{task['name']} (answer check: {task['answer_check']})", *_sample_lines(task["sample"])]
        )


@tasks.command()
@_name
@click.option("--model", metavar="MODEL", help="Also ask this model: a hub name or a folder.")
@click.option("--questions", type=click.IntRange(1), default=32, metavar="N", help="To ask it. Default: 32.")
@click.option("--strict", is_flag=True, help="Exit with 1 if it finds a fault.")
@setting_options(*SCORING_OPTIONS, "group_size", "max_new_tokens", "device", "threads")
@json_option
def check(name: str, model: str | None, questions: int, strict: bool, as_json: bool, **flags: Any) -> None:
    """Report how a file or task is read and scored, and how hard a model finds it."""
    from swarmnode.eval.task_check import check_tasks

    # SWARMNODE_MODEL is for the node: a plain check must not start a download.
    settings = load_settings(flags | {"tasks": name}).model_copy(update={"model": model})
    with _scratch_store() as store:
        report = check_tasks(settings, store, questions)
    if as_json:
        _print_json(report)
    else:
        _print_report(report)
    sys.exit(strict and bool(report["faults"]))


@tasks.command()
@_name
@click.argument("answers", metavar="ANSWERS")
@setting_options(*SCORING_OPTIONS)
@json_option
def score(name: str, answers: str, as_json: bool, **flags: Any) -> None:
    """Score completions as a swarm would.

    Each line of ANSWERS is like {"row": 0, "completion": "..."}, with rows counted from 0. For an episode of
    several turns, the completion is a list of them.
    """
    from swarmnode.eval.scoring import score_answers

    with _scratch_store() as store:
        report = score_answers(load_settings(flags | {"tasks": name}), store, answers)
    if as_json:
        _print_json(report)
        return
    scores = [one for one in report["scores"] if one is not None]
    _print_lines(["not verifiable" if one is None else f"{one:g}" for one in report["scores"]])
    click.echo(f"The mean of {len(scores):,} scores is {fmean(scores or [0]):.4g}.", err=True)


def _print_report(report: "TaskReport") -> None:
    from swarmnode.eval.survey import has_full_marks, is_gameable

    refused = [spelling for spelling, share in report["spellings"].items() if share < 1]
    style = ".1%" if has_full_marks(report) else ".3g"
    rows = {
        "Questions": f"{report['questions']:,}, of which {report['duplicates']:,} repeat an earlier one",
        "Answer check": report["answer_check"],
        "True answers": "score full marks" if report["true_answers_pass"] else "DO NOT all score full marks",
        "Spellings": f"NOT always right: {', '.join(refused)}"
        if refused
        else "boxed, bold and stated are right",
        "Empty answer": f"scores {report['empty_score']:{style}}",
        "Best constant": f"scores {report['constant_score']:{style}}",
    }
    if not report["spellings"]:
        del rows["Spellings"]
    if not report["has_true_answers"]:
        del rows["True answers"]
    if "environment" in report["answer_check"]:
        rows["Replay"] = "episodes were the same in two processes"
    if "pass_rate" in report:
        rows |= {
            "Pass rate": f"{report['pass_rate']:{style}}",
            "Useful groups": f"{report['useful_groups']:.0%}",
        }
    if verdict := "gameable" if is_gameable(report) else report.get("verdict"):
        rows["Verdict"] = f"{verdict}: {_ADVICE[verdict]}"
    _print_lines(
        [*_sample_lines(report["sample"]), *(f"{title:<15}{value}" for title, value in rows.items())]
    )


@contextmanager
def _scratch_store() -> Iterator[BlobStore]:
    """Looking at a task leaves nothing behind. What was read is told on standard error."""

    with (
        tempfile.TemporaryDirectory(prefix="swarmnode-", ignore_cleanup_errors=True) as folder,
        to_standard_error(),
    ):
        yield BlobStore(Path(folder))


def _sample_lines(rows: list[dict[str, str]]) -> Iterator[str]:
    for row in rows:
        if "context" in row:
            yield "     " + row["context"].replace("\n", "\n     ")
        yield "  Q: " + row["question"].replace("\n", "\n     ")
        yield "  A: " + row["answer"].replace("\n", "\n     ") + "\n" if row["answer"] else ""


def _print_lines(lines: list[str]) -> None:
    """A file's text may hold terminal codes, or letters that the terminal lacks."""
    text = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in "\n".join(lines))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def _print_json(report: Mapping[str, object]) -> None:
    click.echo(json.dumps({"format": _FORMAT, **report}, indent=2))
