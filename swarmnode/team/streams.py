"""libp2p streams between teammates, with the key, encryption and connections of the node's own daemon."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, Self, TypeVar

from hivemind.p2p import P2P, PeerID
from hivemind.p2p.p2p_daemon_bindings.p2pclient import Client
from hivemind.p2p.p2p_daemon_bindings.utils import ControlFailure
from hivemind.utils.multiaddr import Multiaddr

from swarmnode.protocol.codec import Reason, Rejected, WireMessage
from swarmnode.protocol.frames import membership_proof
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.team import MAX_MESSAGE_BYTES, Greeting, TeamOffer

M = TypeVar("M", bound=WireMessage)
STREAM_ERRORS = (Rejected, ControlFailure, OSError, EOFError)  # TimeoutError is an OSError
ANSWER_SECONDS = 5.0
_CHUNK_BYTES, _CHUNK_SECONDS = 2**16, 20.0


class Stream:
    def __init__(self, peer_id: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.peer_id, self._reader, self._writer = peer_id, reader, writer

    async def send_bytes(self, data: bytes) -> None:
        self._writer.write(len(data).to_bytes(8))
        for start in range(0, len(data), _CHUNK_BYTES):
            self._writer.write(data[start : start + _CHUNK_BYTES])
            await asyncio.wait_for(self._writer.drain(), _CHUNK_SECONDS)

    async def receive_bytes(self, limit: int, patience: float = _CHUNK_SECONDS) -> bytes:
        """Raises if the data is over `limit`, before reading it, or if it stalls for `patience` seconds."""
        if (size := int.from_bytes(await asyncio.wait_for(self._reader.readexactly(8), patience))) > limit:
            raise Rejected(Reason.OVERSIZED)
        sizes = (min(_CHUNK_BYTES, size - start) for start in range(0, size, _CHUNK_BYTES))
        return b"".join([await asyncio.wait_for(self._reader.readexactly(one), patience) for one in sizes])

    async def send(self, message: WireMessage) -> None:
        await self.send_bytes(message.encode())

    async def receive(self, kind: type[M], patience: float = ANSWER_SECONDS) -> M:
        return kind.decode(await self.receive_bytes(MAX_MESSAGE_BYTES, patience), MAX_MESSAGE_BYTES)

    def close(self) -> None:
        self._writer.close()


class TeamHost(P2P):  # type: ignore[misc]
    """hivemind's view of the node's daemon. It dials nobody, and serves only the swarm's members."""

    invite: Invite
    admission: Admission
    partners: frozenset[str] = frozenset()  # the members of the all-reduce that is under way

    @classmethod
    async def attach(cls, control: str, invite: Invite, admission: Admission) -> Self:
        """Like `P2P.replicate`, but it listens in the daemon's private folder, and always at one address."""
        self = cls()
        self.invite, self.admission = invite, admission
        self._client_listen_maddr = Multiaddr(f"/unix{control}.t")
        self._client = await Client.create(Multiaddr(f"/unix{control}"), self._client_listen_maddr)
        await self._ping_daemon()
        return self

    @property
    def own_id(self) -> str:
        return str(self.peer_id)

    async def direct_links(self) -> set[str]:
        """The admitted peers that this host is connected to. Weights never pass through a relay."""
        peers = [one for one in await self.list_peers() if "p2p-circuit" not in str(one.addrs[0])]
        return set(filter(self.admission.admits, (str(one.peer_id) for one in peers)))

    @asynccontextmanager
    async def call(self, peer_id: str, protocol: str) -> AsyncIterator[tuple[Stream, TeamOffer | None]]:
        """Yields a stream to a peer that has proved its membership, and the offer that it answered with."""
        _, reader, writer = await self.call_binary_stream_handler(PeerID.from_base58(peer_id), protocol)
        with closing(Stream(peer_id, reader, writer)) as stream:
            await self.greet(stream)
            yield stream, (await self._greeting_from(stream)).offer

    async def serve(self, protocol: str, answer: Callable[[Stream], Awaitable[None]]) -> None:
        """`answer` gets each stream whose caller has proved its membership, and must `greet` it back."""

        async def handle(info: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(Stream(str(info.peer_id), reader, writer)) as stream, suppress(*STREAM_ERRORS):
                await self._greeting_from(stream)
                await answer(stream)

        await self._register(protocol, handle)

    async def greet(self, stream: Stream, offer: TeamOffer | None = None) -> None:
        await stream.send(Greeting(proof=self._proof(self.own_id, stream.peer_id), offer=offer))

    async def call_binary_stream_handler(self, peer_id: PeerID, handler_name: str) -> Any:
        if not self.admission.admits(str(peer_id)):
            raise Rejected(Reason.BANNED)
        return await asyncio.wait_for(
            super().call_binary_stream_handler(peer_id, handler_name), ANSWER_SECONDS
        )

    async def add_binary_stream_handler(self, name: str, handler: Any, balanced: bool = False) -> None:
        """hivemind registers its all-reduce here. Only `partners` reach it; other streams are never read."""

        async def handle(info: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):  # a partner may get the plan before we do
                    while str(info.peer_id) not in self.partners:
                        await asyncio.sleep(0.02)
                await handler(info, reader, writer)

        await self._register(name, handle)

    async def _register(self, protocol: str, handler: Any) -> None:
        with suppress(ControlFailure, KeyError):  # the daemon still has the handler of a process that died
            await self._client.remove_stream_handler(protocol)
        await super().add_binary_stream_handler(protocol, handler)

    async def _greeting_from(self, stream: Stream) -> Greeting:
        if not self.admission.admits(stream.peer_id):
            raise Rejected(Reason.BANNED)
        greeting = await stream.receive(Greeting)
        if not hmac.compare_digest(greeting.proof, self._proof(stream.peer_id, self.own_id)):
            raise Rejected(Reason.NOT_ADMITTED)
        return greeting

    def _proof(self, sender: str, receiver: str) -> bytes:
        return membership_proof(self.invite.secret, self.invite.swarm, sender, receiver)
