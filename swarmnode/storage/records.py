"""The JSON records of a home or a simulation. docs/home.md describes their keys, which never change.

Unknown keys are ignored and absent ones take a default, so that releases can read each other's files.
"""

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat

from swarmnode.storage.spend import Spend

PauseCause = Literal["command", "hours", "battery", "cpu"]
ByTask = dict[str, FiniteFloat]


class Record(BaseModel):
    def as_json(self) -> dict[str, Any]:
        """The record as JSON values, with only the fields that were set."""
        return self.model_dump(mode="json", exclude_unset=True)


class HeldOutCheck(Record):
    heldout: FiniteFloat | None = None
    heldout_by_task: ByTask = {}
    heldout_length: float | None = None
    inputs: dict[str, str] = {}  # by task, a hash of what is asked and how it is scored
    marker_rate: float | None = None
    rolled_back_to: int | None = None

    def figures(self) -> "HeldOutCheck":
        """A copy with only the held-out fields, for when `self` is a whole RoundMetrics."""
        return HeldOutCheck.model_validate(self.as_json())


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
    reward_parts: ByTask = {}
    groups_local: int = 0
    groups_flat: int = 0
    groups_external: int = 0
    demonstrations_made: int = 0
    demonstrations_used: int = 0
    answers_used: int = 0
    entropy: float | None = None
    episodes_unscored: int = 0
    episodes_cut_off: int = 0
    questions_skipped: int = 0
    origins: list[str] = []
    origin_tasks: list[str] = []
    guarded: dict[str, int] = {}
    tokens_sampled: int = 0
    tokens_trained: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    clipped: float | None = None
    sampler_gap: float | None = None
    recipe_metrics: dict[str, float] = {}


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


class NodeStatus(Record):
    """status.json. The counts continue across restarts."""

    state: str = "waiting"
    detail: str = ""  # for people; no code reads it
    advice: str = ""  # what to change, if the node's rounds teach it nothing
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
