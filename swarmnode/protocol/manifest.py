"""A swarm's rules, signed by its organiser. A manifest is data and never runs code."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, Label, Message, Reason, Rejected, Slug
from swarmnode.protocol.envelope import MANIFEST, Envelope
from swarmnode.protocol.messages import MAX_GROUP_SIZE

MAX_MANIFEST_BYTES = 64 * 1024


class TaskEntry(Message):
    id: Slug
    version: Count
    levels: Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1.0


class Manifest(Message):
    name: Label
    salt: Bytes16
    tasks: Annotated[tuple[TaskEntry, ...], Field(min_length=1, max_length=128)]
    answer_format: Literal["short", "reasoning"]
    max_new_tokens: Annotated[int, Field(ge=1, le=32768)]
    max_completion_bytes: Annotated[int, Field(ge=1, le=128 * 1024)]
    max_group_size: Annotated[int, Field(ge=2, le=MAX_GROUP_SIZE)] = MAX_GROUP_SIZE


def swarm_id(organiser: bytes, salt: bytes) -> bytes:
    return hashlib.sha256(b"swarmnode-swarm\0" + organiser + salt).digest()


def builtin_swarm_id(name: str) -> bytes:
    """No key hashes to this id, so nobody can sign new rules for a built-in swarm."""
    return hashlib.sha256(b"swarmnode-builtin-swarm\0" + name.encode()).digest()


def read_manifest(envelope: Envelope) -> Manifest:
    if envelope.kind != MANIFEST:
        raise Rejected(Reason.MALFORMED)
    manifest = Manifest.decode(envelope.payload, MAX_MANIFEST_BYTES)
    if swarm_id(envelope.origin, manifest.salt) != envelope.swarm:
        raise Rejected(Reason.NOT_ORGANISER)
    return manifest
