"""The parts of the stored records that are shown. Unknown keys are ignored, and absent ones are empty."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from swarmnode.storage.files import read_record

T = TypeVar("T")


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


R = TypeVar("R", bound=Record)


class Check(Record):
    heldout: float | None = None
    heldout_by_task: dict[str, float] = Field(default_factory=dict)


class Round(Check):
    round: int
    time: float
    node: str = ""
    seconds: float = 0.0
    seconds_sampling: float = 0.0
    seconds_training: float = 0.0
    peers: int = 0
    reward_local: float | None = None
    reward_by_task: dict[str, float] = Field(default_factory=dict)
    groups_local: int = 0
    groups_flat: int = 0
    groups_external: int = 0
    origins: tuple[str, ...] = ()
    tokens_sampled: int = 0
    rolled_back_to: int | None = None


class Headcount(Record):
    time: float
    nodes_online: int


class Status(Record):
    state: str = "waiting"
    detail: str = ""
    updated: float | None = None
    peer_id: str | None = None
    name: str | None = None
    role: str | None = None
    model: str | None = None
    swarm: str | None = None
    round: int = 0
    rounds: int | None = None
    peers: int = 0
    groups_given: int | None = None
    groups_received: int | None = None
    groups_used: int = 0
    rejected: dict[str, int] | None = None
    rollbacks: int | None = None
    banned: tuple[str, ...] = ()


class Peer(Record):
    peer_id: str
    seen: float | None = None
    online: bool | None = None
    name: str | None = None
    role: str | None = None
    paused: bool | None = None
    round: int | None = None
    model: str | None = None
    device: str | None = None
    hardware: str | None = None
    reward: float | None = None
    heldout: float | None = None
    round_seconds: float | None = None
    tasks: dict[str, float] = Field(default_factory=dict)
    solved: dict[str, float] = Field(default_factory=dict)
    learned_from: dict[str, int] = Field(default_factory=dict)
    verified: int | None = None


class Completion(Record):
    text: str
    finished: bool
    reward: float


class Rollout(Record):
    time: float
    origin: str
    task: str
    level: int
    question: str | None = None
    completions: tuple[Completion, ...]
    verdict: str


def parse_line(kind: type[R], line: bytes) -> R | None:
    try:
        return kind.model_validate_json(line)
    except ValidationError:
        return None


def parse_entries(kind: type[R], entries: Iterable[dict[str, Any]]) -> list[R]:
    """One odd entry must not hide the rest."""
    found = []
    for entry in entries:
        with suppress(ValidationError, AttributeError):
            found.append(kind.model_validate({key: one for key, one in entry.items() if one is not None}))
    return found


class Watched(Generic[T]):
    """A record file, parsed again only when it changes. An absent one is an empty record."""

    def __init__(self, path: Path, parse: Callable[[dict[str, Any]], T]) -> None:
        self._path, self._parse = path, parse
        self._stamp: tuple[int, ...] = ()
        self._value = parse({})

    def get(self) -> T:
        stamp: tuple[int, ...] = ()
        with suppress(FileNotFoundError, NotADirectoryError):
            found = self._path.stat()
            stamp = found.st_ino, found.st_mtime_ns, found.st_size
        if stamp != self._stamp:
            self._value, self._stamp = self._parse(read_record(self._path) or {}), stamp
        return self._value
