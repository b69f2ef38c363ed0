"""A node's home as a source."""

import math
import time
from pathlib import Path
from typing import Any

from swarmnode.dashboard.curve import Curve
from swarmnode.dashboard.history import History
from swarmnode.dashboard.records import Watched
from swarmnode.dashboard.source import Node, Roster
from swarmnode.storage.files import parse_entries, parse_line
from swarmnode.storage.home import Home
from swarmnode.storage.metrics import parse_round, with_older
from swarmnode.storage.records import HeldOutCheck, KnownMember, Leaderboard, NodeStatus, OnlineCount
from swarmnode.storage.rollout_log import ROLLOUTS_FILE, as_rollouts
from swarmnode.storage.tail import Tail

STALE_SECONDS = 30.0
_STATUS_SECONDS = 0.5  # asking whether a node lives takes a while, and a page asks twice in a row


class HomeSource:
    simulated = virtual_time = False

    def __init__(self, folder: Path) -> None:
        self._home = Home(folder)
        self._history, self.online = History(), Curve()
        self._status, self._status_read = NodeStatus(), -math.inf
        self._roster = Watched(self._home.swarm_file, _as_roster)
        self._base = Watched(self._home.baseline_file, HeldOutCheck.model_validate)
        self.rollouts = Watched(folder / ROLLOUTS_FILE, as_rollouts)
        self._rounds = Tail(with_older(self._home.metrics_file), self._take_round, self._forget_rounds)
        self._counts = Tail(with_older(self._home.online_file), self._take_count, self._forget_counts)

    def refresh(self, deadline: float) -> float:
        if time.monotonic() - self._status_read > _STATUS_SECONDS:
            self._status = self._home.status_if_any() or NodeStatus()
            self._status_read = time.monotonic()
        return min(self._counts.advance(deadline), self._rounds.advance(deadline))

    def time(self) -> float:
        return time.time()

    def knows_who_is_online(self) -> bool:
        updated = self.roster().updated or -math.inf
        return self._status.state not in ("stopped", "failed") and time.time() - updated < STALE_SECONDS

    def roster(self) -> Roster:
        return self._roster.get()

    def at_work(self) -> list[KnownMember]:
        peers = self.roster().peers.values() if self.knows_who_is_online() else ()
        return [
            one
            for one in peers
            if one.online
            and not (one.paused or one.shut_out or one.role == "seed" or one.peer_id in self._status.banned)
        ]

    def leaderboard(self) -> Leaderboard:
        return self._home.leaderboard(bytes.fromhex(self.roster().swarm_id or ""))

    def node(self, name: str | None) -> Node:
        """A home has the history of one node only."""
        return Node(self._status, self._history, self._base.get())

    def _take_round(self, text: bytes, _offset: int) -> None:
        if line := parse_round(text):
            self._history.add(line)

    def _take_count(self, text: bytes, _offset: int) -> None:
        if line := parse_line(OnlineCount, text):
            self.online.add(line.time, line.nodes_online)

    def _forget_rounds(self) -> None:
        self._history = History()

    def _forget_counts(self) -> None:
        self.online = Curve()


def _as_roster(record: dict[str, Any]) -> Roster:
    """Observers are no members. One that has sent groups is shown all the same."""
    peers = [
        one
        for one in parse_entries(KnownMember, record.get("nodes", ()))
        if one.role != "observe" or one.verified
    ]
    return Roster(
        record.get("swarm"),
        record.get("updated"),
        {peer.peer_id: peer for peer in peers},
        record.get("swarm_id"),
        record.get("banned", []),
    )
