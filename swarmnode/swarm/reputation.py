"""Each peer's record of verified groups and faults, from this node's own checks only."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from swarmnode.protocol.codec import Reason

# Refusals that count against the neighbour. An honest one passes on only what it verified and was asked for.
MISCONDUCT = frozenset(
    {Reason.MALFORMED, Reason.OVERSIZED, Reason.BAD_SIGNATURE, Reason.REPLAYED, Reason.UNSOLICITED}
)

MAX_PEERS = 4096
_NEWCOMER_GROUPS = 4
_FAULTS_FORGIVEN = 2
_GROUPS_PER_FAULT = 10  # a user's scorer may differ a little between machines
_MAX_RECENT_GROUPS = 100


class PeerRecord(NamedTuple):
    verified: int = 0  # groups that have ever passed verification
    recent_verified: int = 0
    recent_faults: int = 0


class Reputation:
    def __init__(self, record: Mapping[str, Sequence[int]] | None = None) -> None:
        """`record` holds the three counts of a PeerRecord for each peer id."""
        self.record = {
            peer: PeerRecord(int(ever), int(good), int(bad))
            for peer, (ever, good, bad) in (record or {}).items()
        }

    def note(self, peer_id: str, fault: bool) -> None:
        ever, good, faults = self.record.pop(peer_id, PeerRecord())
        if fault:
            faults += 1
        else:
            ever, good = ever + 1, good + 1
        if good > _MAX_RECENT_GROUPS:  # otherwise a long good record would excuse many lies
            good, faults = good // 2, faults // 2
        self.record[peer_id] = PeerRecord(ever, good, faults)
        if len(self.record) > MAX_PEERS:
            del self.record[next(iter(self.record))]

    def verified(self, peer_id: str) -> int:
        return self.record.get(peer_id, PeerRecord()).verified

    def is_new(self, peer_id: str) -> bool:
        return self.verified(peer_id) < _NEWCOMER_GROUPS

    def distrusts(self, peer_id: str) -> bool:
        peer = self.record.get(peer_id, PeerRecord())
        return peer.recent_faults > _FAULTS_FORGIVEN + peer.recent_verified // _GROUPS_PER_FAULT

    def distrusted(self) -> list[str]:
        return sorted(filter(self.distrusts, self.record))
