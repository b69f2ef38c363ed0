"""The records that pass between packages, and the interfaces that they pass through. No torch, no I/O."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from swarmnode.protocol.messages import Completion, Group, QuestionRef, Success, skill_name

if TYPE_CHECKING:
    from pathlib import Path

    from torch import Tensor

HELD_OUT_ONE_IN = 10


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Question:
    task: str
    version: int
    level: int
    seed: int
    text: str
    answer: str
    context: tuple[Message, ...] = ()  # a system prompt and examples, which come before it
    is_test: bool | None = (
        None  # whether its task's test file has it in any spelling, if there is such a file
    )
    hidden: str = ""  # what tells it from other games that open with the same text

    @cached_property
    def hash(self) -> bytes:
        whole = f"{self.text}\0{self.hidden}" if self.hidden else self.text
        return hashlib.sha256(whole.encode()).digest()[:16]

    @property
    def held_out(self) -> bool:
        """By its own task's split. `TaskSet.is_held_out` also knows the swarm's other tasks."""
        return int.from_bytes(self.hash) % HELD_OUT_ONE_IN == 0 if self.is_test is None else self.is_test

    @property
    def skill(self) -> str:
        """Its task and level, which is what nodes measure their success on."""
        return skill_name(self.task, self.level)

    @property
    def ref(self) -> QuestionRef:
        return QuestionRef(
            task=self.task, version=self.version, level=self.level, seed=self.seed, hash=self.hash
        )


@dataclass(frozen=True)
class Turn:
    """What the model wrote in one go. Only turns that this node sampled have tokens and log-probabilities."""

    text: str
    finished: bool  # false if the token limit cut it off
    tokens: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    observation: tuple[Message, ...] = ()  # the environment's reply
    unverified: tuple[tuple[int, int], ...] = ()  # spans of characters for the likelihood guard
    untaught: tuple[tuple[int, int], ...] = ()  # spans of characters that are context only, however likely


@dataclass(frozen=True)
class Prompt:
    """A conversation for the model to continue."""

    messages: tuple[Message, ...]
    opening: str = ""  # the words that each of the model's turns begins with
    stop: str | None = None  # a turn ends here, or at the model's end token
    turns: tuple[Turn, ...] = ()  # taken since `messages`
    thinking: bool = False  # if so, `opening` opens a think block
    tools: tuple[str, ...] = ()  # the JSON schema of each function that the model may call

    @classmethod
    def user(cls, text: str, opening: str = "", stop: str | None = None) -> Self:
        return cls((Message("user", text),), opening, stop)


class Step(NamedTuple):
    rewards: Mapping[str, float]  # by name; only those of reward functions may add up to outside 0 to 1
    observation: tuple[Message, ...] = ()
    done: bool = True


class Env(Protocol):
    """One episode of a task. It must be deterministic, because peers verify an episode by replaying it.

    A turn that was cut off earns nothing, unless it has a true attribute `scores_unfinished`. One with a slow
    scorer has `begin_scoring(text)`, which starts that in the background and says whether it did.
    """

    def reset(self, seed: int) -> Prompt: ...

    def step(self, text: str) -> Step:
        """Raises Unscorable if this machine cannot tell the reward."""


@dataclass(frozen=True)
class Episode:
    question: Question
    prompt: Prompt
    turns: tuple[Turn, ...]
    rewards: Mapping[str, float]
    truncated: bool = False  # a limit ended it, not the environment
    policy_version: int | None = None  # of the model that made it; peers on the first release send none

    @property
    def reward(self) -> float:
        return sum(self.rewards.values(), 0.0)

    @property
    def text(self) -> str:
        """All that the model wrote."""
        return "".join(turn.text for turn in self.turns)

    def to_wire(self) -> Completion:
        """Only the model's text travels. The receiver rebuilds observations and rewards."""
        *earlier, last = self.turns
        return Completion(
            text=last.text,
            finished=last.finished,
            reward=min(max(self.reward, 0.0), 1.0),
            score=None if 0 <= self.reward <= 1 else self.reward,
            earlier=tuple(turn.text for turn in earlier) or None,
            policy_version=self.policy_version,
        )


