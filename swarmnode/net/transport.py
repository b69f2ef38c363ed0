"""What gossip needs from a libp2p host, and length-prefixed frames on its streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import trio
from trio.abc import ReceiveStream, Stream

from swarmnode.protocol.address import Contact
from swarmnode.protocol.codec import Reason, Rejected


class Unreachable(Exception):
    """A peer could not be dialled, or went away. It is normal, and worth trying again later."""


class WrongPeer(Unreachable):
    """The host at the address has a different peer id from the one that was dialled."""


@dataclass(frozen=True)
class HostOptions:
    key_file: Path
    listen: Sequence[str]
    announce: Sequence[str] = ()  # advertised in place of the listen addresses
    relays: Sequence[str] = ()  # full addresses of the relays that others can reach this host through
    is_relay: bool = False
    upnp: bool = False
    lan_discovery: bool = False

    @property
    def is_behind_nat(self) -> bool:
        """Whether peers must call through a relay. A relay itself is assumed to be reachable."""
        return bool(self.relays) and not (self.is_relay or self.announce or self.upnp)


class Members(Protocol):
    """Tells a relay which peers it may serve."""

    def is_shut_out(self, peer_id: str) -> bool:
        """Whether the peer is banned, off the allow list or distrusted. True until we have the manifest."""

    async def holds_the_invite(self, peer_id: str) -> bool: ...


class Transport(Protocol):
    peer_id: str
    daemon: tuple[str, int] | None = None  # the control socket and pid of go-libp2p's daemon, if it is used

    async def addresses(self) -> tuple[str, ...]:
        """Where others can dial this host, without the /p2p/ part."""

    async def open(self, contact: Contact) -> Stream:
        """Opens an authenticated stream to the peer. A peer that is already connected needs no addresses."""

    async def accept(self) -> tuple[str, Stream]:
        """The next stream that a peer opened, with its authenticated peer id."""

    async def accept_from(self, admits: Callable[[str], bool]) -> tuple[str, Stream]:
        """The next stream from a peer for which `admits` is true. Other peers' streams are closed unread."""
        while True:
            peer_id, stream = await self.accept()
            if admits(peer_id):
                return peer_id, stream
            await trio.aclose_forcefully(stream)

    async def disconnect(self, peer_id: str) -> None: ...

    async def relay_for(self, members: Members, bytes_a_day: int) -> None:
        """Relays calls between members until cancelled. Returns at once if this host is not a relay."""
        return

    def discovered(self) -> list[Contact]:
        """Hosts discovered on the local network since the last call."""
        return []

    async def provide(self, key: bytes) -> None:
        """Announce this host in the DHT as a provider of a 32-byte key."""

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]: ...


class MeteredStream(Stream):
    def __init__(self, stream: Stream, count: Callable[[int], None]) -> None:
        self._stream, self._count = stream, count

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._count(len(data))
        await self._stream.send_all(bytes(data))

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        data = await self._stream.receive_some(max_bytes)
        self._count(len(data))
        return bytes(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def send_frame(stream: Stream, data: bytes) -> None:
    header, rest = bytearray(), len(data)
    while rest > 0x7F:
        header.append(rest & 0x7F | 0x80)
        rest >>= 7
    try:
        await stream.send_all(bytes([*header, rest]) + data)
    except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
        raise Unreachable("the stream broke") from error


async def receive_frame(stream: ReceiveStream, max_bytes: int) -> bytes:
    """A frame is a varint length and that many bytes. An oversized one is refused before it is read."""
    length = 0
    for shift in range(0, 35, 7):
        (byte,) = await _receive_exactly(stream, 1)
        length |= (byte & 0x7F) << shift
        if length > max_bytes:
            break
        if byte < 0x80:
            return await _receive_exactly(stream, length)
    raise Rejected(Reason.OVERSIZED)


async def _receive_exactly(stream: ReceiveStream, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        try:
            part = await stream.receive_some(count - len(data))
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise Unreachable("the stream broke") from error
        if not part:
            raise Unreachable("the stream ended early")
        data += part
    return bytes(data)
