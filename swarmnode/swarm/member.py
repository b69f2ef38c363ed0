"""A swarm's member, real or simulated: it runs gossip, and signs the node's groups and status records."""

import itertools
import logging
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import trio
from cachetools import FIFOCache

from swarmnode.errors import RepeatedWarnings
from swarmnode.net.gossip import Gossip
from swarmnode.net.mesh import Mesh
from swarmnode.net.peers import MAX_PEERS, PeerBook
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import Contact, dialable, parse_peer
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.envelope import GROUP, MAX_ENVELOPE_BYTES, STATUS, SUCCESS, ItemId, seal, unseal
from swarmnode.protocol.frames import rendezvous_key
from swarmnode.protocol.identity import Identity, peer_id_of
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.protocol.messages import Completion, Group, Status, Success
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.protocol.rules import swarm_rules
from swarmnode.protocol.skills import SuccessRates, rates_from_wire, rates_to_wire
from swarmnode.swarm.ban_notices import BanNotices
from swarmnode.swarm.buffer import Demand
from swarmnode.swarm.catch_up import CatchUp
from swarmnode.swarm.reputation import Reputation
from swarmnode.swarm.validator import GossipValidator, Hooks, offer_of
from swarmnode.swarm.verification import fits
from swarmnode.types import Demonstration, RolloutGroup

log = logging.getLogger(__name__)

ONE_KEY_EACH = "If two nodes run on one key, stop one, or delete its identity.key to give it a new one."
STATUS_SECONDS = 10.0
_MAX_GROUP_BYTES = MAX_ENVELOPE_BYTES - 512  # the rest is for the question and the envelope's own fields
_HUB_PEERS = 1024
_ASKERS, _REQUEST_SECONDS = 64, 120.0


@dataclass
class MemberState:
    """What a member keeps across restarts."""

    sequence: Iterator[int]
    seen: ReplayWindow = field(default_factory=ReplayWindow)
    reputation: Reputation = field(default_factory=Reputation)
    contacts: list[Contact] = field(default_factory=list)
    count_from: Callable[[int], Iterator[int]] = itertools.count


