"""`swarmnode tasks`: seeing what tasks there are, and checking one's own before training on them."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from swarmnode.cli.help import group
from swarmnode.cli.logs import to_standard_error
from swarmnode.cli.options import HARDWARE_OPTIONS, SCORING_OPTIONS, json_option, print_json, setting_options
from swarmnode.config.models import READING_FLAGS
from swarmnode.config.settings import load_settings
from swarmnode.storage.blobs import BlobStore

if TYPE_CHECKING:
    from swarmnode.eval.survey import TaskReport

_ADVICE = {
    "suitable": "enough groups have both right and wrong answers.",
    "too hard": "the model is hardly ever right. Add easier questions, or use a larger model.",
    "too easy": "the model is nearly always right. Add harder questions.",
    "gameable": "a constant or empty answer scores well. Balance the answers, or tighten the scorer.",
}
_name = click.argument("name", metavar="TASKS")


@group()
def tasks() -> None:
    """See how a file or a task is read and scored."""


@tasks.command("list", example="swarmnode tasks list")
@json_option
def list_tasks(as_json: bool) -> None:
    """List the built-in tasks, and those of installed packages."""
    from swarmnode.cli.reports import aligned
    from swarmnode.envs.catalog import list_tasks

    found = list_tasks()
    if as_json:
        print_json({"tasks": found})
        return
    rows = []
    for task in found:
        levels = task["levels"] or []
        span = f"levels {levels[0]}-{levels[-1]}" if len(levels) > 1 else ""
        lacking = f"not installed: {task['advice']}" if task["advice"] else ""
        rows.append((task["name"], task["source"] or "", lacking or span))
    click.echo(aligned(rows))


@tasks.command(example="swarmnode tasks show tickets.csv")
@_name
@click.option(
    "--questions",
    type=click.IntRange(1),
    default=3,
    metavar="N",
    help="Questions to print of each task. Default: 3.",
)
@setting_options(*READING_FLAGS, "reward")
@json_option
def show(name: str, questions: int, as_json: bool, **flags: Any) -> None:
    """Print the first questions of a task, with their answers.

    TASKS is a file, a data set, a .py task or a built-in task, as for `join --tasks`.
    """
    from swarmnode.envs.catalog import open_named_tasks
    from swarmnode.eval.survey import TaskSample

    settings = load_settings(flags | {"tasks": name})
    with _scratch_store() as store:
        samples = [
            TaskSample.of(*found, questions) for found in open_named_tasks(settings.tasks, settings, store)
        ]
        shown = [(one.entry.id, one.answer_check, one.first(questions)) for one in samples]
    if as_json:
        print_json({"tasks": [{"name": id, "answer_check": how, "sample": rows} for id, how, rows in shown]})
        return
    for id, how, rows in shown:
        _print_lines([f"{id} (answer check: {how})", *_sample_lines(rows)])


@tasks.command(
    example="swarmnode tasks check tickets.csv",
    first=("model", "questions", "question_column", "answer_column", "answer_check", "strict", "as_json"),
)
@_name
@click.option(
    "--model",
    metavar="MODEL",
    help="Also ask this model, to see whether the task is too easy or too hard for it. Give a Hugging Face "
    "name or a folder.",
)
@click.option(
    "--questions",
    type=click.IntRange(1),
    default=32,
    metavar="N",
    help="Questions to ask the model. Default: 32.",
)
@click.option("--strict", is_flag=True, help="Exit with code 1 if the report has a fault.")
@setting_options("max_new_tokens", help="The longest reply, in tokens. Default: chosen from the tasks.")
@setting_options(*SCORING_OPTIONS, "group_size", *HARDWARE_OPTIONS)
@json_option
def check(name: str, model: str | None, questions: int, strict: bool, as_json: bool, **flags: Any) -> None:
    """Find faults in a task before you train on it.

    TASKS is a file, a data set, a .py task or a built-in task, as for `join --tasks`. The report shows how it
    is read, whether its own answers score full marks, and whether an empty or constant reply scores well.
    """
    from swarmnode.eval.task_check import check_tasks

    # Ignore SWARMNODE_MODEL, so that a check without --model never downloads a model.
    settings = load_settings(flags | {"tasks": name}).model_copy(update={"model": model})
    with _scratch_store() as store:
        report = check_tasks(settings, store, questions)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if strict and report["faults"]:
        sys.exit(1)


@tasks.command(
    example="swarmnode tasks score tickets.csv replies.jsonl",
    first=("question_column", "answer_column", "answer_check", "reward", "as_json"),
)
@_name
@click.argument("answers", metavar="ANSWERS")
@setting_options(*SCORING_OPTIONS)
@json_option
def score(name: str, answers: str, as_json: bool, **flags: Any) -> None:
    """Score replies that you wrote, as training would.

    TASKS is as for `join --tasks`. ANSWERS is a file whose lines are like {"row": 0, "completion": "..."},
    with rows counted from 0. For an episode of several turns, the completion is a list of them.
    """
    from swarmnode.eval.scoring import score_answers

    with _scratch_store() as store:
        report = score_answers(load_settings(flags | {"tasks": name}), store, answers)
    if as_json:
        print_json(report)
        return
    scores = [one for one in report["scores"] if one is not None]
    _print_lines(["not verifiable" if one is None else f"{one:g}" for one in report["scores"]])
    click.echo(f"The mean of {len(scores):,} scores is {fmean(scores or [0]):.4g}.", err=True)


def _print_report(report: "TaskReport") -> None:
    from swarmnode.cli.reports import aligned
    from swarmnode.eval.survey import has_full_marks, is_gameable

    style = ".1%" if has_full_marks(report) else ".3g"
    rows = {
        "Questions": f"{report['questions']:,}, of which {report['duplicates']:,} repeat an earlier one",
        "Answer check": report["answer_check"],
    }
    if report["has_true_answers"]:
        rows["True answers"] = f"{'score' if report['true_answers_pass'] else 'DO NOT all score'} full marks"
    if refused := [spelling for spelling, share in report["spellings"].items() if share < 1]:
        rows["Spellings"] = f"NOT always right: {', '.join(refused)}"
    elif report["spellings"]:
        rows["Spellings"] = "boxed, bold and stated are right"
    rows["Empty answer"] = f"scores {report['empty_score']:{style}}"
    rows["Best constant"] = f"scores {report['constant_score']:{style}}"
    if "environment" in report["answer_check"]:
        rows["Replay"] = "episodes were the same in two processes"
    if "pass_rate" in report:
        rows["Pass rate"] = f"{report['pass_rate']:{style}}"
        rows["Useful groups"] = f"{report['useful_groups']:.0%}"
    if verdict := "gameable" if is_gameable(report) else report.get("verdict"):
        rows["Verdict"] = f"{verdict}: {_ADVICE[verdict]}"
    _print_lines([*_sample_lines(report["sample"]), aligned(rows.items())])


@contextmanager
def _scratch_store() -> Iterator[BlobStore]:
    """A temporary store for the task's files. While it is open, the log goes to standard error."""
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
    """Prints a user's text, escaping terminal codes and characters that the terminal cannot show."""
    text = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in "\n".join(lines))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
