"""A node as the swarm sees it: what it signs, and what it verifies before passing it on."""

import random
from collections.abc import Callable, Iterator
from statistics import fmean

import trio

from swarmnode.experience.admission import Admission, PeerGroup, is_within_limits
from swarmnode.net.gossip import Gossip
from swarmnode.net.mesh import Mesh
from swarmnode.net.peers import PeerBook
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import dialable, parse_peer
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.envelope import (
    GROUP,
    MANIFEST,
    MAX_ENVELOPE_BYTES,
    STATUS,
    Envelope,
    ItemId,
    seal,
    unseal,
)
from swarmnode.protocol.frames import Offer, rendezvous_key
from swarmnode.protocol.identity import Identity, peer_id_of
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.protocol.messages import MAX_STATUS_BYTES, Group, Status
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.tasks.taskset import TaskSet

_STATUS_SECONDS = 30.0


class Member:
    def __init__(
        self,
        identity: Identity,
        invite: Invite,
        transport: Transport,
        sequence: Iterator[int],
        seen: ReplayWindow,
        rng: random.Random,
        on_group: Callable[[PeerGroup], None],
        on_manifest: Callable[[bytes], None],
    ) -> None:
        self.status = Status(addresses=())
        self.book = PeerBook(identity.peer_id, rng)
        self.gossip = Gossip(identity, invite, seen, self._verify, self._is_useful, rng)
        self._mesh = Mesh(transport, self.gossip, self.book, rendezvous_key(invite.swarm, invite.secret), rng)
        self._identity, self._swarm, self._transport, self._sequence = (
            identity,
            invite.swarm,
            transport,
            sequence,
        )
        self._on_group, self._on_manifest = on_group, on_manifest
        self._admission: Admission | None = None
        for address in invite.addresses:
            self.book.learn(parse_peer(address), named=True)

    def follow(self, manifest: Manifest) -> None:
        self._admission = Admission(TaskSet(manifest))

    def follow_signed(self, data: bytes) -> None:
        """Take up a manifest that was stored earlier, and offer it to others."""
        envelope = unseal(data, self._swarm)
        self.follow(read_manifest(envelope))
        self.gossip.shelf.put(_offer(envelope.id), data, trio.current_time())

    def share(self, group: Group) -> None:
        """A group that receivers would refuse, as flat or too large, stays here."""
        if self._admission and not group.flat and is_within_limits(group, self._admission.tasks.manifest):
            self._admission.remember(group)
            self._publish(GROUP, group)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._mesh.run)
            while True:
                try:
                    self.status = self.status.model_copy(
                        update={"addresses": await self._transport.addresses()}
                    )
                except Unreachable:
                    await trio.sleep(1)
                    continue
                self._publish(STATUS, self.status)
                await trio.sleep(_STATUS_SECONDS)

    def _publish(self, kind: str, message: Group | Status) -> None:
        item = ItemId(kind, self._identity.public_key, next(self._sequence))
        data = seal(self._identity, self._swarm, kind, item.sequence, message.encode())
        if len(data) <= MAX_ENVELOPE_BYTES:
            self.gossip.shelf.put(_offer(item, message), data, trio.current_time())

    def _is_useful(self, offer: Offer) -> bool:
        if offer.kind != GROUP:
            return True
        if self._admission is None or offer.reward in (0, 1):
            return False
        return offer.task not in self._admission.tasks.missing

    def _verify(self, envelope: Envelope, data: bytes) -> Offer:
        origin = peer_id_of(envelope.origin)
        if envelope.kind == MANIFEST:
            self.follow(read_manifest(envelope))
            self._on_manifest(data)
        elif envelope.kind == STATUS:
            self.book.learn(dialable(origin, Status.decode(envelope.payload, MAX_STATUS_BYTES).addresses))
        elif self._admission is None:
            raise Rejected(Reason.UNKNOWN_TASK)
        else:
            group = Group.decode(envelope.payload, MAX_ENVELOPE_BYTES)
            self._on_group(self._admission.admit(origin, group))
            return _offer(envelope.id, group)
        return _offer(envelope.id)


def _offer(item: ItemId, message: Group | Status | None = None) -> Offer:
    if not isinstance(message, Group):
        return Offer(**item._asdict(), age=0)
    reward = fmean(completion.reward for completion in message.completions)
    return Offer(**item._asdict(), age=0, task=message.question.task, reward=reward)
