"""What this node has seen of each peer with its own checks. Nobody else's opinion counts."""

from collections.abc import Mapping, Sequence

from swarmnode.protocol.codec import Reason

# An honest neighbour passes on only what it has verified, and only when asked.
MISCONDUCT = frozenset(
    {Reason.MALFORMED, Reason.OVERSIZED, Reason.BAD_SIGNATURE, Reason.REPLAYED, Reason.UNSOLICITED}
)

MAX_PEERS = 4096
_NEWCOMER_GROUPS = 4
_FAULTS_FORGIVEN = 2
_GROUPS_PER_FAULT = 10  # a user's scorer may differ a little between machines
_MAX_CREDIT = 100


class Reputation:
    def __init__(self, record: Mapping[str, Sequence[int]] | None = None) -> None:
        """For each peer: its groups that passed, ever and lately, and its faults lately."""
        self.record = {
            peer: (int(ever), int(good), int(bad)) for peer, (ever, good, bad) in (record or {}).items()
        }

    def note(self, peer_id: str, fault: bool) -> None:
        ever, good, faults = self.record.pop(peer_id, (0, 0, 0))
        good, faults = good + (not fault), faults + fault
        if good > _MAX_CREDIT:  # or a long good record would excuse many lies
            good, faults = good // 2, faults // 2
        self.record[peer_id] = ever + (not fault), good, faults
        if len(self.record) > MAX_PEERS:
            del self.record[next(iter(self.record))]

    def verified(self, peer_id: str) -> int:
        return self.record.get(peer_id, (0, 0, 0))[0]

    def is_new(self, peer_id: str) -> bool:
        return self.verified(peer_id) < _NEWCOMER_GROUPS

    def distrusts(self, peer_id: str) -> bool:
        _, good, faults = self.record.get(peer_id, (0, 0, 0))
        return faults > _FAULTS_FORGIVEN + good // _GROUPS_PER_FAULT

    def distrusted(self) -> list[str]:
        return sorted(filter(self.distrusts, self.record))
