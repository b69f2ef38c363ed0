"""Calls neighbours, answers their calls, and looks for more peers in the DHT."""

import hashlib
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio
from trio.abc import Stream

from swarmnode.net.gossip import Gossip
from swarmnode.net.peers import NEIGHBOURS, PeerBook
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import MeteredStream, Transport, Unreachable
from swarmnode.protocol.address import Contact
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.frames import MAX_CALLS_PER_SECOND

log = logging.getLogger(__name__)

T = TypeVar("T")

EXCHANGE_SECONDS = 20.0
REQUEST_SECONDS = 1.5 / MAX_CALLS_PER_SECOND  # between requests for chunks or pages, to leave room for gossip
_FAREWELL_SECONDS, _FAREWELL_CALLS = 2.0, 4
_TICK_SECONDS = 1.0
_IDLE_TICKS = 5  # ticks between calls while this node wants no rollouts and has a live neighbour
_MAX_CALLS, _MAX_ANSWERS = 16, 32
_ANSWERS_PER_SECOND = 20
_HUB_FACTOR = 10
_NO_CHUNK = bytes(32)  # asking for this absent chunk is the shortest exchange with a Hello from each side
_LOOKUP_SECONDS, _FULL_LOOKUP_SECONDS = 30.0, 600.0


class Mesh:
    def __init__(
        self,
        transport: Transport,
        gossip: Gossip,
        book: PeerBook,
        rendezvous: bytes,
        rng: random.Random,
        hub: bool,
    ) -> None:
        self.bandwidth: TokenBucket | None = None  # in bytes, both ways together
        self.eager = False  # if true, call many peers at every tick, to hear from the whole swarm
        self.meets_everyone = False  # if true, keep a connection to every known peer, as an all-reduce needs
        self._transport, self._gossip, self._book = transport, gossip, book
        self._rendezvous, self._rng = rendezvous, rng
        self._calling: set[str] = set()
        self._answering: set[str] = set()
        self._scale = _HUB_FACTOR if hub else 1
        self._all_callers = TokenBucket(
            _ANSWERS_PER_SECOND * self._scale, 2 * _ANSWERS_PER_SECOND * self._scale
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_calling, nursery)
            nursery.start_soon(self._keep_answering, nursery)
            nursery.start_soon(self._keep_looking)

    async def fetch_chunk(self, digest: bytes, peer_id: str | None = None) -> bytes | None:
        """The chunk with this hash, from `peer_id` or a random neighbour. None if that peer sends none."""

        async def ask(peer_id: str, stream: Stream) -> bytes | None:
            data = await self._gossip.ask_for_chunk(peer_id, stream, digest)
            if data and hashlib.sha256(data).digest() != digest:
                raise Rejected(Reason.MALFORMED)
            return data or None

        neighbours = [key for key in self._book.alive(trio.current_time()) if key not in self._calling]
        if not (peer_id or neighbours):
            return None
        return await self._request(peer_id or self._rng.choice(neighbours), ask)

    async def fetch_page(self, peer_id: str, query: ArchiveQuery) -> ArchivePage | None:
        return await self._request(peer_id, lambda key, stream: self._gossip.ask_for_page(key, stream, query))

    async def holds_the_invite(self, peer_id: str) -> bool:
        """Whether a connected peer has proved that it holds the invite. If it has not yet, it is asked to."""
        if peer_id not in self._gossip.invited:
            with suppress(Rejected, Unreachable, trio.TooSlowError):
                async with await self._transport.open(Contact(peer_id)) as stream:
                    await self._gossip.ask_for_chunk(peer_id, stream, _NO_CHUNK)
        return peer_id in self._gossip.invited

    async def say_farewell(self) -> None:
        """A last exchange with a few neighbours. Named peers come first, since they are usually seeds."""

        async def call(peer_id: str) -> None:
            while peer_id in self._calling:
                await trio.sleep(0.05)
            await self._request(peer_id, self._gossip.call)

        neighbours = sorted(self._book.alive(trio.current_time()), key=self._book.is_named, reverse=True)
        with trio.move_on_after(_FAREWELL_SECONDS):
            async with trio.open_nursery() as nursery:
                for peer_id in neighbours[:_FAREWELL_CALLS]:
                    nursery.start_soon(call, peer_id)

    async def _request(self, peer_id: str, ask: Callable[[str, Stream], Awaitable[T]]) -> T | None:
        """Runs `ask` on a new stream. None if the peer cannot be called now, or the call fails."""
        is_free = peer_id not in self._calling and self._book.is_due(peer_id, trio.current_time())
        if not is_free or self._is_over_budget():
            return None
        found: list[T] = []

        async def talk(peer_id: str, stream: Stream) -> None:
            found.append(await ask(peer_id, stream))

        self._calling.add(peer_id)
        await self._call(self._book.contact(peer_id), talk)
        return found[0] if found else None

    async def _keep_calling(self, nursery: trio.Nursery) -> None:
        idle_ticks = 0
        while True:
            now = trio.current_time()
            is_idle = not self._gossip.room.total() and not self.eager and self._book.has_live_peer(now)
            idle_ticks = (idle_ticks + 1) % _IDLE_TICKS if is_idle else 0
            if idle_ticks == 0 and not self._is_over_budget():
                for _ in range(_MAX_CALLS if self.eager else 1):
                    self._start_calls(nursery, self._book.to_call(now, self._calling))
            if self.meets_everyone and not self._is_over_budget():
                self._start_calls(nursery, self._book.out_of_touch(now, self._calling))
            await trio.sleep(_TICK_SECONDS * self._rng.uniform(0.5, 1.5))

    def _start_calls(self, nursery: trio.Nursery, contacts: list[Contact]) -> None:
        for contact in contacts[: max(0, _MAX_CALLS - len(self._calling))]:
            self._calling.add(contact.peer_id)
            nursery.start_soon(self._call, contact, self._gossip.call)

    async def _call(self, contact: Contact, talk: Callable[[str, Stream], Awaitable[None]]) -> None:
        async def exchange() -> None:
            async with await self._transport.open(contact) as stream:
                await talk(contact.peer_id, self._metered(stream))

        try:
            self._gossip.validator.admit_neighbour(contact.peer_id)
            if self._gossip.callers.is_flooding(contact.peer_id, trio.current_time()):
                raise Rejected(Reason.TOO_FAST)
        except Rejected:
            self._book.forget(contact.peer_id)
        else:
            if not await self._run_exchange(contact.peer_id, exchange()):
                self._book.failed(contact.peer_id, trio.current_time())
        self._calling.remove(contact.peer_id)

    async def _keep_answering(self, nursery: trio.Nursery) -> None:
        while True:
            peer_id, stream = await self._transport.accept_from(self._will_answer)
            self._answering.add(peer_id)
            nursery.start_soon(self._answer, peer_id, stream)

    def _will_answer(self, peer_id: str) -> bool:
        """Whether to answer a call. Only the peer id is used, so a refused stream is never read."""
        now = trio.current_time()
        try:
            self._gossip.validator.admit_neighbour(peer_id)
            if not (self._gossip.callers.admit(peer_id, now) and self._all_callers.take(now)):
                raise Rejected(Reason.TOO_FAST)
        except Rejected as rejection:
            self._gossip.rejected[rejection.reason.value] += 1
            return False
        busy = peer_id in self._answering or len(self._answering) >= _MAX_ANSWERS * self._scale
        return not busy and not self._is_over_budget()

    async def _answer(self, peer_id: str, stream: Stream) -> None:
        async with stream:
            await self._run_exchange(peer_id, self._gossip.answer(peer_id, self._metered(stream)))
            self._answering.remove(peer_id)

    async def _run_exchange(self, peer_id: str, exchange: Awaitable[None]) -> bool:
        """Runs an exchange under a time limit, and returns whether it succeeded."""
        try:
            with trio.fail_after(EXCHANGE_SECONDS):
                await exchange
        except (Rejected, Unreachable, trio.TooSlowError) as error:
            log.debug("No exchange with %s: %.300r", peer_id, error)
            if isinstance(error, Rejected):
                self._gossip.rejected[error.reason.value] += 1
                self._gossip.validator.blame(peer_id, error.reason)
            elif isinstance(error, trio.TooSlowError):
                await self._transport.disconnect(peer_id)  # a dead connection would be used again and again
            return False
        self._book.succeeded(peer_id, trio.current_time())
        return True

    def _metered(self, stream: Stream) -> Stream:
        budget = self.bandwidth
        return (
            MeteredStream(stream, lambda size: budget.spend(size, trio.current_time())) if budget else stream
        )

    def _is_over_budget(self) -> bool:
        return self.bandwidth is not None and self.bandwidth.left(trio.current_time()) <= 0

    async def _keep_looking(self) -> None:
        while True:
            while not self._book.has_live_peer(trio.current_time()):
                await trio.sleep(_TICK_SECONDS)
            try:
                await self._transport.provide(self._rendezvous)
                for contact in await self._transport.find_providers(self._rendezvous, 2 * NEIGHBOURS):
                    self._book.learn(contact)
            except (Rejected, Unreachable) as error:
                log.debug("The DHT lookup failed: %.300r", error)
            few = len(self._book.alive(trio.current_time())) < NEIGHBOURS
            await trio.sleep(_LOOKUP_SECONDS if few else _FULL_LOOKUP_SECONDS)
