"""Daily limits on the bytes that a relay carries: one for each caller, and one for all together."""

import trio
from cachetools import LRUCache

from swarmnode.net.token_bucket import TokenBucket

BYTES_A_DAY_PER_PEER = 4 * 10**9  # a swarm's task files, some adapters, and a day of gossip
_DAY_SECONDS = 24 * 3600
_MAX_PEERS = 4096
_MIN_BYTES_LEFT = 2**16  # with less left, a new circuit would be closed again at once


class Allowance:
    """Each allowance starts full, and refills evenly over a day."""

    def __init__(self, bytes_a_day: int) -> None:
        self._total = _daily_bucket(bytes_a_day)
        self._by_peer = LRUCache[str, TokenBucket](_MAX_PEERS)

    def has_room(self, peer_id: str) -> bool:
        return all(bucket.left(trio.current_time()) >= _MIN_BYTES_LEFT for bucket in self._buckets(peer_id))

    def spend(self, peer_id: str, size: int) -> None:
        for bucket in self._buckets(peer_id):
            bucket.spend(size, trio.current_time())

    def _buckets(self, peer_id: str) -> tuple[TokenBucket, TokenBucket]:
        if peer_id not in self._by_peer:
            self._by_peer[peer_id] = _daily_bucket(BYTES_A_DAY_PER_PEER)
        return self._total, self._by_peer[peer_id]


def _daily_bucket(size: int) -> TokenBucket:
    return TokenBucket(size / _DAY_SECONDS, size)
