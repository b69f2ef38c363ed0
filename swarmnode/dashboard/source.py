"""What a home and a simulation's run have in common, so that one set of views serves both."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath, PureWindowsPath
from statistics import fmean
from typing import Any, Protocol

from swarmnode.dashboard.curve import Curve
from swarmnode.dashboard.history import History
from swarmnode.dashboard.records import Watched, parse_entries
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.standings import groups_used
from swarmnode.protocol.names import nickname
from swarmnode.storage.records import HeldOutCheck, KnownMember, Leaderboard, LoggedGroup, NodeStatus


class NotFound(SwarmnodeError):
    """No such run or node."""


@dataclass(frozen=True)
class Node:
    status: NodeStatus
    history: History
    base: HeldOutCheck

    @property
    def check(self) -> HeldOutCheck:
        """Of the weights that it has now. After a rollback, those are an earlier check's."""
        if (last := self.history.check) is None or last.rolled_back_to is None:
            return last or HeldOutCheck()
        return self.history.checks.get(
            last.rolled_back_to, HeldOutCheck() if last.rolled_back_to else self.base
        )

    @property
    def base_heldout(self) -> float | None:
        """On the tasks of that check, which may not be those that the node began with."""
        before, now = self.base.heldout_by_task, self.check.heldout_by_task
        if not (before and now) or before.keys() == now.keys():
            return self.base.heldout
        return fmean(before[task] for task in now) if now.keys() <= before.keys() else None


@dataclass(frozen=True)
class Roster:
    """Every node that is known of, as of `updated`."""

    name: str | None = None
    updated: float | None = None
    peers: dict[str, KnownMember] = field(default_factory=dict)
    swarm_id: str | None = None

    @cached_property
    def taught(self) -> Counter[str]:
        return groups_used(self.peers.values())

    def name_of(self, peer_id: str) -> str:
        peer = self.peers.get(peer_id)
        return (peer and peer.name) or nickname(peer_id)


class Source(Protocol):
    simulated: bool
    virtual_time: bool
    online: Curve
    rollouts: Watched[list[LoggedGroup]]

    def refresh(self, deadline: float) -> float:
        """Catches up with the files. Returns the share of the history that has been read."""

    def time(self) -> float:
        """The present, on the clock that the records use."""

    def knows_who_is_online(self) -> bool: ...

    def roster(self) -> Roster: ...

    def leaderboard(self) -> Leaderboard: ...

    def node(self, name: str | None) -> Node: ...


def as_rollouts(record: dict[str, Any]) -> list[LoggedGroup]:
    return parse_entries(LoggedGroup, record.get("groups", ()))


def model_label(model: str | None) -> str | None:
    """A folder's last part names the model, and the rest may name its owner."""
    for kind in (PurePosixPath, PureWindowsPath):
        if model and kind(model).is_absolute():
            return kind(model).name
    return model
