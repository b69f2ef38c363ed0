"""A swarm's rules, signed by its organiser. A manifest is data and never runs code."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from swarmnode.protocol.codec import (
    MAX_CONTAINER_ITEMS,
    Bytes16,
    Bytes32,
    Count,
    Label,
    Message,
    Reason,
    Rejected,
    Slug,
)
from swarmnode.protocol.envelope import MANIFEST, Envelope
from swarmnode.protocol.messages import MAX_GROUP_SIZE

MAX_MANIFEST_BYTES = 64 * 1024
CHUNK_BYTES = 2**20
MAX_TASK_FILE_BYTES = 256 * CHUNK_BYTES
FormatName = Literal["short", "bare", "reasoning"]
Keys = Annotated[tuple[Bytes32, ...], Field(max_length=MAX_CONTAINER_ITEMS)]


class TaskFile(Message):
    """Pins a task's rows. Each chunk can be checked as it arrives, whoever sent it."""

    size: Annotated[int, Field(ge=1, le=MAX_TASK_FILE_BYTES)]
    sha256: Bytes32
    chunks: Annotated[tuple[Bytes32, ...], Field(min_length=1, max_length=MAX_TASK_FILE_BYTES // CHUNK_BYTES)]


class TaskEntry(Message):
    """A built-in task, unless it has a file or names the package that provides it."""

    id: Slug
    version: Count
    levels: Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    file: TaskFile | None = None
    package: Label | None = None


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

    def fingerprint(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()


def swarm_id(organiser: bytes, salt: bytes) -> bytes:
    return hashlib.sha256(b"swarmnode-swarm\0" + organiser + salt).digest()


def builtin_swarm_id(name: str) -> bytes:
    """No key hashes to this id, so nobody can sign new rules for a built-in swarm."""
    return hashlib.sha256(b"swarmnode-builtin-swarm\0" + name.encode()).digest()


def unlisted_swarm_id(payload: bytes) -> bytes:
    """A swarm with no organiser is named by its manifest, which anyone may sign and nobody can change."""
    return hashlib.sha256(b"swarmnode-unlisted-swarm\0" + payload).digest()


def read_manifest(envelope: Envelope) -> Manifest:
    if envelope.kind != MANIFEST:
        raise Rejected(Reason.MALFORMED)
    manifest = Manifest.decode(envelope.payload, MAX_MANIFEST_BYTES)
    unlisted = envelope.sequence == 0 and unlisted_swarm_id(envelope.payload) == envelope.swarm
    if not unlisted and swarm_id(envelope.origin, manifest.salt) != envelope.swarm:
        raise Rejected(Reason.NOT_ORGANISER)
    return manifest
