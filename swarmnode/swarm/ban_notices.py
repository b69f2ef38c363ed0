"""Tells a banned peer of its ban, by now and then answering its call with only the signed manifest."""

import logging
import random
from collections.abc import Callable, Sequence
from typing import Any

import trio
from cachetools import TTLCache
from trio.abc import Stream

from swarmnode.net.gossip import Gossip
from swarmnode.net.mesh import EXCHANGE_SECONDS
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import MANIFEST, unseal
from swarmnode.protocol.frames import Offer
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.swarm.validator import GossipValidator, Hooks, offer_of

log = logging.getLogger(__name__)

REPEAT_SECONDS = 120.0
_NOTICES_PER_SECOND, _NOTICE_BURST, _REMEMBERED_PEERS = 0.2, 4, 256


class _TakesNothing(GossipValidator):
    def wants(self, offer: Offer, neighbour: str, beside: Sequence[Offer]) -> bool:
        return False


class BanNotices:
    """Wraps the transport, so that a banned peer's call never reaches the mesh or the real envelope store."""

    def __init__(self, identity: Identity, invite: Invite, transport: Transport, gossip: Gossip) -> None:
        self.nursery: trio.Nursery | None = None
        self._identity, self._invite, self._transport, self._gossip = identity, invite, transport, gossip
        self._banned: frozenset[str] = frozenset()
        self._told = TTLCache[str, None](_REMEMBERED_PEERS, REPEAT_SECONDS, trio.current_time)
        self._notices = TokenBucket(_NOTICES_PER_SECOND, _NOTICE_BURST)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def follow(self, admission: Admission) -> None:
        # An allow list keeps the manifest secret, so send no notices. Without one, any new key can fetch it.
        self._banned = admission.banned if admission.allowed is None else frozenset()

    async def accept_from(self, admits: Callable[[str], bool]) -> tuple[str, Stream]:
        to_tell: set[str] = set()

        def is_answered(peer_id: str) -> bool:
            if admits(peer_id):
                return True
            is_due = peer_id in self._banned and peer_id not in self._told
            if self.nursery and is_due and self._notices.take(trio.current_time()):
                self._told[peer_id] = None
                to_tell.add(peer_id)
            return peer_id in to_tell

        while True:
            peer_id, stream = await self._transport.accept_from(is_answered)
            if not (self.nursery and peer_id in to_tell):
                return peer_id, stream
            to_tell.remove(peer_id)
            self.nursery.start_soon(self._tell, peer_id, stream)

    async def _tell(self, peer_id: str, stream: Stream) -> None:
        validator, now = _TakesNothing(Hooks(), None, lambda *_: None, lambda *_: None), trio.current_time()
        notice = Gossip(self._identity, self._invite, ReplayWindow(), validator, random.Random(0), hub=False)
        for item in self._gossip.store.to_offer([], 0, now):
            if item.offer.kind == MANIFEST:
                notice.store.put(offer_of(unseal(item.data, self._invite.swarm).id), item.data, now)
        async with stream:
            try:
                with trio.fail_after(EXCHANGE_SECONDS):
                    await notice.answer(peer_id, stream)
            except (Rejected, Unreachable, trio.TooSlowError) as error:
                log.debug("%s was not told of its ban: %.300r", peer_id, error)
