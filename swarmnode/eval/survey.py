"""What can be told about tasks without a model: their size, and whether their scores can be trusted."""

from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import NotRequired, TypedDict

from swarmnode.data.importing import count_repeats
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.python.task import PythonTask
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.task import Task
from swarmnode.envs.taskset import any_question, draw_level
from swarmnode.errors import Unscorable
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.types import Question

_ROWS_SCORED, _QUESTIONS_GENERATED = 2000, 200
_COMMONEST = 5
_GUESSES = ("0", "yes", "I do not know")
# A balanced yes-or-no task gives a constant one half, and is sound.
_GAMEABLE_CONSTANT, _GAMEABLE_EMPTY = 0.6, 0.1


class TaskReport(TypedDict):
    questions: int
    duplicates: int
    answer_check: str
    sample: list[dict[str, str]]
    true_answers_pass: bool
    empty_score: float
    constant_score: float
    pass_rate: NotRequired[float]  # this and the next two need a model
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
            return cls(entry, task, list(islice(task.spread(), count or _ROWS_SCORED)))
        dice, places = Dice("survey", entry.id), range(count or _QUESTIONS_GENERATED)
        return cls(entry, task, [any_question(entry, task, draw_level(entry, dice), dice) for _ in places])

    @property
    def answer_check(self) -> str:
        if isinstance(self.task, FileTask):
            return self.task.rows.check
        if isinstance(self.task, PythonTask):
            return "custom" if self.task.has_scorer else "text"
        return "built-in"

    def first(self, count: int) -> list[dict[str, str]]:
        """A file's first rows as they were read, with the first of several answers."""
        if isinstance(self.task, FileTask):
            rows = map(self.task.rows.read, range(min(count, len(self.task.rows))))
            return [{"question": question, "answer": answers[0]} for question, answers in rows]
        return [{"question": one.text, "answer": one.answer} for one in self.questions[:count]]

    def hashes(self) -> "array[int]":
        if isinstance(self.task, FileTask):
            rows = self.task.rows
            return array("q", (hash(rows.read(row)[0]) for row in range(len(rows))))
        return array("q", (hash(question.text) for question in self.questions))

    def score(self, style: AnswerFormat, constant: str | None) -> float:
        """The mean score of one answer to every question, or with None, of the true answers.

        What cannot be scored earns nothing here, so true answers that make the scorer fail are noticed.
        """
        total = 0.0
        for question in self.questions:
            given = style.extract(style.write(question.answer if constant is None else constant))
            with suppress(Unscorable):
                total += 0.0 if given is None else self.task.check(question, given)
        return total / len(self.questions)

    def best_constant(self, style: AnswerFormat) -> float:
        common = Counter(question.answer for question in self.questions).most_common(_COMMONEST)
        return max(self.score(style, guess) for guess in {*dict(common), *_GUESSES})


def survey(samples: Sequence[TaskSample], style: AnswerFormat) -> TaskReport:
    """Of several tasks, counts are sums and scores are weighted means."""
    hashes, weights = [one.hashes() for one in samples], [one.entry.weight for one in samples]
    return {
        "questions": sum(map(len, hashes)),
        "duplicates": sum(map(count_repeats, hashes)),
        "answer_check": ", ".join(dict.fromkeys(one.answer_check for one in samples)),
        "sample": [row for one in samples for row in one.first(3)][:3],
        "true_answers_pass": all(one.score(style, None) == 1 for one in samples),
        "empty_score": fmean([one.score(style, "") for one in samples], weights),
        "constant_score": fmean([one.best_constant(style) for one in samples], weights),
    }


def is_gameable(report: TaskReport) -> bool:
    return report["constant_score"] >= _GAMEABLE_CONSTANT or report["empty_score"] >= _GAMEABLE_EMPTY
