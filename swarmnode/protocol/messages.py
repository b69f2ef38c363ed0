"""What nodes tell each other about their work: groups, successes and status records."""

from typing import Annotated

from pydantic import Field

from swarmnode.protocol.address import Addresses
from swarmnode.protocol.codec import Bytes16, Bytes32, Count, Fraction, Label, Slug, WireMessage

MAX_GROUP_SIZE = 64
MAX_TURNS = 64
MAX_STATUS_BYTES = 8 * 1024
MAX_STATUS_ENTRIES = 24


class QuestionRef(WireMessage):
    """Identifies a question, so that the receiver can rebuild it. Holds neither its text nor its answer."""

    task: Slug
    version: Count
    level: Count
    seed: Count
    hash: Bytes16


class Completion(WireMessage):
    """An episode. `text` is the model's last turn, and `earlier` holds the model's turns before the last."""

    text: str
    finished: bool
    reward: Fraction
    earlier: Annotated[tuple[str, ...], Field(max_length=MAX_TURNS - 1)] | None = None
    policy_version: Count | None = None
    score: float | None = None  # the true reward if it lies outside [0, 1]; `reward` is then clamped

    @property
    def claimed(self) -> float:
        return self.reward if self.score is None else self.score

    @property
    def texts(self) -> tuple[str, ...]:
        return (*(self.earlier or ()), self.text)


class Group(WireMessage):
    question: QuestionRef
    completions: Annotated[tuple[Completion, ...], Field(min_length=2, max_length=MAX_GROUP_SIZE)]

    @property
    def zero_variance(self) -> bool:
        return len({completion.claimed for completion in self.completions}) == 1


class Success(WireMessage):
    """One right episode, for nodes that are failing at its task and level."""

    question: QuestionRef
    completion: Completion
    rate: Fraction  # the origin's self-reported success rate at this task and level

    @property
    def completions(self) -> tuple[Completion, ...]:
        return (self.completion,)


class Status(WireMessage):
    """What a node reports about itself, unverified. It names no host, user or local path."""

    addresses: Addresses
    round: Count = 0
    model: Label | None = None
    device: Slug | None = None
    reward: Fraction | None = None
    round_seconds: Annotated[float, Field(ge=0)] | None = None
    name: Label | None = None
    role: Slug | None = None
    paused: bool | None = None
    hardware: Slug | None = None
    heldout: Fraction | None = None
    tasks: Annotated[dict[Slug, Fraction], Field(max_length=MAX_STATUS_ENTRIES)] | None = None
    solved: Annotated[dict[Slug, Count], Field(max_length=MAX_STATUS_ENTRIES)] | None = None  # seconds ago
    learned_from: Annotated[dict[Label, Count], Field(max_length=MAX_STATUS_ENTRIES)] | None = None
    failing: Annotated[dict[Label, Fraction], Field(max_length=MAX_STATUS_ENTRIES)] | None = None  # by skill
    archive: Count | None = None  # how many episodes the node's archive holds for members that catch up
    adapter: Bytes32 | None = None  # the hash of the signed card of the node's published adapter
    team: bool | None = None  # whether the node holds the swarm's shared model
    team_best: float | None = None  # the held-out score of the team's best model, which is then its `adapter`
