"""A swarm's rules, signed by its organiser. A manifest is data and never runs code."""

import hashlib
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from swarmnode.protocol.codec import (
    MAX_CONTAINER_ITEMS,
    VERSION,
    Bytes16,
    Bytes32,
    Count,
    Label,
    Reason,
    Rejected,
    Slug,
    WireMessage,
    unpack,
)
from swarmnode.protocol.envelope import MANIFEST, MAX_ENVELOPE_BYTES, Envelope
from swarmnode.protocol.messages import MAX_GROUP_SIZE, MAX_TURNS

MAX_MANIFEST_BYTES = 64 * 1024
CHUNK_BYTES = 2**20
MAX_TASK_FILE_BYTES = 256 * CHUNK_BYTES
MAX_FUEL = 10**12
MAX_PROMPT_CHARACTERS = 8192
MAX_RANK = 512
HUB_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}(/[A-Za-z0-9_][A-Za-z0-9_.-]{0,95})?$"
Revision = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]  # a commit on the Hugging Face hub
FormatName = Literal["short", "bare", "reasoning", "boxed", "free"]
PromptText = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Keys = Annotated[tuple[Bytes32, ...], Field(max_length=MAX_CONTAINER_ITEMS)]


class TaskFile(WireMessage):
    """Identifies a file by its hashes. Each chunk can be checked as it arrives, whoever sent it."""

    size: Annotated[int, Field(ge=1, le=MAX_TASK_FILE_BYTES)]
    sha256: Bytes32
    chunks: Annotated[tuple[Bytes32, ...], Field(min_length=1, max_length=MAX_TASK_FILE_BYTES // CHUNK_BYTES)]


class RewardFile(WireMessage):
    """Identifies a file of reward functions, which is never sent. `seconds` is the limit per completion."""

    name: Label
    sha256: Bytes32
    weights: Annotated[dict[Label, float], Field(min_length=1, max_length=32)]  # by function
    seconds: Annotated[float, Field(gt=0, le=600)]


class SandboxRules(WireMessage):
    """How a task's code is run. `version` pins the interpreter, and `fuel` is the limit for one program."""

    version: Count
    fuel: Annotated[int, Field(ge=1, le=MAX_FUEL)]
    partial_credit: bool = False


class Tools(WireMessage):
    """The tools that a model may call. `file` and `sha256` identify a Python file, which is never sent."""

    built_in: Annotated[tuple[Slug, ...], Field(max_length=32)] = ()
    max_calls: Annotated[int, Field(ge=1, lt=MAX_TURNS)]
    file: Label | None = None
    sha256: Bytes32 | None = None


class TaskEntry(WireMessage):
    """One of the swarm's tasks. It is built in, unless it has a `file` or names its `package`."""

    id: Slug
    version: Count
    levels: Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    file: TaskFile | None = None
    package: Label | None = None
    test: TaskFile | None = None  # the held-out rows of `file`
    reward: RewardFile | None = None  # scores answers to the rows of `file` and `test`
    rubric: PromptText | None = None  # tells a judge how to score those answers
    sandbox: SandboxRules | None = None
    tools: Tools | None = None

    @property
    def files(self) -> list[TaskFile]:
        return [file for file in (self.file, self.test) if file]


class SharedModel(WireMessage):
    """The one model that a team trains: its base, and the rank of the LoRA adapter on its text layers."""

    version: Count = 1  # of the exchange of weights
    name: Annotated[str, Field(pattern=HUB_NAME)] | None = None  # absent if the base is a local folder
    revision: Revision | None = None
    fingerprint: Bytes16 | None = None  # of a local folder's weights
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)]


_NESTED_KEYS = ("tasks", "answer_format", "instruction", "system_prompt", "thinking")


class Manifest(WireMessage):
    name: Label
    salt: Bytes16
    tasks: Annotated[tuple[TaskEntry, ...], Field(min_length=1, max_length=128)]
    answer_format: FormatName
    max_new_tokens: Annotated[int, Field(ge=1, le=32768)]
    max_completion_bytes: Annotated[int, Field(ge=1, le=128 * 1024)]
    max_group_size: Annotated[int, Field(ge=2, le=MAX_GROUP_SIZE)] = MAX_GROUP_SIZE
    banned: Keys | None = None
    allowed: Keys | None = None  # if present, only these peers and the organiser are members
    teachers: Keys | None = None  # peers whose text the organiser vouches for
    judges: Keys | None = None  # peers whose signed rubric scores are accepted without judging again
    instruction: PromptText | None = None  # replaces the answer format's own instruction
    system_prompt: PromptText | None = None
    thinking: bool | None = None
    shared_model: SharedModel | None = None  # if present, members with this model average their weights

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        """Also reads rules nested under "v2". Stored manifests are signed, so they cannot be migrated."""
        if isinstance(fields, dict) and isinstance(nested := fields.get("v2"), dict):
            fields = fields | {key: nested[key] for key in _NESTED_KEYS if key in nested}
        return super().from_fields(fields)


def swarm_id(organiser: bytes, salt: bytes) -> bytes:
    return hashlib.sha256(b"swarmnode-swarm\0" + organiser + salt).digest()


def builtin_swarm_id(name: str) -> bytes:
    """The id of a built-in swarm. No key hashes to this id, so nobody can sign new rules for the swarm."""
    return hashlib.sha256(b"swarmnode-builtin-swarm\0" + name.encode()).digest()


def unlisted_swarm_id(payload: bytes) -> bytes:
    """The id of a swarm with no organiser: its manifest's hash. Anyone may sign that manifest, unchanged."""
    return hashlib.sha256(b"swarmnode-unlisted-swarm\0" + payload).digest()


def unlisted_swarm_secret(payload: bytes) -> bytes:
    """The secret of a swarm with no organiser. Deriving it takes the manifest, and so the task files."""
    return hashlib.sha256(b"swarmnode-unlisted-secret\0" + payload).digest()


def is_the_swarms_own(envelope: Envelope) -> bool:
    """Whether a manifest is the swarm's own: signed by the organiser, or hashing to an unlisted swarm's id.

    Only the salt is decoded, so this also works on a manifest that this release cannot read.
    """
    if envelope.sequence == 0 and unlisted_swarm_id(envelope.payload) == envelope.swarm:
        return envelope.version == VERSION  # anyone may sign this manifest, so a later version proves nothing
    with suppress(Rejected):
        match unpack(envelope.payload, MAX_ENVELOPE_BYTES):
            case {"salt": bytes(salt)}:
                return swarm_id(envelope.origin, salt) == envelope.swarm
    return False


def read_manifest(envelope: Envelope) -> Manifest:
    if envelope.kind != MANIFEST:
        raise Rejected(Reason.MALFORMED)
    if envelope.version != VERSION:
        raise Rejected(Reason.UNSUPPORTED_VERSION)
    manifest = Manifest.decode(envelope.payload, MAX_MANIFEST_BYTES)
    if not is_the_swarms_own(envelope):
        raise Rejected(Reason.NOT_ORGANISER)
    return manifest
