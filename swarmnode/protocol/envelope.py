"""The signed wrapper in which every group, success, status record and manifest travels.

The signature covers the payload's exact bytes. Nodes forward those bytes unchanged, so a field that a
forwarding node does not know still arrives.
"""

from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from swarmnode.protocol.codec import (
    VERSION,
    Bytes32,
    Count,
    Reason,
    Rejected,
    Slug,
    WireMessage,
    require_version,
    unpack,
)
from swarmnode.protocol.identity import Identity, is_signed_by

MAX_ENVELOPE_BYTES = 256 * 1024
GROUP, SUCCESS, STATUS, MANIFEST = "group", "success", "status", "manifest"
ROLLOUT_KINDS = (GROUP, SUCCESS)


class ItemId(NamedTuple):
    kind: str
    origin: bytes
    sequence: int


class Envelope(WireMessage):
    version: int
    swarm: Bytes32
    kind: Slug
    origin: Bytes32
    sequence: Count
    payload: bytes
    signature: Annotated[bytes, Field(min_length=64, max_length=64)]

    @property
    def id(self) -> ItemId:
        return ItemId(self.kind, self.origin, self.sequence)


def signed_bytes(swarm: bytes, item: ItemId, payload: bytes, version: int = VERSION) -> bytes:
    kind = item.kind.encode()
    header = bytes([version]) + swarm + item.origin + item.sequence.to_bytes(8) + bytes([len(kind)]) + kind
    return b"swarmnode-envelope\0" + header + payload


def seal(identity: Identity, swarm: bytes, kind: str, sequence: int, payload: bytes) -> bytes:
    item = ItemId(kind, identity.public_key, sequence)
    signature = identity.sign(signed_bytes(swarm, item, payload))
    return Envelope(
        version=VERSION, swarm=swarm, **item._asdict(), payload=payload, signature=signature
    ).encode()


def unseal(data: bytes, swarm: bytes) -> Envelope:
    """Decodes an envelope and checks its size, version, shape, swarm and signature, cheapest check first.

    A correctly signed manifest of a later protocol version passes, so that the node can learn that it must
    upgrade. `read_manifest` then refuses that manifest.
    """
    fields = unpack(data, MAX_ENVELOPE_BYTES)
    if _is_later_manifest(fields):
        with suppress(Rejected):
            return _verified(fields, swarm)
    require_version(fields)
    return _verified(fields, swarm)


def _is_later_manifest(fields: Any) -> bool:
    match fields:
        case {"version": int(version), "kind": kind}:
            return bool(kind == MANIFEST and VERSION < version < 256)
    return False


def _verified(fields: Any, swarm: bytes) -> Envelope:
    envelope = Envelope.from_fields(fields)
    if envelope.swarm != swarm:
        raise Rejected(Reason.WRONG_SWARM)
    signed = signed_bytes(swarm, envelope.id, envelope.payload, envelope.version)
    if not is_signed_by(envelope.origin, envelope.signature, signed):
        raise Rejected(Reason.BAD_SIGNATURE)
    return envelope
