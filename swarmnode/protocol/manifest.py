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
    Message,
    Reason,
    Rejected,
    Slug,
    pack,
    unpack,
)
from swarmnode.protocol.envelope import MANIFEST, MAX_ENVELOPE_BYTES, Envelope
from swarmnode.protocol.messages import MAX_GROUP_SIZE, MAX_TURNS

MAX_MANIFEST_BYTES = 64 * 1024
CHUNK_BYTES = 2**20
MAX_TASK_FILE_BYTES = 256 * CHUNK_BYTES
MAX_FUEL = 10**12
MAX_PROMPT_CHARACTERS = 8192
FormatName = Literal["short", "bare", "reasoning", "boxed", "free"]
PromptText = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Keys = Annotated[tuple[Bytes32, ...], Field(max_length=MAX_CONTAINER_ITEMS)]


class TaskFile(Message):
    """Pins a task's rows. Each chunk can be checked as it arrives, whoever sent it."""

    size: Annotated[int, Field(ge=1, le=MAX_TASK_FILE_BYTES)]
    sha256: Bytes32
    chunks: Annotated[tuple[Bytes32, ...], Field(min_length=1, max_length=MAX_TASK_FILE_BYTES // CHUNK_BYTES)]


class RewardFile(Message):
    """Pins a file of reward functions, which never travels. `seconds` is the limit for one completion."""

    name: Label
    sha256: Bytes32
    weights: Annotated[dict[Label, float], Field(min_length=1, max_length=32)]  # by function
    seconds: Annotated[float, Field(gt=0, le=600)]


class SandboxRules(Message):
    """How a task's code is run. `version` pins the interpreter, and `fuel` is the limit for one program."""

    version: Count
    fuel: Annotated[int, Field(ge=1, le=MAX_FUEL)]
    partial_credit: bool = False


class Tools(Message):
    """What a model may call. `file` and `sha256` pin a file of functions, which never travels."""

    built_in: Annotated[tuple[Slug, ...], Field(max_length=32)] = ()
    max_calls: Annotated[int, Field(ge=1, lt=MAX_TURNS)]
    file: Label | None = None
    sha256: Bytes32 | None = None


class TaskEntry(Message):
    """A built-in task, unless it has a file or names the package that provides it."""

    id: Slug
    version: Count
    levels: Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    file: TaskFile | None = None
    package: Label | None = None
    test: TaskFile | None = None  # the held-out rows of `file`
    reward: RewardFile | None = None  # scores the rows of both
    rubric: PromptText | None = None  # by which a judge scores them
    sandbox: SandboxRules | None = None
    tools: Tools | None = None

    @property
    def files(self) -> list[TaskFile]:
        return [file for file in (self.file, self.test) if file]


# The first release ignores new keys, and a manifest with a new answer format. A task that it lacks is the one
# thing that makes it say "upgrade". So it is shown only this, and the real rules lie under `v2`.
_FOR_THE_FIRST_RELEASE = {
    "tasks": [{"id": "newer-rules", "version": 2, "levels": [1]}],
    "answer_format": "short",
}
_V2_KEYS = (*_FOR_THE_FIRST_RELEASE, "instruction", "system_prompt", "thinking")


class Manifest(Message):
    name: Label
    salt: Bytes16
    tasks: Annotated[tuple[TaskEntry, ...], Field(min_length=1, max_length=128)]
    answer_format: FormatName
    max_new_tokens: Annotated[int, Field(ge=1, le=32768)]
    max_completion_bytes: Annotated[int, Field(ge=1, le=128 * 1024)]
    max_group_size: Annotated[int, Field(ge=2, le=MAX_GROUP_SIZE)] = MAX_GROUP_SIZE
    banned: Keys | None = None
    allowed: Keys | None = None  # if present, only these and the organiser are members
    teachers: Keys | None = None  # the organiser vouches for their text
    judges: Keys | None = None  # the rewards that they sign on a rubric are taken as they are
    instruction: PromptText | None = None  # in place of the answer format's
    system_prompt: PromptText | None = None
    thinking: bool | None = None

    @property
    def is_v2(self) -> bool:
        """Whether it prompts or scores in a way that the first release does not know."""
        if any(entry.rubric or entry.sandbox or entry.tools for entry in self.tasks):
            return True
        prompting = (self.instruction, self.system_prompt, self.thinking)
        return self.answer_format in ("boxed", "free") or prompting != (None, None, None)

    def encode(self) -> bytes:
        fields = self.model_dump(exclude_none=True)
        if self.is_v2:
            inner = {key: fields.pop(key) for key in _V2_KEYS if key in fields}
            fields |= {**_FOR_THE_FIRST_RELEASE, "v2": inner}
        return pack(fields)

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        if isinstance(fields, dict) and isinstance(inner := fields.get("v2"), dict):
            fields = fields | {key: inner[key] for key in _V2_KEYS if key in inner}
        return super().from_fields(fields)


def swarm_id(organiser: bytes, salt: bytes) -> bytes:
    return hashlib.sha256(b"swarmnode-swarm\0" + organiser + salt).digest()


def builtin_swarm_id(name: str) -> bytes:
    """No key hashes to this id, so nobody can sign new rules for a built-in swarm."""
    return hashlib.sha256(b"swarmnode-builtin-swarm\0" + name.encode()).digest()


def unlisted_swarm_id(payload: bytes) -> bytes:
    """A swarm with no organiser is named by its manifest, which anyone may sign and nobody can change."""
    return hashlib.sha256(b"swarmnode-unlisted-swarm\0" + payload).digest()


def unlisted_swarm_secret(payload: bytes) -> bytes:
    """The manifest holds its task files' hashes, so only those who have the files can work this out."""
    return hashlib.sha256(b"swarmnode-unlisted-secret\0" + payload).digest()


def is_the_swarms_own(envelope: Envelope) -> bool:
    """Needs only the salt, so it also holds for a manifest that this release cannot read."""
    if envelope.sequence == 0 and unlisted_swarm_id(envelope.payload) == envelope.swarm:
        return envelope.version == VERSION  # anyone may sign it, so a later version proves nothing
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
