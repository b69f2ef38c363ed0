"""The JSON records of a home or a simulation. docs/home.md describes their keys, which never change.

Unknown keys are ignored and absent ones take a default, so that releases can read each other's files.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from swarmnode.storage.spend import Spend

PauseCause = Literal["command", "hours", "battery", "cpu"]
ByTask = dict[str, FiniteFloat]
# Why a reply earned what it did. `same_reward` is for reward functions, whose scale has no right or wrong.
ReplyCause = Literal["cut_off", "no_answer", "wrong_format", "wrong_answer", "same_reward", "right"]


class Record(BaseModel):
    def as_json(self) -> dict[str, Any]:
        """The record as JSON values, with only the fields that were set."""
        return self.model_dump(mode="json", exclude_unset=True)


class Mistake(Record):
    question: str
    given: str


class LabelCheck(Record):
    """A held-out check's rows of one true label, with a few that the model got wrong."""

    task: str
    label: str
    questions: int
    right: int
    mistakes: list[Mistake] = []


class ExampleReply(Record):
    """One of the model's own replies, which stands for `count` replies with the same cause."""

    cause: ReplyCause
    question: str
    text: str
    expected: str | None = None  # the true answer, if the task has one
    count: int = Field(1, exclude=True)
    is_from_file: bool = Field(False, exclude=True)


class HeldOutCheck(Record):
    heldout: FiniteFloat | None = None
    heldout_questions: int | None = None
    labels: list[LabelCheck] = []  # for files of labels: the labels with the most mistakes first
    heldout_by_task: ByTask = {}
    heldout_length: float | None = None
    inputs: dict[str, str] = {}  # by task, a hash of what is asked and how it is scored
    marker_rate: float | None = None
    rolled_back_to: int | None = None

    def figures(self) -> "HeldOutCheck":
        """A copy with only the held-out fields, for when `self` is a whole RoundMetrics."""
        return HeldOutCheck.model_validate(self.as_json())

    def given_fields(self) -> dict[str, Any]:
        """The fields that were set, to copy into a RoundMetrics."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class RoundMetrics(HeldOutCheck):
    """A line of metrics.jsonl."""

    round: int = 0
    time: FiniteFloat = 0.0
    node: str = ""  # only in a simulation
    seconds: FiniteFloat = 0.0
    cpu_seconds: float = 0.0
    seconds_sampling: FiniteFloat = 0.0
    seconds_training: FiniteFloat = 0.0
    seconds_checking: FiniteFloat = 0.0  # the held-out check after the round, which is not part of `seconds`
    peers: int = 0
    policy_version: int = 0
    reward_local: FiniteFloat | None = None
    reward_by_task: ByTask = {}
    episodes_by_task: dict[str, int] = {}  # how many episodes each mean in `reward_by_task` is of
    reward_parts: ByTask = {}
    groups_local: int = 0
    groups_flat: int = 0
    groups_external: int = 0  # from peers, with the demonstrations
    demonstrations_made: int = 0
    demonstrations_used: int = 0
    answers_used: int = 0
    entropy: float | None = None
    episodes_unscored: int = 0
    episodes_cut_off: int = 0
    questions_skipped: int = 0
    origins: list[str] = []
    origin_tasks: list[str] = []
    demonstration_flags: list[bool] = []  # which of `origins` sent a demonstration, and not a group
    guarded: dict[str, int] = {}
    tokens_sampled: int = 0
    tokens_trained: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    clipped: float | None = None
    sampler_gap: float | None = None
    recipe_metrics: dict[str, float] = {}
    # If every group was flat, one reply for each cause. They are for the node's advice, and are not stored.
    examples: list[ExampleReply] = Field([], exclude=True)

    @property
    def groups_from_peers(self) -> int:
        return max(0, self.groups_external - self.demonstrations_used)

    @property
    def imitation_loss(self) -> float | None:
        """The negative log-likelihood per token, if the round imitated a file's rows."""
        return self.recipe_metrics.get("nll") if self.answers_used else None

    def demonstrations(self) -> list[tuple[str, str]]:
        """(teacher, task) for each demonstration that the round trained on."""
        flags = self.demonstration_flags or [self.demonstrations_used == len(self.origins)] * len(
            self.origins
        )
        return list(compress(zip(self.origins, self.origin_tasks, strict=False), flags))


