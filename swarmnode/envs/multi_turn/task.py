"""Adapts a multi-turn environment, with `reset(seed)` and `step(text)`, to the Task interface."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from swarmnode.data.answers.markup import after_thinking
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.task import Task
from swarmnode.types import Message, Prompt, Question, QuestionEnv, Step


class MultiTurnTask(Task):
    """A task of several turns. It keeps no episode state, so a lost worker or a restart loses nothing."""

    has_plain_answers = False
    id: str
    version: int
    hides_its_seed = False  # True if most seeds open alike, so that the seed must tell questions apart

    @abstractmethod
    def opening(self, level: int, seed: int) -> Sequence[Message]:
        """The messages that start an episode, ending with the user's. Raises NoQuestion."""

    @abstractmethod
    def play(self, level: int, seed: int, actions: Sequence[str]) -> Step:
        """The result of the last of `actions`, played after the others. Raises Unscorable."""

    def question(self, level: int, seed: int) -> Question:
        *context, last = self.opening(level, seed)
        hidden = f"{level}/{seed}" if self.hides_its_seed else ""
        return Question(self.id, self.version, level, seed, last.content, "", tuple(context), hidden=hidden)

    def env(self, question: Question, format: AnswerFormat) -> QuestionEnv:
        return _Episode(self, question, format)


@dataclass
class _Episode:
    task: MultiTurnTask
    question: Question
    format: AnswerFormat
    actions: list[str] = field(default_factory=list)

    def reset(self, seed: int) -> Prompt:
        return (self.format.with_instruction("") if self.format.is_one_line else self.format).prompt(
            self.question
        )

    def step(self, text: str) -> Step:
        action = self.format.extract(text if self.format.thinking else after_thinking(text))
        self.actions.append((action or "").strip())
        step = self.task.play(self.question.level, self.question.seed, self.actions)
        return step._replace(done=step.done or len(self.actions) >= self.task.max_turns)