@dataclass(frozen=True)
class RolloutGroup:
    """Episodes of one question from one origin, with rewards that this node worked out."""

    question: Question
    episodes: tuple[Episode, ...]
    rules: str = ""  # the hash of the rules that they were scored under: see protocol/rules.py
    unscored: int = 0  # own episodes that were left out because the scorer failed
    origin: str | None = None  # the peer that made it; None for this node
    neighbour: str | None = None  # the peer that delivered it
    envelope: bytes | None = None  # as its origin signed it
    success_rate: float | None = None  # only of a demonstration: its origin's, on this task and level
    own_success_rate: float = 0.0  # of what a peer sent: this node's there
    skipped: bool = False  # the question is too long for this model, so there are no episodes
    failing_rate: float | None = None  # its origin's success rate there, if that asks for demonstrations
    targeted: bool = False  # this node drew it among only the skills that it is being taught

    @property
    def is_demonstration(self) -> bool:
        """Whether it is a single right episode, made for nodes that are failing."""
        return self.success_rate is not None

    @property
    def rewards(self) -> list[float]:
        return [episode.reward for episode in self.episodes]

    @property
    def zero_variance(self) -> bool:
        return len(set(self.rewards)) < 2

    def to_wire(self) -> Group | Success:
        if self.success_rate is not None:
            return Success(
                question=self.question.ref, completion=self.episodes[0].to_wire(), rate=self.success_rate
            )
        return Group(question=self.question.ref, completions=tuple(one.to_wire() for one in self.episodes))


class WeightedEpisode(NamedTuple):
    episode: Episode
    advantage: float
    origin: str | None = None


@dataclass(frozen=True)
class TrainingSample:
    """An episode as tokens. The last is in the loss mask, and the first is not."""

    tokens: tuple[int, ...]
    loss_mask: tuple[bool, ...]  # true for the tokens that the model wrote
    advantage: float = 0.0
    sampler_logprobs: tuple[float, ...] | None = None  # this and the next have an entry for each target
    unverified: tuple[bool, ...] = ()
    origin: str | None = None
    untaught: tuple[bool, ...] = ()  # for each target

    @classmethod
    def of(cls, prompt: Sequence[int], completion: Sequence[int]) -> Self:
        return cls((*prompt, *completion), (False,) * len(prompt) + (True,) * len(completion))

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.tokens[:-1]

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(compress(self.tokens, self.loss_mask))

    @property
    def prompt(self) -> tuple[int, ...]:
        return self.tokens[: self.loss_mask.index(True)]


@dataclass(frozen=True)
class LossInputs:
    """A micro-batch of whole episodes. Each tensor has one entry for each token in their loss masks."""

    logprobs: "Tensor"  # the only one with a gradient
    old_logprobs: "Tensor"  # before the first optimiser step on these episodes
    sampler_logprobs: "Tensor"  # for a peer's text, whose sampler is unknown, equal to `old_logprobs`
    advantages: "Tensor"
    own: "Tensor"  # true in this node's episodes
    episode: "Tensor"  # counted from 0, for losses that work on whole sequences


@dataclass(frozen=True)
class Loss:
    """One entry for each token, in the metrics too. The trainer takes the mean over a step's tokens."""

    per_token: "Tensor"
    metrics: Mapping[str, "Tensor"] = field(default_factory=dict)


LossFunction = Callable[[LossInputs], Loss]


class UpdateReport(NamedTuple):
    """Simulations store it as a list, so new fields go last."""

    trained: Sequence[bool]  # for each group, whether the update used it
    tokens: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    clipped: float | None = None
    sampler_gap: float | None = None
    unlikely_tokens: int = 0
    metrics: dict[str, float] | None = None  # the loss function's others


class Sampler(Protocol):
    @property
    def version(self) -> int:
        """The policy version that it samples from."""

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        """`count` next turns for each prompt, or none for one that is too long for the model."""


# Given a prompt's place, an episode's number and its new turn: the observation to go on from, if any.
# It is a future while the environment is still at work.
Observation = Sequence[Message] | Future[Sequence[Message]]
Follow = Callable[[int, int, Turn], Observation]


class Trainer:
    """Each change of the weights raises the policy version. This base class has no weights."""

    def update(
        self, groups: Sequence[Sequence[WeightedEpisode]], loss: LossFunction, splits: Sequence[int] = ()
    ) -> UpdateReport:
        """A step of imitation begins at each group in `splits`. If it raises, nothing has changed."""
        return UpdateReport(tuple(map(bool, groups)))

    def mark_good(self) -> None:
        """Remember the present weights."""

    def roll_back(self) -> None:
        """Return to those."""

    def swap_with_good(self) -> None:
        """Exchange the present weights with those, to measure them. A second call undoes the first."""

    def save(self, folder: "Path") -> None:
        """Write the weights and the optimiser's state into a checkpoint."""
