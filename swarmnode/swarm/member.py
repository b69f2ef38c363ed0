"""A node as the swarm sees it: gossip, a judge, and what it signs itself."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import trio

from swarmnode.net.gossip import Gossip
from swarmnode.net.mesh import Mesh
from swarmnode.net.peers import MAX_PEERS, PeerBook
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import dialable, parse_peer
from swarmnode.protocol.envelope import GROUP, MAX_ENVELOPE_BYTES, STATUS, ItemId, seal, unseal
from swarmnode.protocol.frames import rendezvous_key
from swarmnode.protocol.identity import Identity, peer_id_of
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.protocol.messages import Group, Status
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.swarm.buffer import Demand
from swarmnode.swarm.reputation import Reputation
from swarmnode.swarm.validator import GossipValidator, Hooks, offer_of
from swarmnode.swarm.verification import is_within_limits

STATUS_SECONDS = 10.0
_HUB_PEERS = 1024


@dataclass
class Memory:
    """What a member keeps across restarts."""

    sequence: Iterator[int]
    seen: ReplayWindow = field(default_factory=ReplayWindow)
    reputation: Reputation | None = field(default_factory=Reputation)  # None turns the guards off


class Member:
    def __init__(
        self,
        identity: Identity,
        invite: Invite,
        transport: Transport,
        memory: Memory,
        rng: random.Random,
        hooks: Hooks,
        hub: bool = False,
    ) -> None:
        """A hub keeps more, answers more, and collects every status record."""
        self.describe: Callable[[], dict[str, Any]] = dict  # the fields of our status record
        self.book = PeerBook(identity.peer_id, rng, _HUB_PEERS if hub else MAX_PEERS)
        self.judge = GossipValidator(hooks, memory.reputation, self.follow, self._on_status)
        self.gossip = Gossip(identity, invite, memory.seen, self.judge, rng, hub)
        self.mesh = Mesh(
            transport, self.gossip, self.book, rendezvous_key(invite.swarm, invite.secret), rng, hub
        )
        self._identity, self._swarm, self._transport = identity, invite.swarm, transport
        self._memory, self._hooks = memory, hooks
        for address in invite.addresses:
            self.book.learn(parse_peer(address), named=True)

    def follow(self, manifest: Manifest, organiser: bytes | None = None) -> None:
        self.judge.follow(manifest, organiser)
        self.gossip.shelf.forget_groups()  # they were scored by the old rules
        self.gossip.shelf.forget_origins(lambda origin: bool(self.judge.objection(peer_id_of(origin))))

    def follow_signed(self, data: bytes) -> None:
        """Take up a manifest that is stored here, and offer it to others."""
        envelope = unseal(data, self._swarm)
        self.follow(read_manifest(envelope), envelope.origin)
        self.gossip.shelf.put(offer_of(envelope.id), data, trio.current_time())

    def want(self, demand: Demand) -> None:
        self.gossip.room = max(0, demand.size - sum(demand.origins.values()))
        if self._memory.reputation:
            self.judge.shares.update(*demand)

    def share(self, group: Group) -> None:
        """A group that receivers would refuse, as flat or too large, stays here."""
        admission = self.judge.admission
        if admission and not group.flat and is_within_limits(group, admission.tasks.manifest):
            admission.remember(group)
            self._hooks.on_verdict(self._identity.peer_id, group, "own")
            self._publish(GROUP, group)

    async def publish_status(self) -> None:
        status = Status(addresses=await self._transport.addresses(), **self.describe())
        self._publish(STATUS, status)
        self._hooks.on_status(self._identity.peer_id, status, 0)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.mesh.run)
            while True:
                try:
                    await self.publish_status()
                except Unreachable:
                    await trio.sleep(1)
                else:
                    await trio.sleep(STATUS_SECONDS)

    def _on_status(self, origin: str, status: Status) -> None:
        self.book.learn(dialable(origin, status.addresses))

    def _publish(self, kind: str, message: Group | Status) -> None:
        item = ItemId(kind, self._identity.public_key, next(self._memory.sequence))
        data = seal(self._identity, self._swarm, kind, item.sequence, message.encode())
        if len(data) <= MAX_ENVELOPE_BYTES:
            offer = offer_of(item, message if isinstance(message, Group) else None)
            self.gossip.shelf.put(offer, data, trio.current_time())
