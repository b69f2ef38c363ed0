"""Keeps a node in touch: calls neighbours, answers them, and looks for more in the DHT."""

import logging
import random
from collections.abc import Awaitable

import trio
from trio.abc import Stream

from swarmnode.net.gossip import Gossip
from swarmnode.net.peers import NEIGHBOURS, PeerBook
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import Contact
from swarmnode.protocol.codec import Rejected

log = logging.getLogger(__name__)

EXCHANGE_SECONDS = 20.0
_TICK_SECONDS = 1.0
_IDLE_TICKS = 5  # between calls, when no groups are wanted and neighbours are at hand
_MAX_CALLS, _MAX_ANSWERS = 16, 32
_LOOKUP_SECONDS, _FULL_LOOKUP_SECONDS = 30.0, 600.0


class Mesh:
    def __init__(
        self, transport: Transport, gossip: Gossip, book: PeerBook, rendezvous: bytes, rng: random.Random
    ) -> None:
        self._transport, self._gossip, self._book = transport, gossip, book
        self._rendezvous, self._rng = rendezvous, rng
        self._calling: set[str] = set()
        self._answering: set[str] = set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_calling, nursery)
            nursery.start_soon(self._keep_answering, nursery)
            nursery.start_soon(self._keep_looking)

    async def _keep_calling(self, nursery: trio.Nursery) -> None:
        idle = 0
        while True:
            now = trio.current_time()
            idle = (idle + 1) % _IDLE_TICKS if self._book.alive(now) and not self._gossip.room else 0
            if not idle:
                for contact in self._book.to_call(now, self._calling)[: _MAX_CALLS - len(self._calling)]:
                    self._calling.add(contact.peer_id)
                    nursery.start_soon(self._call, contact)
            await trio.sleep(_TICK_SECONDS * self._rng.uniform(0.5, 1.5))

    async def _call(self, contact: Contact) -> None:
        async def exchange() -> None:
            async with await self._transport.open(contact) as stream:
                await self._gossip.call(contact.peer_id, stream)

        if not await self._completes(contact.peer_id, exchange()):
            self._book.failed(contact.peer_id, trio.current_time())
        self._calling.remove(contact.peer_id)

    async def _keep_answering(self, nursery: trio.Nursery) -> None:
        while True:
            peer_id, stream = await self._transport.accept()
            if peer_id in self._answering or len(self._answering) >= _MAX_ANSWERS:
                await stream.aclose()
            else:
                self._answering.add(peer_id)
                nursery.start_soon(self._answer, peer_id, stream)

    async def _answer(self, peer_id: str, stream: Stream) -> None:
        async with stream:
            await self._completes(peer_id, self._gossip.answer(peer_id, stream))
            self._answering.remove(peer_id)

    async def _completes(self, peer_id: str, exchange: Awaitable[None]) -> bool:
        try:
            with trio.fail_after(EXCHANGE_SECONDS):
                await exchange
        except (Rejected, Unreachable, trio.TooSlowError) as error:
            if isinstance(error, Rejected):
                self._gossip.rejected[error.reason.value] += 1
            log.debug("No exchange with %s: %.300r", peer_id, error)
            return False
        self._book.succeeded(peer_id, trio.current_time())
        return True

    async def _keep_looking(self) -> None:
        while True:
            while not self._book.alive(trio.current_time()):
                await trio.sleep(_TICK_SECONDS)
            try:
                await self._transport.provide(self._rendezvous)
                for contact in await self._transport.find_providers(self._rendezvous, 2 * NEIGHBOURS):
                    self._book.learn(contact)
            except (Rejected, Unreachable) as error:
                log.debug("The DHT lookup failed: %.300r", error)
            few = len(self._book.alive(trio.current_time())) < NEIGHBOURS
            await trio.sleep(_LOOKUP_SECONDS if few else _FULL_LOOKUP_SECONDS)
