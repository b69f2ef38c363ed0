"""A task made of an environment as users write them: `reset(seed)`, and then `step(text)`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from swarmnode.data.markup import after_thinking
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.task import Task
from swarmnode.types import Env, Message, Prompt, Question, Step


class MultiTurnTask(Task):
    """It keeps no episode's state, so that a lost worker or a restart loses nothing."""

    has_plain_answers = False
    id: str
    version: int
    hides_its_seed = False  # its opening is much the same for every seed, so the seed tells questions apart

    @abstractmethod
    def opening(self, level: int, seed: int) -> Sequence[Message]:
        """The last message is the user's. Raises NoQuestion."""

    @abstractmethod
    def play(self, level: int, seed: int, actions: Sequence[str]) -> Step:
        """What the last of these actions brings. Raises Unscorable."""

    def question(self, level: int, seed: int) -> Question:
        *context, last = self.opening(level, seed)
        hidden = f"{level}/{seed}" if self.hides_its_seed else ""
        return Question(self.id, self.version, level, seed, last.content, "", tuple(context), hidden=hidden)

    def env(self, question: Question, format: AnswerFormat) -> Env:
        return _Episode(self, question, format)


@dataclass
class _Episode:
    task: MultiTurnTask
    question: Question
    format: AnswerFormat
    actions: list[str] = field(default_factory=list)

    def reset(self, seed: int) -> Prompt:
        return (self.format.instructing("") if self.format.is_one_line else self.format).prompt(self.question)

    def step(self, text: str) -> Step:
        action = self.format.extract(text if self.format.thinking else after_thinking(text))
        self.actions.append((action or "").strip())
        step = self.task.play(self.question.level, self.question.seed, self.actions)
        return step._replace(done=step.done or len(self.actions) >= self.task.max_turns)
