"""What a home and a simulation's run have in common, so that one set of views serves both."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath, PureWindowsPath
from typing import Protocol

from swarmnode.dashboard.sources.records import CachedRecord
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.names import nickname
from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.summary import NodeSummary, groups_taught
from swarmnode.storage.records import HeldOutCheck, KnownMember, Leaderboard, LoggedGroup, NodeStatus


class NotFound(SwarmnodeError):
    """No such run or node."""


@dataclass(frozen=True)
class Node:
    status: NodeStatus
    history: NodeSummary
    base: HeldOutCheck

    @property
    def check(self) -> HeldOutCheck:
        return self.history.checks.present(self.base)

    @property
    def figures(self) -> NodeStatus:
        """The status, with any figures that it lacks worked out from the history, as for simulated nodes."""
        stored = self.status.model_fields_set - ({"heldout_base"} if self.status.heldout is None else set())
        derived = self.history.as_status(self.base)
        return self.status.model_copy(update={key: derived[key] for key in derived.keys() - stored})


@dataclass(frozen=True)
class Roster:
    """Every node that is known of, as of `updated`."""

    name: str | None = None
    updated: float | None = None
    peers: dict[str, KnownMember] = field(default_factory=dict)
    swarm_id: str | None = None
    banned: list[str] = field(default_factory=list)  # the peers that the manifest bans
    admission: Admission | None = None  # by the stored manifest, if there is a signed one

    @cached_property
    def taught(self) -> Counter[str]:
        return groups_taught(self.peers.values())

    @cached_property
    def shut_out(self) -> dict[str, str]:
        """Why each peer id is shut out: the organiser has "banned" it, or it is "not_allowed" by a list."""
        has_allow_list = bool(self.admission and self.admission.allowed is not None)
        others = (id for id, peer in self.peers.items() if peer.shut_out and id not in self.banned)
        return dict.fromkeys(self.banned, "banned") | dict.fromkeys(
            others, "not_allowed" if has_allow_list else "banned"
        )

    def name_of(self, peer_id: str) -> str:
        peer = self.peers.get(peer_id)
        return (peer and peer.name) or nickname(peer_id)


class Source(Protocol):
    simulated: bool
    virtual_time: bool
    online: Curve
    rollouts: CachedRecord[list[LoggedGroup]]

    def refresh(self, deadline: float) -> float:
        """Reads new lines until `deadline`. Returns the share of the history that has been read."""

    def time(self) -> float:
        """The present, on the clock that the records use."""

    def knows_who_is_online(self) -> bool: ...

    def roster(self) -> Roster: ...

    def at_work(self) -> list[KnownMember]:
        """The nodes that count towards the swarm's mean reward and pace."""

    def leaderboard(self) -> Leaderboard: ...

    def node(self, name: str | None) -> Node: ...


def model_label(model: str | None) -> str | None:
    """A model's name for display. Only the last part of a path is shown, as the rest may reveal the user."""
    for kind in (PurePosixPath, PureWindowsPath):
        if model and kind(model).is_absolute():
            return kind(model).name
    return model
