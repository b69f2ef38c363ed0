"""A task makes questions from seeds, and an environment for each question."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from swarmnode.data.answers.markup import after_thinking
from swarmnode.data.answers.numbers import read_number
from swarmnode.envs.dice import Dice
from swarmnode.envs.rewards.checks import Check
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.protocol.manifest import FormatName
from swarmnode.types import Prompt, Question, QuestionEnv, Step


class NoQuestion(Exception):
    """A task has no question for this seed. The message is a clause that says why."""


@dataclass(frozen=True)
class SingleTurnEnv:
    question: Question
    format: AnswerFormat
    check: Callable[[Question, str], float]

    def reset(self, seed: int) -> Prompt:
        """The prompt. `seed` is unused, since the question was made from it once for the whole group."""
        return self.format.prompt(self.question)

    def step(self, text: str) -> Step:
        given = self.format.extract(text if self.format.thinking else after_thinking(text))
        return Step({"answer": 0.0 if given is None else self.check(self.question, given)})


class Task(ABC):
    required_format: FormatName | None = None  # the answer format that the task needs; None if any will do
    max_turns = 1
    has_plain_answers = True  # the answer format extracts an answer from a reply, and `check` scores it
    has_successes = True  # a reward of 1 means a right answer

    @abstractmethod
    def question(self, level: int, seed: int) -> Question: ...

    def check(self, question: Question, given: str) -> float:
        """Scores an extracted answer. A task without plain answers scores in its `env` instead."""
        raise NotImplementedError

    def write(self, answer: str, format: AnswerFormat) -> str:
        """The shortest completion that gives this answer."""
        return format.write(answer)

    def env(self, question: Question, format: AnswerFormat) -> QuestionEnv:
        return SingleTurnEnv(question, format, self.check)


def check_text(question: Question, given: str) -> float:
    return float(Check("text", question.text).accepts([question.answer], given))


def check_number_or_text(question: Question, given: str) -> float:
    """The number check, with no tolerance, where the true answer is a number. Otherwise the text check."""
    name = "text" if read_number(question.answer) is None else "number"
    return float(Check(name, question.text).accepts([question.answer], given))


@dataclass(frozen=True)
class GeneratedTask(Task):
    """A task whose questions a function generates. Peers compare hashes, so changes need a new `version`."""

    id: str
    version: int
    levels: tuple[int, ...]
    generate: Callable[[Dice, int], tuple[str, int | str]]
    scorer: Callable[[Question, str], float] = check_number_or_text

    def question(self, level: int, seed: int) -> Question:
        text, answer = self.generate(Dice(self.id, self.version, level, seed), level)
        return Question(self.id, self.version, level, seed, text, str(answer))

    def check(self, question: Question, given: str) -> float:
        return self.scorer(question, given)
