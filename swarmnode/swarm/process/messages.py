"""What the node and its network process tell each other: pairs of a kind and a body, in MessagePack."""

from pydantic import BaseModel, TypeAdapter

from swarmnode.config.models import NetworkSettings
from swarmnode.protocol.skills import SuccessRates
from swarmnode.swarm.buffer import Demand
from swarmnode.types import Demonstration, RolloutGroup

MUST_UPGRADE = "The swarm has rules that this release cannot read, so it takes no part. Upgrade swarmnode."
BANNED = (
    "The swarm's organiser has banned this node, so no member exchanges groups with it. "
    "Ask the organiser to let it back in, or join another swarm."
)
GROUPS = TypeAdapter(list[Demonstration | RolloutGroup])
DEMAND = TypeAdapter(Demand)


class Start(BaseModel):
    settings: NetworkSettings
    role: str
    guarded: bool
    addresses: list[str]  # where the node listened before
    status: dict[str, object] = {}  # so that even its first signed record has the node's figures


class Report(BaseModel):
    """Sent every second. The counts are those since the last."""

    addresses: list[str]
    peers: int
    distrusted: list[str]
    requests_by_peer: dict[str, SuccessRates]
    must_upgrade: bool
    is_banned: bool
    taught: int  # in all, by what the members say
    learners: int  # other members that are training
    unfetched: dict[str, int]  # of this node's recent envelopes, by kind
    given: int
    rejected: dict[str, int]
