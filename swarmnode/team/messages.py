"""The records that a node and its averaging process send each other, beside offers and plans."""

from typing import NamedTuple

from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission


class Start(NamedTuple):
    control: str  # the socket of the node's libp2p daemon
    daemon_pid: int
    invite: Invite


class Situation(NamedTuple):
    admission: Admission
    rules: str  # the hash of the swarm's rules
    is_urgent: bool  # whether the node wants an exchange at once


class Cost(NamedTuple):
    cpu_seconds: float  # of the averaging process and the daemon
    seconds: float


class Outcome(NamedTuple):
    plan: bytes
    has_mean: bool  # whether the all-reduce worked, and its result is in the contribution's file
    cost: Cost
