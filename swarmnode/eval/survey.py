"""Checks tasks without a model: counts their questions, and tests whether their scores can be trusted.

A `TaskReport` is what `tasks check --json` prints for a task. Scores are of up to 2,000 rows, or of 200
generated questions.

- questions, duplicates: the rows, and those that repeat an earlier question.
- answer_format, answer_check: what a swarm would choose. sample: the first three rows.
- has_true_answers, true_answers_pass: whether there are true answers, and whether they score full marks.
- empty_score, constant_score: the mean score of an empty reply, and of the best constant reply.
- spellings: the share of true answers that stay right when boxed, bold, between $ signs, stated or after
  ####.
- faults: what is wrong, in words. With --strict, any fault gives exit code 1.
- pass_rate, useful_groups: with --model, its mean score and the share of its groups whose scores differ.
- verdict: with --model, "gameable" if a constant reply scores 0.6 or an empty one 0.1. Otherwise "too easy"
  if the pass rate is over 0.9, "too hard" or "too easy" if under 10% of groups are useful, and else
  "suitable".
"""

import json
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import NotRequired, TypedDict

from swarmnode.data.row_stats import count_repeats
from swarmnode.data.rows import Rows
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.python.env_task import PythonEnvTask
from swarmnode.envs.python.task import PythonTask
from swarmnode.envs.rewards.judge import NoVerdict
from swarmnode.envs.task import Task
from swarmnode.envs.taskset import TaskSet, any_question, draw_level
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.types import Question, Turn

_ROWS_SCORED, _QUESTIONS_GENERATED = 2000, 200
_SPELLINGS_SCORED = 100
# How models write an answer. Each must score as the answer itself does.
_SPELLINGS = ("\\boxed{ANSWER}", "**ANSWER**", "$ANSWER$", "The answer is ANSWER.", "#### ANSWER")
_SCORED_IF_SLOW = {"math": 100, "reward": 100, "environment": 100, "code": 50, "rubric": 5}
_COMMONEST = 5
_GUESSES = ("0", "yes", "I do not know")
# The limit is above 0.5, which a constant answer scores on a sound yes-or-no task.
_GAMEABLE_CONSTANT, _GAMEABLE_EMPTY = 0.6, 0.1
_SPELT_RIGHT = 0.9  # below 1, because an answer may itself contain the $ or * that a spelling adds


class TaskReport(TypedDict):
    questions: int
    duplicates: int
    answer_check: str
    sample: list[dict[str, str]]
    answer_format: str
    has_true_answers: bool
    true_answers_pass: bool
    spellings: dict[str, float]
    faults: list[str]
    empty_score: float
    constant_score: float
    pass_rate: NotRequired[float]  # only with a model, like the next two fields
    useful_groups: NotRequired[float]
    verdict: NotRequired[str]