class TeamStatus(Record):
    """What a member knows of its team's shared model."""

    steps: dict[
        str, int
    ] = {}  # the optimiser steps in the model, by the peer id of the member that took them
    rollbacks: int = 0
    present: list[str] = []  # the members in the last exchange
    curve: list[tuple[int, FiniteFloat]] = []  # every member's checks, as (the team's steps, held-out score)
    best: tuple[int, FiniteFloat] | None = None  # the check of the best model that this home has stored
    exchanges: int = 0  # the rest is about this member
    exchanges_failed: int = 0
    bytes_sent: int = 0
    seconds: float = 0.0  # in the team
    seconds_lost: float = 0.0  # that the CPU spent on exchanges, and not on training
    network_seconds: float = 0.0  # during which weights were travelling, beside training


class SavedWeights(Record):
    """What the newest checkpoint holds."""

    round: int
    result_round: int  # the round of the weights that `export` writes
    best_round: int | None = None  # the round of the best held-out check, whose weights are kept too
    best_heldout: FiniteFloat | None = None


class Teacher(Record):
    """A peer whose demonstrations this node has trained on."""

    peer_id: str
    name: str | None = None
    online: bool | None = None  # None if this node cannot tell
    last_round: int = 0
    demonstrations: dict[str, int] = {}  # by task


class Lesson(Record):
    """The node's own reward on a task that peers demonstrate: at their first demonstration, and now."""

    task: str
    first_round: int
    before: FiniteFloat | None = None
    now: FiniteFloat | None = None


class Learner(Record):
    """A peer that is asking for demonstrations."""

    peer_id: str
    name: str
    skills: dict[str, FiniteFloat] = {}  # its success rate at each task and level, as it claims

    @property
    def tasks(self) -> list[str]:
        return sorted({skill.partition(":")[0] for skill in self.skills})


@dataclass(frozen=True)  # so that the network process can send it
class MemberCounts:
    """The other members that a node knows of, and the organiser's rules on who may join."""

    known: int = 0
    shut_out: int = 0  # of the known members, those that are banned or left off the allow list
    allow_list: int | None = None  # how many peers are on it; None if there is no allow list
    is_organiser: bool = False


class NodeStatus(Record):
    """status.json. The counts continue across restarts."""

    state: str = "waiting"
    detail: str = ""  # for people; no code reads it
    advice: str = ""  # what to change, if the node's rounds teach it nothing
    reply: ExampleReply | None = None  # a reply that shows the cause of `advice`
    finished: bool = False  # a stopped run ended by itself, such as at --rounds
    was_killed: bool = False
    # Until the home remembers this run's flags: those that a restart must be given, quoted for the shell.
    unsaved_flags: str = ""
    # After a failed start: the settings that its flags gave. Their remembered values were not in use.
    given_settings: list[str] = Field([], exclude=True)
    paused_by: PauseCause | None = None
    updated: FiniteFloat | None = None
    peer_id: str | None = None
    name: str | None = None
    role: str | None = None
    model: str | None = None
    swarm: str | None = None
    round: int = 0
    rounds: int | None = None
    reward_local: float | None = None
    peers: int = 0
    expects_peers: bool = True  # false if the node was given no peer's address and remembers none
    trouble: str = ""  # what keeps a running node from its work, with the fix
    addresses: list[str] = []
    banned: list[str] = []
    groups_given: int = 0
    groups_received: int = 0
    groups_used: int = 0
    reward_recent: float | None = None
    round_seconds: float | None = None
    heldout: float | None = None
    heldout_base: float | None = None
    heldout_round: int | None = None
    heldout_questions: int | None = None
    rolled_back_to: int | None = None  # set if the last check led to a rollback
    eval_every: int | None = None
    saved: SavedWeights | None = None
    reward_rounds: tuple[int, int] | None = None  # the first and last round that `reward_recent` covers
    has_reward_functions: bool = False  # if so, rewards are not shares of right answers
    round_started: FiniteFloat | None = None
    answers_used: int = 0
    demonstrations_made: int = 0
    demonstrations_received: int = 0  # `groups_received` includes these
    demonstrations_used: int = 0  # `groups_used` includes these
    teachers: list[Teacher] = []  # the most recent first
    lessons: list[Lesson] = []
    learners: list[Learner] = []
    members: MemberCounts = MemberCounts()
    groups_sampled: int | None = None
    groups_flat: int | None = None
    groups_taught: int | None = None
    rounds_undone: int = 0
    is_banned: bool = False  # whether the organiser banned this node; `banned` lists peers that it distrusts
    rollbacks: int = 0
    questions_skipped: int = 0
    rejected: dict[str, int] = {}
    solved: dict[str, float] = {}
    learned_from: dict[str, int] = {}
    spend: Spend | None = None  # tokens used at the endpoint and the judge; None if the count is damaged
    team: TeamStatus | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("starting", "running", "paused")

    @property
    def is_teacher(self) -> bool:
        """Whether it is the scripted teacher of `swarmnode teach`."""
        return (self.role, self.model) == ("contribute", "scripted")

    @property
    def has_model(self) -> bool:
        """Whether it plays rounds with a model, its own or a server's."""
        return self.role not in ("seed", "observe") and not self.is_teacher


