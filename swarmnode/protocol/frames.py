"""The frames of one exchange between two neighbours."""

import hashlib
import hmac
from typing import Annotated, Self

from pydantic import Field

from swarmnode.protocol.codec import (
    Bytes32,
    Count,
    Fraction,
    Reason,
    Rejected,
    Slug,
    WireMessage,
    pack,
    require_version,
    unpack,
)
from swarmnode.protocol.envelope import ItemId

PROTOCOL_ID = "/swarmnode/exchange/1"
# Raise this also when scoring changes: nodes that score differently would take each other for liars.
EXCHANGE_VERSION = 2
VERSION_NOTICE = pack({"version": EXCHANGE_VERSION})  # the whole reply to a Hello of another version
MAX_HELLO_BYTES = 1024
MAX_TURN_BYTES = 2 * 1024 * 1024
ENVELOPE_BYTES_PER_TURN = MAX_TURN_BYTES - 16 * 1024
MAX_OFFERS = 64
MAX_WANTS = 32
MAX_CALLS_PER_SECOND, MAX_CALLS_AT_ONCE = 4, 16  # from one peer


class Hello(WireMessage):
    """Opens an exchange. `room` is how many groups the sender can accept now."""

    version: int = EXCHANGE_VERSION
    proof: Bytes32
    room: Count
    statuses: Count | None = None  # how many status records of other members to offer the sender
    successes: Count | None = None  # how many successes the sender can accept; absent means 0
    chunk: Bytes32 | None = None  # asks for the chunk with this hash, instead of an exchange
    archive: bool | None = None  # an ArchiveQuery follows, instead of an exchange

    @classmethod
    def read(cls, data: bytes, proof: bytes) -> Self:
        """Decodes a Hello. Raises Rejected unless it has our version and the expected `proof`."""
        fields = unpack(data, MAX_HELLO_BYTES)
        require_version(fields, EXCHANGE_VERSION)
        hello = cls.from_fields(fields)
        if not hmac.compare_digest(hello.proof, proof):
            raise Rejected(Reason.NOT_ADMITTED)
        return hello


class Offer(WireMessage):
    """Describes an envelope that the sender holds. `task`, `level` and `reward` are unverified hints."""

    kind: Slug
    origin: Bytes32
    sequence: Count
    age: Count  # in seconds
    task: Slug | None = None
    reward: Fraction | None = None  # a group's mean reward, or the success rate of a success's origin
    level: Count | None = None

    @property
    def id(self) -> ItemId:
        return ItemId(self.kind, self.origin, self.sequence)


class GossipFrame(WireMessage):
    """One side's step of an exchange. `wants` index the peer's offers; `envelopes` meet the peer's wants."""

    offers: Annotated[tuple[Offer, ...], Field(max_length=MAX_OFFERS)] = ()
    wants: Annotated[tuple[Count, ...], Field(max_length=MAX_WANTS)] = ()
    envelopes: Annotated[tuple[bytes, ...], Field(max_length=MAX_WANTS)] = ()


def membership_proof(secret: bytes | None, swarm: bytes, sender: str, receiver: str) -> bytes:
    """Proves that the sender holds the invite. A receiver without the invite learns nothing about the swarm.

    The proof is bound to both peer ids, which libp2p has authenticated, so nobody else can reuse it.
    """
    peers = f"{sender}\0{receiver}".encode()
    return hmac.digest(secret or swarm, b"swarmnode-proof\0" + swarm + peers, "sha256")


def rendezvous_key(swarm: bytes, secret: bytes | None) -> bytes:
    """The key under which a swarm's members find each other in the DHT."""
    return hashlib.sha256(b"swarmnode-rendezvous\0" + swarm + (secret or b"")).digest()
