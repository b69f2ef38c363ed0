"""What a node asks of its model. Text goes in and out; nothing here needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from swarmnode.errors import SwarmnodeError


@dataclass(frozen=True)
class Prompt:
    text: str
    opening: str = ""  # the words that the model's turn begins with
    stop: str | None = None  # a completion ends here, or at the model's end token


@dataclass(frozen=True)
class Sample:
    """A completion. Only those that this policy drew itself have tokens and log-probabilities."""

    text: str
    finished: bool
    tokens: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    taught: bool = True  # if not, only its reward counts, towards the others' advantages
    unchecked: int = 0  # leading characters that no scorer has read; they are taught only where likely


@dataclass(frozen=True)
class Lesson:
    prompt: Prompt
    samples: Sequence[Sample]
    rewards: Sequence[float]

    @property
    def flat(self) -> bool:
        """Equal rewards give every completion zero advantage, so there is nothing to learn."""
        return min(self.rewards) == max(self.rewards)


@dataclass(frozen=True)
class StepReport:
    trained: tuple[bool, ...]  # for each lesson, whether the step used it
    tokens: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    clipped: float | None = None
    sampler_gap: float | None = None
    unlikely_tokens: int = 0


class StepFailed(SwarmnodeError):
    """This round's update was abandoned. The next one may work."""


class Policy(Protocol):
    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Sample]]:
        """`count` completions of each prompt."""

    def learn(self, lessons: Sequence[Lesson]) -> StepReport:
        """One GRPO update."""

    def mark_good(self) -> None:
        """Remember the present weights."""

    def roll_back(self) -> None:
        """Return to those."""


class Unchanging:
    """The rest of a policy that has no weights of its own."""

    def learn(self, lessons: Sequence[Lesson]) -> StepReport:
        return StepReport(tuple(not lesson.flat for lesson in lessons))

    def mark_good(self) -> None:
        pass

    def roll_back(self) -> None:
        pass