class Member:
    def __init__(
        self,
        identity: Identity,
        invite: Invite,
        transport: Transport,
        state: MemberState,
        rng: random.Random,
        hooks: Hooks,
        guarded: bool = True,
        hub: bool = False,
    ) -> None:
        """A `hub`, such as a seed, keeps more peers and envelopes, and collects every status record."""
        self.describe: Callable[[], dict[str, Any]] = dict  # the fields of our status record
        self.book = PeerBook(identity.peer_id, rng, _HUB_PEERS if hub else MAX_PEERS)
        self.validator = GossipValidator(
            hooks, state.reputation if guarded else None, self.follow, self._on_status
        )
        self.gossip = Gossip(identity, invite, state.seen, self.validator, rng, hub)
        self._notices = BanNotices(identity, invite, transport, self.gossip)
        rendezvous = rendezvous_key(invite.swarm, invite.secret)
        self.mesh = Mesh(cast(Transport, self._notices), self.gossip, self.book, rendezvous, rng, hub)
        self.is_silent = False  # if so, it publishes no status record
        self._catch_up = CatchUp(self.mesh, self.gossip, self.validator, rng, hooks.on_group)
        self._identity, self._swarm, self._transport = identity, invite.swarm, transport
        self._state, self._hooks, self._guarded = state, hooks, guarded
        self._rules, self._warnings = "", RepeatedWarnings(log)
        # Each peer's requests, with the time that they arrived.
        self._requests = FIFOCache[str, tuple[float, SuccessRates]](_ASKERS)
        for address in invite.addresses:
            self.book.learn(parse_peer(address), named=True)
        for contact in state.contacts:
            self.book.learn(contact)

    @property
    def is_banned(self) -> bool:
        return self.validator.rejection_reason(self._identity.peer_id) is Reason.BANNED

    @property
    def neighbours(self) -> list[str]:
        """A banned node reports no neighbours."""
        return [] if self.is_banned else self.book.alive(trio.current_time())

    def is_shut_out(self, peer_id: str) -> bool:
        """Whether the relay refuses this peer. It refuses everyone until it has the manifest."""
        return self.validator.manifest is None or self.validator.rejection_reason(peer_id) is not None

    async def holds_the_invite(self, peer_id: str) -> bool:
        return await self.mesh.holds_the_invite(peer_id)

    def state(self) -> MemberState:
        self._state.contacts = self.book.worth_remembering()
        return self._state

    def follow(self, manifest: Manifest, organiser: bytes | None = None) -> None:
        self._rules = swarm_rules(manifest)
        self.validator.follow(manifest, organiser)
        self._notices.follow(self.validator.admission)
        self.gossip.store.forget_rollouts()  # they were scored by the old rules
        self.gossip.store.forget_origins(
            lambda origin: bool(self.validator.rejection_reason(peer_id_of(origin)))
        )

    def follow_signed(self, data: bytes) -> None:
        """Adopts a manifest that is stored in this home, and offers it to peers."""
        envelope = unseal(data, self._swarm)
        self.follow(read_manifest(envelope), envelope.origin)
        self.gossip.store.put(offer_of(envelope.id), data, trio.current_time())

    def want(self, demand: Demand) -> None:
        self.validator.requests = demand.requests
        for kind, (size, origins, neighbours) in demand.buffers.items():
            self.gossip.room[kind] = max(0, size - sum(origins.values()))
            if self._guarded:
                self.validator.quotas[kind].update(size, origins, neighbours)

    def requests_by_peer(self) -> dict[str, SuccessRates]:
        """The skills that each trusted member has recently asked for demonstrations of."""
        now = trio.current_time()
        return {
            origin: rates
            for origin, (heard, rates) in self._requests.items()
            if rates and now - heard < _REQUEST_SECONDS and not self.validator.rejection_reason(origin)
        }

    def share(self, group: RolloutGroup) -> None:
        """Signs and offers one of this node's groups or demonstrations.

        A flat group is only archived, if at all.
        """
        is_flat = group.zero_variance and not isinstance(group, Demonstration)
        is_whole = isinstance(group, Demonstration) or len(group.episodes) > 1
        if is_whole:
            verdict, own_id = "own_flat" if is_flat else "own", self._identity.peer_id
            self._hooks.on_verdict(own_id, group.to_wire(), group.question, verdict, group.episodes)
        if group.rules != self._rules:
            self._warnings.warn(
                "A group was scored by rules that the swarm has replaced, so it is not shared."
            )
        elif not is_flat:
            self.publish_group(group.to_wire(), group)
        elif self._hooks.archivist and self.validator.manifest and is_whole and group.rewards[0] >= 1:
            # An all-right group gives GRPO no gradient, but a newcomer can imitate it.
            kept = _within_limits(group.to_wire().completions, self.validator.manifest)
            if len(kept) > 1:
                whole = Group(question=group.question.ref, completions=kept)
                self._archive_own(group, whole, self._seal(GROUP, whole)[1])

    def publish_group(self, group: Group | Success, played: RolloutGroup | None = None) -> None:
        """Signs and offers a group, without any episodes that receivers would refuse as too large."""
        if self.validator.manifest is None:
            return
        kept = _within_limits(group.completions, self.validator.manifest)
        if len(kept) < len(group.completions):
            if any(one.reward for one in self.validator.manifest.tasks if one.id == group.question.task):
                kept = ()  # reward functions may score a part of a group otherwise than the whole
            message = "%d of a group's %d episodes are not shared, to keep within the swarm's size limits."
            self._warnings.warn(message, len(group.completions) - len(kept), len(group.completions))
        if isinstance(group, Group):
            group = group.model_copy(update={"completions": kept})
        if kept and (isinstance(group, Success) or not group.zero_variance):
            self.validator.remember(group)
            data = self._publish(GROUP if isinstance(group, Group) else SUCCESS, group)
            if played and self._hooks.archivist:
                self._archive_own(played, group, data)

    async def publish_status(self) -> None:
        if self.is_silent:
            return
        archivist = self._hooks.archivist
        status = Status(
            archive=archivist.episodes if archivist else None,
            addresses=await self._transport.addresses(),
            failing=rates_to_wire(self.validator.requests or {}) or None,
            **self.describe(),
        )
        self._publish(STATUS, status)
        self._hooks.on_status(self._identity.peer_id, status, 0)
        if archivist:
            archivist.note_status(self._identity.peer_id, status)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.mesh.run)
            self._catch_up.nursery = self._notices.nursery = nursery
            if self._hooks.in_threads:
                self.gossip.background = nursery
                nursery.start_soon(self.validator.keep_loading_tasks)
            while True:
                try:
                    await self.publish_status()
                except Unreachable:
                    await trio.sleep(1)
                else:
                    await trio.sleep(STATUS_SECONDS)

    def _on_status(self, origin: str, status: Status, sequence: int) -> None:
        if origin == self._identity.peer_id:
            self._warnings.warn("Another node has signed with this node's key. %s", ONE_KEY_EACH)
            # Peers ignore envelopes numbered below the highest sequence number that they have seen from us.
            self._state.sequence = self._state.count_from(max(sequence + 1, next(self._state.sequence)))
            return
        self.book.learn(dialable(origin, status.addresses))
        self._requests[origin] = trio.current_time(), rates_from_wire(status.failing or {})
        if status.archive is not None:
            self._catch_up.note_archive(origin)
        if self._hooks.archivist:
            self._hooks.archivist.note_status(origin, status)

    def _archive_own(self, played: RolloutGroup, signed: Group | Success, data: bytes) -> None:
        episodes = tuple(one for one in played.episodes if one.to_wire() in signed.completions)
        self.validator.archive(replace(played, episodes=episodes, origin=self._identity.peer_id), data)

    def _seal(self, kind: str, message: Group | Success | Status) -> tuple[ItemId, bytes]:
        item = ItemId(kind, self._identity.public_key, next(self._state.sequence))
        return item, seal(self._identity, self._swarm, kind, item.sequence, message.encode())

    def _publish(self, kind: str, message: Group | Success | Status) -> bytes:
        item, data = self._seal(kind, message)
        offer = offer_of(item, None if isinstance(message, Status) else message)
        self.gossip.store.put(offer, data, trio.current_time())
        return data


def _within_limits(completions: Sequence[Completion], manifest: Manifest) -> tuple[Completion, ...]:
    """Drops episodes until the group fits.

    The longest with the commonest reward goes first, so rewards still vary.
    """
    kept = [one for one in completions[: manifest.max_group_size] if fits(one, manifest)]
    while sum(len(one.encode()) for one in kept) > _MAX_GROUP_BYTES:
        rewards = Counter(one.claimed for one in kept)
        kept.remove(max(kept, key=lambda one: (rewards[one.claimed], len(one.encode()))))
    return tuple(kept)
