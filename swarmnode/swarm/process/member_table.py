"""The members that a node has heard of, as swarm.json and online.jsonl show them."""

import time
from collections.abc import Collection
from contextlib import suppress

from cachetools import FIFOCache

from swarmnode.net.gossip import STATUSES_PER_SECOND
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.messages import Status
from swarmnode.storage.files import Damaged, json_line, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.summary import groups_taught
from swarmnode.storage.records import KnownMember, MemberCounts, OnlineCount
from swarmnode.swarm.member import STATUS_SECONDS
from swarmnode.swarm.process.messages import Presence
from swarmnode.swarm.reputation import Reputation
from swarmnode.swarm.validator import GossipValidator

_CAPACITY, _HUB_CAPACITY = 256, 4096
_KEPT_SECONDS = 24 * 3600
_OLDEST_CLAIM_SECONDS = 90 * 24 * 3600
_HISTORY_BYTES = 2**20


class MemberTable:
    def __init__(self, home: Home, peer_id: str, swarm: bytes, hub: bool) -> None:
        self._home, self._peer_id, self._swarm, self._hub = home, peer_id, swarm, hub
        self._nodes = FIFOCache[str, KnownMember](_HUB_CAPACITY if hub else _CAPACITY)
        self._counted = 0.0
        self.learners = 0  # other members that were training at the last write
        self.teammates: list[str] = []  # this and the next are as of the last write too
        self.outsiders = 0
        with suppress(Damaged):  # members will send their records again
            for member in sorted(home.members(swarm), key=lambda one: one.seen or 0):
                self._nodes[member.peer_id] = member
        self.taught = groups_taught(self._nodes.values())[peer_id]  # as of the last write

    def __contains__(self, peer_id: str) -> bool:
        return peer_id in self._nodes

    def presence(self) -> dict[str, Presence]:
        """Each member's name, and whether it was online at the last write or has been heard since."""
        nodes = () if self._hub else self._nodes.values()
        return {one.peer_id: Presence(one.name, one.online is not False) for one in nodes}

    def counts(self, admission: Admission) -> MemberCounts:
        others = [id for id, one in self._nodes.items() if id != self._peer_id and one.role != "observe"]
        return MemberCounts(
            known=len(others),
            shut_out=sum(not admission.admits(peer_id) for peer_id in others),
            allow_list=admission.allow_list_size,
            is_organiser=admission.organiser == self._peer_id,
        )

    def note(self, peer_id: str, status: Status, age: int) -> None:
        made = round(time.time() - age, 1)
        fields = status.model_dump(exclude_none=True, exclude={"addresses"})
        if status.solved:
            fields["solved"] = {
                task: made - min(ago, _OLDEST_CLAIM_SECONDS) for task, ago in status.solved.items()
            }
        if status.adapter:
            fields["adapter"] = status.adapter.hex()
        self._nodes[peer_id] = KnownMember(peer_id=peer_id, seen=made, **fields)

    def write(self, validator: GossipValidator, neighbours: Collection[str], reputation: Reputation) -> None:
        now, manifest = time.time(), validator.manifest
        # In a large swarm, a node that is not a hub hears each member's record less often.
        patience = max(3.5 * STATUS_SECONDS, 0 if self._hub else 2 * len(self._nodes) / STATUSES_PER_SECOND)
        nodes = []
        for node in self._nodes.values():
            rejection_reason = validator.rejection_reason(node.peer_id)
            node.online = now - (node.seen or 0) < patience or node.peer_id in neighbours
            node.verified, node.shut_out = (
                reputation.verified(node.peer_id),
                rejection_reason is Reason.BANNED,
            )
            if node.round or rejection_reason or now - (node.seen or 0) < _KEPT_SECONDS:
                nodes.append(node)
        self.taught = groups_taught(nodes)[self._peer_id]
        self.learners = sum(
            bool(one.online) and one.role in ("train", "learn") and not (one.paused or one.shut_out)
            for one in nodes
            if one.peer_id != self._peer_id and (one.round or one.role == "learn")  # it has loaded its model
        )
        self.teammates = [one.peer_id for one in nodes if one.team]
        self.outsiders = sum(
            bool(one.online and (one.model or one.role == "teach")) and not (one.team or one.shut_out)
            for one in nodes
            if one.peer_id != self._peer_id
        )
        record: dict[str, object] = {
            "updated": now,
            "swarm": manifest.name if manifest else None,
            "peer_id": self._peer_id,
            "swarm_id": self._swarm.hex(),
            "banned": [peer_id_of(key) for key in (manifest.banned if manifest else None) or ()],
        }
        write_record(
            self._home.swarm_file, record | {"nodes": [one.as_json() for one in nodes]}, durable=False
        )
        if abs(now - self._counted) >= STATUS_SECONDS:
            self._counted = now
            self._count(
                now, sum(bool(one.online) and one.role != "observe" and not one.shut_out for one in nodes)
            )

    def _count(self, now: float, online: int) -> None:
        path = self._home.online_file
        if path.exists() and path.stat().st_size > _HISTORY_BYTES:
            path.replace(path.with_suffix(".1.jsonl"))
        with path.open("ab") as file:
            file.write(json_line(OnlineCount(time=round(now, 1), nodes_online=online).as_json()))
