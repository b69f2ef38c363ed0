"""A task whose questions are the rows of a stored file. A question's seed is its row, from 0."""

import math
from array import array
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from swarmnode.data.comparisons import is_right
from swarmnode.data.rows import Rows
from swarmnode.envs.dice import Dice
from swarmnode.envs.task import NoQuestion, Task
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.types import Question

_TRIES = 32
_GOLDEN_MILLIONTHS = 618_034


class FileTask(Task):
    def __init__(self, entry: TaskEntry, rows: Rows) -> None:
        self.rows, self._entry = rows, entry

    def question(self, level: int, seed: int) -> Question:
        if seed >= len(self.rows):
            raise NoQuestion(f"it has {len(self.rows)} rows")
        text, answers = self.rows.read(seed)
        # Every check reads a line break as a space, and the short formats have only one line.
        return Question(self._entry.id, self._entry.version, level, seed, text, answers[0].replace("\n", " "))

    def check(self, question: Question, given: str) -> float:
        return float(is_right(self.rows.check, self.rows.tolerance, self.rows.read(question.seed)[1], given))

    def spread(self) -> Iterator[Question]:
        """Every row once, in an order whose beginning covers even a sorted file evenly."""
        count = len(self.rows)
        stride = count * _GOLDEN_MILLIONTHS // 10**6
        while math.gcd(stride, count) != 1:
            stride += 1
        return (self.question(self._entry.levels[0], step * stride % count) for step in range(count))

    def can_train(self) -> bool:
        return not all(question.held_out for question in self.spread())

    def held_out(self, count: int) -> list[Question]:
        """Distinct questions: fewer than `count`, or none, if the file is small."""
        return list(islice(self._distinct_held_out(), count))

    def draw(self, dice: Dice) -> Question:
        """A training question, if `can_train`."""
        level = self._entry.levels[0]
        for _ in range(_TRIES):
            if not (question := self.question(level, dice.below(len(self.rows)))).held_out:
                return question
        return self.question(level, dice.choice(self._training_rows))

    def _distinct_held_out(self) -> Iterator[Question]:
        seen: set[bytes] = set()
        for question in self.spread():
            if question.held_out and question.hash not in seen:
                seen.add(question.hash)
                yield question

    @cached_property
    def _training_rows(self) -> "array[int]":
        return array("I", (question.seed for question in self.spread() if not question.held_out))
