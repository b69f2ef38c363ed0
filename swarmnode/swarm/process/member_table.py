"""The members that a node has heard of, as swarm.json and online.jsonl show them."""

import json
import time
from collections.abc import Collection
from typing import Any

from swarmnode.net.gossip import STATUSES_PER_SECOND
from swarmnode.protocol.messages import Status
from swarmnode.storage.files import FORMAT, write_record
from swarmnode.storage.home import Home
from swarmnode.swarm.member import STATUS_SECONDS
from swarmnode.swarm.reputation import Reputation

_CAPACITY, _HUB_CAPACITY = 256, 4096
_KEPT_SECONDS = 24 * 3600
_OLDEST_CLAIM_SECONDS = 90 * 24 * 3600
_HISTORY_BYTES = 2**20


class MemberTable:
    def __init__(self, home: Home, peer_id: str, hub: bool) -> None:
        self.swarm: str | None = None
        self._home, self._peer_id, self._hub = home, peer_id, hub
        self._nodes: dict[str, dict[str, Any]] = {}
        self._counted = 0.0

    def note(self, peer_id: str, status: Status, age: int) -> None:
        made = round(time.time() - age, 1)
        fields = status.model_dump(exclude_none=True, exclude={"addresses"})
        if status.solved:
            fields["solved"] = {
                task: made - min(ago, _OLDEST_CLAIM_SECONDS) for task, ago in status.solved.items()
            }
        self._nodes.pop(peer_id, None)
        self._nodes[peer_id] = fields | {"peer_id": peer_id, "seen": made}
        if len(self._nodes) > (_HUB_CAPACITY if self._hub else _CAPACITY):
            del self._nodes[next(iter(self._nodes))]

    def write(self, neighbours: Collection[str], reputation: Reputation | None) -> None:
        now = time.time()
        # In a large swarm, an ordinary node gets round to each member's record less often.
        patience = max(3.5 * STATUS_SECONDS, 0 if self._hub else 2 * len(self._nodes) / STATUSES_PER_SECOND)
        nodes = [
            node
            | {
                "online": now - node["seen"] < patience or peer_id in neighbours,
                "verified": reputation.verified(peer_id) if reputation else 0,
            }
            for peer_id, node in self._nodes.items()
            if now - node["seen"] < _KEPT_SECONDS
        ]
        record = {"updated": now, "swarm": self.swarm, "peer_id": self._peer_id, "nodes": nodes}
        write_record(self._home.swarm_file, record, durable=False)
        if abs(now - self._counted) >= STATUS_SECONDS:
            self._counted = now
            self._count(now, sum(node["online"] and node.get("role") != "observe" for node in nodes))

    def _count(self, now: float, online: int) -> None:
        path = self._home.online_file
        if path.exists() and path.stat().st_size > _HISTORY_BYTES:
            path.replace(path.with_suffix(".1.jsonl"))
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format": FORMAT, "time": round(now, 1), "nodes_online": online}) + "\n")
