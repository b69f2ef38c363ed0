"""The records that pass between packages, and the interfaces that they pass through. No torch, no I/O."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from swarmnode.protocol.messages import Completion, Group, QuestionRef, Success
from swarmnode.protocol.skills import Skill, SuccessRates

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    Vector = NDArray[np.float32]  # all of an adapter's weights, in the order of their names

HELD_OUT_ONE_IN = 10


def question_hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def is_held_out_by(hash: bytes) -> bool:
    """Whether a task with no test file holds out the question that has this hash."""
    return int.from_bytes(hash) % HELD_OUT_ONE_IN == 0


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
    context: tuple[Message, ...] = ()  # a system prompt and examples, which come before the question
    is_test: bool | None = None  # whether the question is from the test file; None if there is none
    hidden: str = ""  # a game's secret state, which tells apart games that open with the same text

    @cached_property
    def hash(self) -> bytes:
        return question_hash(f"{self.text}\0{self.hidden}" if self.hidden else self.text)

    @property
    def held_out(self) -> bool:
        """Whether the question's own task holds it out. `TaskSet.is_held_out` also checks the other tasks."""
        return is_held_out_by(self.hash) if self.is_test is None else self.is_test

    @property
    def skill(self) -> Skill:
        return Skill(self.task, self.level)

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
    turns: tuple[Turn, ...] = ()  # the turns taken since `messages`
    thinking: bool = False  # if so, `opening` opens a think block
    tools: tuple[str, ...] = ()  # the JSON schema of each function that the model may call

    @classmethod
    def user(cls, text: str, opening: str = "", stop: str | None = None) -> Self:
        return cls((Message("user", text),), opening, stop)


class Step(NamedTuple):
    # Named parts that sum to 0..1, or to any value from a user's reward functions.
    rewards: Mapping[str, float]
    observation: tuple[Message, ...] = ()
    done: bool = True


class QuestionEnv(Protocol):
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
    policy_version: int | None = None  # the version of the model that made it; a peer may send none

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
    origin: str | None = None  # the peer that made it; None for this node

    @property
    def rewards(self) -> list[float]:
        return [episode.reward for episode in self.episodes]

    @property
    def zero_variance(self) -> bool:
        return len(set(self.rewards)) < 2

    def to_wire(self) -> Group | Success:
        return Group(question=self.question.ref, completions=tuple(one.to_wire() for one in self.episodes))


@dataclass(frozen=True, kw_only=True)
class SampledGroup(RolloutGroup):
    """A group that this node has just sampled, with the reasons for any missing episodes."""

    unscored: int = 0  # episodes that were left out because the scorer failed
    skipped: bool = False  # the question is too long for this model, so there are no episodes


@dataclass(frozen=True, kw_only=True)
class Demonstration(RolloutGroup):
    """One right episode to imitate. It is verified, buffered and archived like a group of one."""

    success_rate: float  # the sender's success rate at this skill, as the sender claims

    @classmethod
    def of(cls, group: RolloutGroup, episode: Episode, success_rate: float) -> Self:
        return cls(group.question, (episode,), group.rules, group.origin, success_rate=success_rate)

    def to_wire(self) -> Success:
        (episode,) = self.episodes
        return Success(question=self.question.ref, completion=episode.to_wire(), rate=self.success_rate)


class Intake(NamedTuple):
    """The most groups and demonstrations that a round takes from peers."""

    groups: int = 0
    demonstrations: int = 0
    is_one_limit: bool = False  # whether `groups` also limits both together, as a given --external does

    def demonstrations_beside(self, groups: int) -> int:
        """The most demonstrations to take when this many of peers' groups are at hand."""
        if self.is_one_limit:
            return min(self.demonstrations, max(self.groups - groups, 0))
        return self.demonstrations


NO_INTAKE = Intake()


class Received(NamedTuple):
    """What a round takes from peers."""

    # Each with its origin's success rate at that skill, if the origin was asking for demonstrations of it.
    groups: list[tuple[RolloutGroup, float | None]]
    demonstrations: list[Demonstration]


class SwarmView(Protocol):
    """What the algorithm may know about the swarm. `kind` is GROUP, or SUCCESS for demonstrations."""

    @property
    def text_peers(self) -> int:
        """How many peers this node shares text with. Teammates, who share weights, are not among them."""

    @property
    def requests(self) -> SuccessRates:
        """The skills that peers want demonstrations of, each with the lowest success rate among them."""

    def buffered(self, kind: str) -> int:
        """How many groups or demonstrations are waiting to be trained on."""

    def taught_skills(self) -> set[Skill]:
        """The skills of the demonstrations that are waiting."""

    def has_use_for(self, kind: str) -> bool:
        """Whether peers would use more groups or demonstrations from this node."""


