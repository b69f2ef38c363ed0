"""The peers that a node knows of, and which of them to call next."""

import math
import random
from dataclasses import dataclass

from swarmnode.protocol.address import MAX_ADDRESSES, Contact

MAX_PEERS = 96
NEIGHBOURS = 8
ALIVE_SECONDS = 60.0
_MAX_BACKOFF_SECONDS = 10.0
_FORGET_AFTER_FAILURES = 30
_EXPLORE_PROBABILITY = 0.1


@dataclass
class _Peer:
    addresses: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # given by the user or the invite; such a "named" peer is evicted last
    heard: float = -math.inf  # when the last exchange succeeded
    failures: int = 0
    next_call: float = -math.inf

    def is_alive(self, now: float) -> bool:
        return not self.failures and now - self.heard < ALIVE_SECONDS


class PeerBook:
    def __init__(self, own_id: str, rng: random.Random, capacity: int = MAX_PEERS) -> None:
        self._own_id, self._rng, self._capacity = own_id, rng, capacity
        self._peers: dict[str, _Peer] = {}

    def learn(self, contact: Contact, named: bool = False) -> None:
        if contact.peer_id == self._own_id:
            return
        peer = self._entry(contact.peer_id)
        if not set(contact.addresses) <= set(peer.addresses):
            peer.addresses = tuple(dict.fromkeys(contact.addresses + peer.addresses))[:MAX_ADDRESSES]
            peer.next_call = -math.inf
        if named:
            peer.named += contact.addresses

    def succeeded(self, peer_id: str, now: float) -> None:
        peer = self._entry(peer_id)
        peer.heard, peer.failures, peer.next_call = now, 0, now

    def failed(self, peer_id: str, now: float) -> None:
        peer = self._entry(peer_id)
        peer.failures += 1
        peer.next_call = now + min(2.0 ** min(peer.failures - 1, 16), _MAX_BACKOFF_SECONDS)
        # Drop a failing peer only while another is live. If this node is offline, it needs them all later.
        if peer.failures >= _FORGET_AFTER_FAILURES and not peer.named and self.has_live_peer(now):
            del self._peers[peer_id]

    def forget(self, peer_id: str) -> None:
        """Drops a peer. A named peer is only ranked last, because it may be admitted again."""
        if peer_id in self._peers and self._peers[peer_id].named:
            self._peers[peer_id].failures = _FORGET_AFTER_FAILURES
        else:
            self._peers.pop(peer_id, None)

    def is_named(self, peer_id: str) -> bool:
        return bool(self._peers[peer_id].named)

    def is_due(self, peer_id: str, now: float) -> bool:
        """Whether the peer is known, and its backoff after a failed call has passed."""
        return peer_id in self._peers and self._peers[peer_id].next_call <= now

    def has_live_peer(self, now: float) -> bool:
        return any(peer.is_alive(now) for peer in self._peers.values())

    def alive(self, now: float) -> list[str]:
        return [peer_id for peer_id, peer in self._peers.items() if peer.is_alive(now)]

    def to_call(self, now: float, busy: set[str]) -> list[Contact]:
        """The peers to call now: one live neighbour, and some peers that are not known to be live.

        The latter are added always if fewer than NEIGHBOURS live peers are due, and otherwise by chance.
        """
        due = {key: peer for key, peer in self._peers.items() if peer.next_call <= now and key not in busy}
        neighbours = [key for key, peer in due.items() if peer.is_alive(now)]
        others = [key for key, peer in due.items() if not peer.is_alive(now)]
        chosen = [self._rng.choice(neighbours)] if neighbours else []
        if others and (len(neighbours) < NEIGHBOURS or self._rng.random() < _EXPLORE_PROBABILITY):
            self._rng.shuffle(others)
            others.sort(key=lambda key: (due[key].failures, not due[key].named))
            chosen += others[: 1 if neighbours else NEIGHBOURS]
        return [self.contact(key) for key in chosen]

    def out_of_touch(self, now: float, busy: set[str]) -> list[Contact]:
        """Every peer that is not known to be live, and is due for a call."""
        keys = (key for key, peer in self._peers.items() if peer.next_call <= now and not peer.is_alive(now))
        return [self.contact(key) for key in keys if key not in busy]

    def worth_remembering(self, limit: int = 64) -> list[Contact]:
        ranked = sorted(self._peers, key=lambda key: -self._peers[key].heard)
        return [contact for contact in map(self.contact, ranked) if contact.addresses][:limit]

    def contact(self, peer_id: str) -> Contact:
        peer = self._peers[peer_id]
        return Contact(peer_id, tuple(dict.fromkeys(peer.named + peer.addresses)))

    def _entry(self, peer_id: str) -> _Peer:
        if peer_id not in self._peers and len(self._peers) >= self._capacity:
            peers = self._peers
            del peers[
                min(peers, key=lambda key: (bool(peers[key].named), peers[key].heard, -peers[key].failures))
            ]
        return self._peers.setdefault(peer_id, _Peer())