class KnownMember(Record):
    """An entry of swarm.json: what a member says of itself, and what this node has seen of it."""

    peer_id: str
    seen: FiniteFloat | None = None
    online: bool | None = None
    verified: int | None = None
    shut_out: bool = False  # banned, or not on the manifest's allow list
    name: str | None = None
    role: str | None = None
    paused: bool | None = None
    round: int | None = None
    model: str | None = None
    device: str | None = None
    hardware: str | None = None
    reward: FiniteFloat | None = None
    heldout: FiniteFloat | None = None
    round_seconds: FiniteFloat | None = None
    tasks: ByTask = {}
    solved: ByTask = {}
    learned_from: dict[str, int] = {}
    archive: int | None = None
    adapter: str | None = None
    team: bool | None = None
    team_best: FiniteFloat | None = None


class KnownMembers(Record):
    """swarm.json: the members of one swarm that the home has heard of."""

    swarm_id: str | None = None
    nodes: list[KnownMember] = []


class CheckedModel(Record):
    """An entry of leaderboard.json: a member's adapter, or a base model, as this node measured it."""

    peer_id: str | None = None
    name: str | None = None
    model: str | None = None
    round: int | None = None
    sha256: str | None = None  # a hash of the weights, the rank and the base model's fingerprint
    accuracy: FiniteFloat | None = None
    interval: list[FiniteFloat] = []
    problem: str | None = None  # why there is no accuracy
    unscored: int = 0  # answers that the scorer failed on; if above 0, the model is measured again


class Leaderboard(Record):
    """leaderboard.json."""

    swarm_id: str | None = None
    time: FiniteFloat | None = None
    rules: str | None = None  # the hash of the swarm's rules at that time
    asked: str | None = None  # a hash of the questions and of how they were asked and scored
    questions: int = 0
    samples: int = 0
    is_accuracy: bool = True
    entries: list[CheckedModel] = []


class OnlineCount(Record):
    time: FiniteFloat
    nodes_online: int


class LoggedMessage(Record):
    role: str
    content: str


class LoggedCompletion(Record):
    text: str
    finished: bool
    reward: FiniteFloat
    messages: list[LoggedMessage] = []  # turn by turn, if there are several or the environment replied


class LoggedGroup(Record):
    """An entry of rollouts.json."""

    time: FiniteFloat
    origin: str
    task: str
    level: int
    question: str | None = None
    completions: list[LoggedCompletion]
    verdict: str
    size: int | None = None  # the whole group's size; `completions` may hold only part of it
    mean_reward: FiniteFloat | None = None  # the whole group's mean
