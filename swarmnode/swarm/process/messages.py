"""What the node and its network process tell each other: pairs of a kind and a body, in MessagePack."""

from pydantic import BaseModel, TypeAdapter

from swarmnode.config.models import NetworkSettings
from swarmnode.types import RolloutGroup

MUST_UPGRADE = "The swarm has rules that this release cannot read, so it takes no part. Upgrade swarmnode."
GROUPS = TypeAdapter(list[RolloutGroup])


class Start(BaseModel):
    settings: NetworkSettings
    role: str
    guarded: bool
    addresses: list[str]  # those that it had last


class Report(BaseModel):
    """Sent every second. The counts are those since the last."""

    addresses: list[str]
    peers: int
    distrusted: list[str]
    requests: dict[str, float]
    must_upgrade: bool
    given: int
    rejected: dict[str, int]