@dataclass(frozen=True)
class TaskSample:
    """Some questions of one task: evenly spread rows, or those of fixed seeds."""

    entry: TaskEntry
    task: Task
    questions: list[Question]

    @classmethod
    def of(cls, entry: TaskEntry, task: Task, count: int | None = None) -> "TaskSample":
        if isinstance(task, FileTask):
            return cls(entry, task, list(islice(task.rows_spread_evenly(), count or _ROWS_SCORED)))
        dice, places = Dice("survey", entry.id), range(count or _QUESTIONS_GENERATED)
        return cls(entry, task, [any_question(entry, task, draw_level(entry, dice), dice) for _ in places])

    @property
    def answer_check(self) -> str:
        if self.entry.rubric:
            return "rubric"
        if isinstance(self.task, FileTask):
            return self.task.rows.check
        if isinstance(self.task, PythonEnvTask):
            return "environment"
        if isinstance(self.task, PythonTask):
            return "custom" if self.task.has_scorer else "text"
        return "built-in"

    def first(self, count: int) -> list[dict[str, str]]:
        """The first questions and their answers, for display. Of several right answers, one is shown."""
        if isinstance(self.task, FileTask):
            rows = self.task.rows
            return [_shown(rows, row) for row in range(min(count, len(rows)))]
        return [{"question": one.text, "answer": one.answer} for one in self.questions[:count]]

    def hashes(self) -> "array[int]":
        if isinstance(self.task, FileTask):
            rows = self.task.rows
            return array("q", (hash(rows.read(row)[0]) for row in range(len(rows))))
        return array("q", (hash(question.hash) for question in self.questions))

    @property
    def has_answers(self) -> bool:
        return any(question.answer for question in self.questions)

    def score(
        self, tasks: TaskSet, constant: str | None, spelling: str = "ANSWER", most: int | None = None
    ) -> float:
        """The mean score for replying `constant` to every question, or the true answer if it is None.

        A reply on which the scorer fails counts as 0, so that the fault shows. If a judge fails, the reply is
        left out, because that says nothing about the task.
        """
        rewards, failure = list[float](), ""
        for question in [one for one in self.questions if one.answer or constant is not None][:most]:
            answer = spelling.replace("ANSWER", question.answer if constant is None else constant)
            text, runner = self.task.write(answer, tasks.format), tasks.start(question)
            if spelling != "ANSWER":  # the spelling replaces the answer format's own box
                text = text.replace(f"\\boxed{{{answer}}}", answer)
            try:
                while not runner.over:
                    runner.step(Turn(text, True))
                rewards.append(tasks.all_scored([runner.episode()])[0].reward)
            except NoVerdict as error:
                failure = str(error)
            except Unscorable:
                rewards.append(0.0)
        if not rewards:
            raise SwarmnodeError("These tasks cannot be checked without the judge's verdicts.", failure)
        return fmean(rewards)

    def best_constant(self, tasks: TaskSet) -> float:
        common = Counter(question.answer for question in self.questions).most_common(_COMMONEST)
        most = _SCORED_IF_SLOW.get("code" if self.entry.sandbox else self.answer_check)
        return max(self.score(tasks, guess, most=most) for guess in {*dict(common), *_GUESSES})


def _shown(rows: Rows, row: int) -> dict[str, str]:
    (question, answers), extras = rows.read(row), rows.extras(row)
    others = {name: value for name, value in extras.columns.items() if name != "prompt"}
    shown = {"question": question, "answer": answers[0] if answers else ""}
    if others and not answers:
        shown["answer"] = json.dumps(others, ensure_ascii=False)
    context = "\n".join(f"{role}: {text}" for role, text in extras.context)
    return shown | {"context": context} if context else shown


def survey(samples: Sequence[TaskSample], tasks: TaskSet) -> TaskReport:
    """One report on all the tasks. Their counts are added, and their scores averaged by task weight."""
    hashes, weights = [one.hashes() for one in samples], [one.entry.weight for one in samples]
    answered = [one for one in samples if one.has_answers]
    plain = [one for one in answered if one.task.has_plain_answers]
    report: TaskReport = {
        "questions": sum(map(len, hashes)),
        "duplicates": sum(map(count_repeats, hashes)),
        "answer_check": ", ".join(dict.fromkeys(one.answer_check for one in samples)),
        "sample": [row for one in samples for row in one.first(3)][:3],
        "answer_format": tasks.manifest.answer_format,
        "has_true_answers": bool(answered),
        "true_answers_pass": all(one.score(tasks, None) == 1 for one in answered),
        "spellings": {
            spelling: min(one.score(tasks, None, spelling, _SPELLINGS_SCORED) for one in plain)
            for spelling in _SPELLINGS
            if plain
        },
        "faults": [],
        "empty_score": fmean([one.score(tasks, "") for one in samples], weights),
        "constant_score": fmean([one.best_constant(tasks) for one in samples], weights),
    }
    if not report["true_answers_pass"]:
        report["faults"].append("true answers do not all score full marks")
    # The exact check and a user's own scorer may demand one spelling on purpose.
    is_strict = any(one.answer_check in ("exact", "custom") for one in samples)
    if not is_strict and min(report["spellings"].values(), default=1) < _SPELT_RIGHT:
        report["faults"].append("right answers score 0 as models write them")
    if is_gameable(report):
        report["faults"].append("gameable")
    return report


def has_full_marks(report: TaskReport) -> bool:
    """Whether 1 is the best score. Users' reward functions and environments may use any scale."""
    return not any(check in report["answer_check"] for check in ("reward", "environment"))


def is_gameable(report: TaskReport) -> bool:
    pays = report["constant_score"] >= _GAMEABLE_CONSTANT or report["empty_score"] >= _GAMEABLE_EMPTY
    return pays and has_full_marks(report)
