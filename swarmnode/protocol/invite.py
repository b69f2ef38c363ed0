"""An invite: a string without spaces that holds a swarm's id, some members' addresses and any secret."""

import base64
import hashlib
from typing import Self

from swarmnode.protocol.address import Addresses, parse_peer
from swarmnode.protocol.codec import VERSION, Bytes32, Reason, Rejected, WireMessage, require_version, unpack

PREFIX = "swarm-"
MAX_INVITE_BYTES = 8 * 1024
_CHECKSUM_BYTES = 4


class Invite(WireMessage):
    version: int = VERSION
    swarm: Bytes32
    addresses: Addresses = ()
    secret: Bytes32 | None = None

    def to_text(self) -> str:
        body = self.encode()
        return PREFIX + base64.b32encode(body + _checksum(body)).decode().rstrip("=").lower()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parses an invite, ignoring white space and letter case, which mail and chat programs may change.

        Raises ValueError(cause, fix).
        """
        word = "".join(text.split()).lower()
        if not word.startswith(PREFIX):
            raise ValueError(f"an invite begins with '{PREFIX}'", "ask the organiser for one")
        try:
            fields = unpack(_body(word.removeprefix(PREFIX)), MAX_INVITE_BYTES)
            require_version(fields)
            invite = cls.from_fields(fields)
            for address in invite.addresses:
                parse_peer(address)
        except (Rejected, ValueError) as error:
            if isinstance(error, Rejected) and error.reason is Reason.UNSUPPORTED_VERSION:
                raise ValueError("this invite is from a newer release", "upgrade swarmnode") from error
            raise ValueError("this invite is cut short or mistyped", "copy the whole of it again") from error
        return invite


def _body(digits: str) -> bytes:
    data = base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True)
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if checksum != _checksum(body):
        raise Rejected(Reason.MALFORMED)
    return body


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
