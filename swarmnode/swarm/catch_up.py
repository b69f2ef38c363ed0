"""Fetching demonstrations from members' archives, while this node is behind the swarm."""

import logging
import random
from collections.abc import Callable
from dataclasses import dataclass

import trio

from swarmnode.net.gossip import Gossip
from swarmnode.net.mesh import REQUEST_SECONDS, Mesh
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import SUCCESS
from swarmnode.protocol.frames import MAX_WANTS
from swarmnode.protocol.skills import rates_to_wire
from swarmnode.swarm.validator import GossipValidator
from swarmnode.types import Demonstration, RolloutGroup

log = logging.getLogger(__name__)

_MOST_ARCHIVES = 64
_START = bytes(16)


@dataclass
class _Pass:
    """One pass through a peer's archive.

    It starts at a random place, so a restarted node gets new episodes.
    """

    start: bytes
    place: bytes
    wrapped: bool = False
    done: bool = False

    def advance(self, last: bytes | None) -> None:
        self.done = self.wrapped and (last is None or last >= self.start)
        self.wrapped, self.place = self.wrapped or last is None, last or _START


class CatchUp:
    def __init__(
        self,
        mesh: Mesh,
        gossip: Gossip,
        validator: GossipValidator,
        rng: random.Random,
        on_group: Callable[[RolloutGroup, str], None],
    ) -> None:
        self._mesh, self._gossip, self._validator, self._rng = mesh, gossip, validator, rng
        self._on_group = on_group
        self._passes: dict[str, _Pass] = {}
        self._fetched = 0
        # The nursery that runs the fetching, once a peer has an archive.
        self.nursery: trio.Nursery | None = None

    def note_archive(self, peer_id: str) -> None:
        if self.nursery and not self._passes:
            self.nursery.start_soon(self._run)
        if peer_id not in self._passes and len(self._passes) < _MOST_ARCHIVES:
            start = self._rng.randbytes(16)
            self._passes[peer_id] = _Pass(start, start)

    async def _run(self) -> None:
        while True:
            await trio.sleep(REQUEST_SECONDS)
            validator, room = self._validator, self._gossip.room[SUCCESS]
            open_to_us = [
                key for key, one in self._passes.items() if not (one.done or validator.rejection_reason(key))
            ]
            if not (open_to_us and room > 0 and validator.requests and validator.has_all_tasks):
                continue
            peer_id = self._rng.choice(open_to_us)
            query = ArchiveQuery(
                revision=self._gossip.store.revision,
                failing=rates_to_wire(validator.requests),
                after=self._passes[peer_id].place,
                count=min(room, MAX_WANTS),
            )
            if (page := await self._mesh.fetch_page(peer_id, query)) is None:
                continue
            await self._take(page, query, peer_id)
            self._passes[peer_id].advance(page.last)
            if self._fetched and all(one.done for one in self._passes.values()):
                log.info("The swarm's archives have no more to teach, after %d episodes.", self._fetched)
                self._fetched = 0

    async def _take(self, page: ArchivePage, query: ArchiveQuery, peer_id: str) -> None:
        for data in page.envelopes[: query.count]:
            if query.revision != self._gossip.store.revision or self._validator.rejection_reason(peer_id):
                return
            try:
                group = await self._validator.validate_archived(
                    self._gossip.unseal(data, peer_id), data, peer_id
                )
            except Rejected as rejection:
                self._gossip.rejected[rejection.reason.value] += 1
                continue
            right = [one for one in group.episodes if one.reward >= 1 and not one.truncated]
            if right and (skill := str(group.question.skill)) in query.failing and skill in page.rates:
                if not self._fetched:
                    log.info("Catching up, from the swarm's archives.")
                self._fetched += 1
                self._gossip.room[SUCCESS] = max(0, self._gossip.room[SUCCESS] - 1)
                self._on_group(Demonstration.of(group, self._rng.choice(right), page.rates[skill]), peer_id)
