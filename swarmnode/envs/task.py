"""A task makes questions from seeds, and knows their answers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from swarmnode.data.numbers import trimmed
from swarmnode.envs.dice import Dice
from swarmnode.protocol.messages import QuestionRef

HELD_OUT_ONE_IN = 10


class NoQuestion(Exception):
    """A task has no question for this seed. The message is a clause that says why."""


@dataclass(frozen=True)
class Question:
    task: str
    version: int
    level: int
    seed: int
    text: str
    answer: str

    @cached_property
    def hash(self) -> bytes:
        return hashlib.sha256(self.text.encode()).digest()[:16]

    @property
    def held_out(self) -> bool:
        """Decided by the text alone, so no other seed, level or peer can bring it into training."""
        return int.from_bytes(self.hash) % HELD_OUT_ONE_IN == 0

    @property
    def ref(self) -> QuestionRef:
        return QuestionRef(
            task=self.task, version=self.version, level=self.level, seed=self.seed, hash=self.hash
        )


def same_words(question: Question, given: str) -> float:
    return float(trimmed(given) == trimmed(question.answer))


@dataclass(frozen=True)
class Task:
    """Any change to what `generate` returns needs a new `version`: peers compare question hashes."""

    id: str
    version: int
    levels: tuple[int, ...]
    generate: Callable[[Dice, int], tuple[str, int | str]]
    check: Callable[[Question, str], float] = same_words

    def question(self, level: int, seed: int) -> Question:
        text, answer = self.generate(Dice(self.id, self.version, level, seed), level)
        return Question(self.id, self.version, level, seed, text, str(answer))
