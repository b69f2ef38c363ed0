"""What can be told about tasks without a model: their size, and whether their scores can be trusted."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any

from swarmnode.data.importing import count_repeats
from swarmnode.envs.catalog import AnyTask
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.python.task import PythonTask
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.task import Question
from swarmnode.envs.taskset import any_question, draw_level
from swarmnode.protocol.manifest import TaskEntry

_ROWS_SCORED, _QUESTIONS_GENERATED = 2000, 200
_COMMONEST = 5
_GUESSES = ("0", "yes", "I do not know")
# A balanced yes-or-no task gives a constant one half, and is sound.
_GAMEABLE_CONSTANT, _GAMEABLE_EMPTY = 0.6, 0.1


@dataclass(frozen=True)
class TaskSample:
    """Some questions of one task: evenly spread rows, or those of fixed seeds."""

    entry: TaskEntry
    task: AnyTask
    questions: list[Question]

    @classmethod
    def of(cls, entry: TaskEntry, task: AnyTask, count: int | None = None) -> "TaskSample":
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
        """The mean score of one answer to every question, or with None, of the true answers."""
        given = (
            style.extract(style.write(q.answer if constant is None else constant)) for q in self.questions
        )
        pairs = zip(self.questions, given, strict=True)
        return fmean(0.0 if text is None else self.task.check(question, text) for question, text in pairs)

    def best_constant(self, style: AnswerFormat) -> float:
        common = Counter(question.answer for question in self.questions).most_common(_COMMONEST)
        return max(self.score(style, guess) for guess in {*dict(common), *_GUESSES})


def survey(specimens: Sequence[TaskSample], style: AnswerFormat) -> dict[str, Any]:
    """Of several tasks, counts are sums and scores are weighted means."""
    hashes, weights = [one.hashes() for one in specimens], [one.entry.weight for one in specimens]
    return {
        "questions": sum(map(len, hashes)),
        "duplicates": sum(map(count_repeats, hashes)),
        "answer_check": ", ".join(dict.fromkeys(one.answer_check for one in specimens)),
        "sample": [row for one in specimens for row in one.first(3)][:3],
        "true_answers_pass": all(one.score(style, None) == 1 for one in specimens),
        "empty_score": fmean([one.score(style, "") for one in specimens], weights),
        "constant_score": fmean([one.best_constant(style) for one in specimens], weights),
    }


def is_gameable(report: dict[str, Any]) -> bool:
    return bool(report["constant_score"] >= _GAMEABLE_CONSTANT or report["empty_score"] >= _GAMEABLE_EMPTY)
