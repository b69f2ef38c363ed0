"""The records that the node and its network process send each other, beside groups and `Demand`."""

from typing import NamedTuple

from pydantic import BaseModel

from swarmnode.config.models import NetworkSettings
from swarmnode.protocol.skills import SuccessRates
from swarmnode.storage.records import MemberCounts

MUST_UPGRADE = "The swarm has rules that this release cannot read, so it takes no part. Upgrade swarmnode."
NOT_ALLOWED = (
    "The swarm has an allow list, and this node is not on it, so no member exchanges groups with it. "
    "Send the organiser this node's peer id, or join another swarm."
)
BANNED = (
    "The swarm's organiser has banned this node, so no member exchanges groups with it. "
    "Ask the organiser to let it back in, or join another swarm."
)


class Start(BaseModel):
    """The first message. It is sent as JSON values, so that only the network's own settings go along."""

    settings: NetworkSettings
    role: str
    guarded: bool
    addresses: list[str]  # where the node listened before
    status: dict[str, object] = {}  # so that even its first signed record has the node's figures


class Presence(NamedTuple):
    name: str | None
    online: bool


class Report(NamedTuple):
    """The state of the network, sent every second. `given` and `rejected` count since the last report."""

    addresses: list[str]
    peers: int
    distrusted: list[str]
    requests_by_peer: dict[str, SuccessRates]
    must_upgrade: bool
    is_banned: bool
    taught: int  # how many of this node's groups the members say they have trained on
    learners: int  # other members that are training
    unfetched: dict[str, int]  # how many recent envelopes no peer has fetched, by kind
    given: int
    rejected: dict[str, int]
    teammates: list[str]  # members that hold the swarm's shared model
    outsiders: int  # other members that are online, and that sample or learn
    daemon: tuple[str, int] | None
    is_left_out: bool  # `is_banned` holds only because an allow list lacks this node
    members: MemberCounts
    presence: dict[str, Presence]  # by peer id; empty for a seed or an observer, which may know thousands