class WeightedEpisode(NamedTuple):
    """An episode that a recipe has selected. The last two fields are for the guards and the metrics."""

    episode: Episode
    advantage: float
    origin: str | None = None
    is_demonstration: bool = False


@dataclass(frozen=True)
class TrainingSample:
    """An episode as tokens. Its last token is in the loss mask, and its first is not."""

    tokens: tuple[int, ...]
    loss_mask: tuple[bool, ...]  # true for the tokens that the model wrote
    advantage: float = 0.0
    sampler_logprobs: tuple[float, ...] | None = None  # one for each target token, like the next field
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

    logprobs: "Tensor"  # the only tensor with a gradient
    old_logprobs: "Tensor"  # before the first optimiser step on these episodes
    sampler_logprobs: "Tensor"  # for a peer's text, whose sampler is unknown, equal to `old_logprobs`
    advantages: "Tensor"
    own: "Tensor"  # true in this node's episodes
    episode: "Tensor"  # each token's episode, from 0, for losses on whole sequences


@dataclass(frozen=True)
class Loss:
    """One entry for each token, in the metrics too. The trainer takes the mean over a step's tokens."""

    per_token: "Tensor"
    metrics: Mapping[str, "Tensor"] = field(default_factory=dict)


LossFunction = Callable[[LossInputs], Loss]


class TrainStep(NamedTuple):
    """One optimiser step. A group's episodes stay together because they share a prompt. It may be empty."""

    groups: Sequence[Sequence[WeightedEpisode]]
    loss: LossFunction
    learning_rate: float
    is_supervised: bool = False  # it imitates a file's true answers, which has its own optimiser


class UpdateReport(NamedTuple):
    """Simulations store it as a list, so new fields go last."""

    trained: Sequence[bool]  # for each group of each step, in order, whether the update used it
    tokens: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    clipped: float | None = None
    sampler_gap: float | None = None
    unlikely_tokens: int = 0
    metrics: dict[str, float] | None = None  # the loss function's own metrics
    # Beside `trained`: in supervised steps, each group's log-probability before its step; otherwise None.
    logprobs: Sequence[float | None] = ()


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


class TeamShare(NamedTuple):
    """A node's part in a team that trains one model. The defaults are a lone node's."""

    start: float = 0.0  # each row has a place in [0, 1), and the node takes those in [start, start + width)
    width: float = 1.0
    steps: int = 0  # the optimiser steps that the whole team has taken
    size: float = 1.0  # the team's speed over its fastest member's; each member's change is divided by this


class TeamNews(NamedTuple):
    """What an exchange of weights changes for a trainer."""

    own: "Vector"  # the team's weights, plus the node's steps that the team does not have yet
    team: "Vector"
    starts_over: bool  # the weights do not follow from the node's, so its optimiser's state is of no use


class Team(Protocol):
    """A trainer's link to its team. No method waits for the network."""

    @property
    def share(self) -> TeamShare: ...

    def sync(self, read_weights: Callable[[], "Vector"], steps: int) -> TeamNews | None:
        """Tells the team of `steps` new steps. Returns the weights to go on from, if there are new ones."""

    def lose_track(self) -> None:
        """The weights have changed other than by training, so the next `sync` must replace them."""

    def restore(self, weights: "Vector") -> None:
        """Asks the whole team to go back to these weights."""


class Trainer:
    """Each change of the weights raises the policy version. This base class has no weights."""

    hidden_size = 0  # the model's width, from which the algorithm chooses a learning rate

    def update(self, steps: Sequence[TrainStep]) -> UpdateReport:
        """Takes the steps in order. If it raises, the weights and the optimiser are as they were."""
        return UpdateReport(tuple(bool(group) for step in steps for group in step.groups))

    def mark_good(self) -> None:
        """Keep a copy of the present weights as the best so far."""

    def roll_back(self) -> None:
        """Return to the best weights."""

    def swap_with_good(self) -> None:
        """Exchange the present weights with the best, to measure those. A second call undoes the first."""

    def mark_start(self) -> None:
        """Keep a copy of the present weights in memory, to measure them later."""

    def swap_with_start(self) -> None:
        """Like `swap_with_good`, for that copy."""

    def latest_weights(self) -> "Vector":
        """The weights after the last step, for a team to start from."""
        raise NotImplementedError

    def join(self, team: Team) -> None:
        """From now on, share each step with the team, and go on from the team's weights."""

    def sync_with_team(self) -> None:
        """Take the team's newest weights. Each step does this too."""

    def adapter_weights(self) -> "dict[str, Vector]":
        """The weights that are sampled from, by name."""
        return {}

    def save(self, folder: "Path") -> None:
        """Write the weights and the optimiser's state into a checkpoint."""
