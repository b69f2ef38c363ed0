"""Reads what the dashboard shows from a node's home."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from swarmnode.dashboard.sources.records import CachedRecord
from swarmnode.dashboard.sources.source import Node, Roster
from swarmnode.node.health import STALE_SECONDS
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission
from swarmnode.storage.files import parse_entries, parse_line
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.log import parse_round, with_older
from swarmnode.storage.metrics.summary import NodeSummary
from swarmnode.storage.records import HeldOutCheck, KnownMember, Leaderboard, NodeStatus, OnlineCount
from swarmnode.storage.rollout_log import ROLLOUTS_FILE, as_rollouts
from swarmnode.storage.tail import Tail
from swarmnode.swarm.swarm_files import SwarmFiles

_STATUS_SECONDS = 0.5  # a status is reused for this long, because checking that a node is alive is slow


class HomeSource:
    simulated = virtual_time = False

    def __init__(self, folder: Path) -> None:
        self._home = Home(folder)
        self._history, self.online = NodeSummary(keep_curves=True), Curve()
        self._status, self._status_read = NodeStatus(), -math.inf
        self._roster = CachedRecord(self._home.swarm_file, _as_roster)
        self._reviewed: tuple[Roster, Admission, Roster] | None = None
        self._base = CachedRecord(self._home.baseline_file, HeldOutCheck.model_validate)
        self.rollouts = CachedRecord(folder / ROLLOUTS_FILE, as_rollouts)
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
        """The members, with bans from the stored manifest, which can change while the node is stopped."""
        stored, files = self._roster.get(), self._swarm_files()
        if files is None or not files.signed_manifest():
            return stored
        admission = files.admission()
        if not (self._reviewed and self._reviewed[0] is stored and self._reviewed[1] == admission):
            peers = {
                peer_id: peer.model_copy(update={"shut_out": not admission.admits(peer_id)})
                for peer_id, peer in stored.peers.items()
            }
            reviewed = replace(stored, peers=peers, banned=sorted(admission.banned), admission=admission)
            self._reviewed = stored, admission, reviewed
        return self._reviewed[2]

    def at_work(self) -> list[KnownMember]:
        peers = self.roster().peers.values() if self.knows_who_is_online() else ()
        working = (one for one in peers if one.online and not one.paused and one.role != "seed")
        return [one for one in working if not one.shut_out and one.peer_id not in self._status.banned]

    def leaderboard(self) -> Leaderboard:
        return files.leaderboard() if (files := self._swarm_files()) else Leaderboard()

    def node(self, name: str | None) -> Node:
        """A home has the history of one node only."""
        return Node(self._status, self._history, self._base.get())

    def _swarm_files(self) -> SwarmFiles | None:
        swarm = self._roster.get().swarm_id
        return SwarmFiles(self._home, Invite(swarm=bytes.fromhex(swarm)).to_text()) if swarm else None

    def _take_round(self, text: bytes, _offset: int) -> None:
        if line := parse_round(text):
            self._history.add(line)

    def _take_count(self, text: bytes, _offset: int) -> None:
        if line := parse_line(OnlineCount, text):
            self.online.add(line.time, line.nodes_online)

    def _forget_rounds(self) -> None:
        self._history = NodeSummary(keep_curves=True)

    def _forget_counts(self) -> None:
        self.online = Curve()


def _as_roster(record: dict[str, Any]) -> Roster:
    """Parses swarm.json. Observers are left out, unless they have sent groups."""
    nodes = parse_entries(KnownMember, record.get("nodes", ()))
    peers = [one for one in nodes if one.role != "observe" or one.verified]
    return Roster(
        record.get("swarm"),
        record.get("updated"),
        {peer.peer_id: peer for peer in peers},
        record.get("swarm_id"),
        record.get("banned", []),
    )
