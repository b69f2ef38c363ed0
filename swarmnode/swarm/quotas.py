"""Caps on how much of the buffer one origin, or one neighbour, may fill.

cap = ceil(buffer size / n), where n counts the peers that recently offered something, up to 4 origins or
3 neighbours. So a node with one peer can still fill its buffer. Anyone can create peer ids, so a new origin
gets half a cap, and the neighbour's cap holds back a peer that signs with many keys.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_ACTIVE_SECONDS = 120.0
_ORIGINS_SHARING, _NEIGHBOURS_SHARING = 4, 3


class Quotas:
    def __init__(self) -> None:
        self.size = 0  # the buffer's size; 0 turns the caps off
        self._origins, self._neighbours = _Quota(_ORIGINS_SHARING), _Quota(_NEIGHBOURS_SHARING)

    def update(self, size: int, origins: Mapping[str, int], neighbours: Mapping[str, int]) -> None:
        """Sets the buffer's size, and how many items it holds from each origin and each neighbour."""
        self.size, self._origins.held, self._neighbours.held = size, Counter(origins), Counter(neighbours)

    def room(
        self, origin: str, is_new: bool, neighbour: str, now: float, slack: int = 1
    ) -> tuple[float, float]:
        """How many more items fit (from this origin, through this neighbour). `slack` scales the caps."""
        if not self.size:
            return math.inf, math.inf
        origin_cap, neighbour_cap = (
            self._origins.cap(origin, self.size, now),
            self._neighbours.cap(neighbour, self.size, now),
        )
        if is_new:
            origin_cap = math.ceil(origin_cap / 2)
        return (
            slack * origin_cap - self._origins.held[origin] - self._origins.pending[origin],
            slack * neighbour_cap - self._neighbours.held[neighbour] - self._neighbours.pending[neighbour],
        )

    @contextmanager
    def verifying(self, origin: str, neighbour: str) -> Iterator[None]:
        """Counts a group against both caps during verification, so slow scoring delays only its sender."""
        self._origins.pending[origin] += 1
        self._neighbours.pending[neighbour] += 1
        try:
            yield
        finally:
            self._origins.pending -= Counter([origin])
            self._neighbours.pending -= Counter([neighbour])

    def add(self, origin: str, neighbour: str) -> None:
        if self.size:
            self._origins.held[origin] += 1
            self._neighbours.held[neighbour] += 1


class _Quota:
    def __init__(self, max_peers: int) -> None:
        self.held: Counter[str] = Counter()
        self.pending: Counter[str] = Counter()
        self._max_peers = max_peers
        self._last_offered: dict[str, float] = {}

    def cap(self, peer_id: str, size: int, now: float) -> int:
        self._last_offered.pop(peer_id, None)
        self._last_offered[peer_id] = now
        oldest = next(iter(self._last_offered))
        if len(self._last_offered) > self._max_peers or now - self._last_offered[oldest] > _ACTIVE_SECONDS:
            del self._last_offered[oldest]
        return math.ceil(size / len(self._last_offered))
