"""Rate limits on incoming calls. A peer that keeps exceeding its limit is blocked for a while."""

import logging
import math
from dataclasses import dataclass, field

from cachetools import LRUCache

from swarmnode.errors import RepeatedWarnings
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.protocol.frames import MAX_CALLS_AT_ONCE, MAX_CALLS_PER_SECOND

log = logging.getLogger(__name__)

SHUT_OUT_SECONDS = 600.0
# Refused calls that are tolerated. An honest peer waits a second or more after a refusal.
_EXCESS_PER_SECOND, _EXCESS_BURST = 2, 32


@dataclass
class _Caller:
    calls: TokenBucket = field(default_factory=lambda: TokenBucket(MAX_CALLS_PER_SECOND, MAX_CALLS_AT_ONCE))
    excess: TokenBucket = field(default_factory=lambda: TokenBucket(_EXCESS_PER_SECOND, _EXCESS_BURST))


class Callers:
    def __init__(self, capacity: int) -> None:
        self._callers = LRUCache[str, _Caller](capacity)
        self._blocked_until = LRUCache[str, float](capacity)
        self._warnings = RepeatedWarnings(log)

    def admit(self, peer_id: str, now: float) -> bool:
        """Counts one call from this peer, and returns whether to answer the call."""
        caller = self._callers.get(peer_id) or self._callers.setdefault(peer_id, _Caller())
        if caller.calls.take(now):
            return not self.is_flooding(peer_id, now)
        if not caller.excess.take(now):
            if not self.is_flooding(peer_id, now):
                message = "%s floods this node with calls. It and its groups are shut out for %d minutes."
                self._warnings.warn(message, peer_id, SHUT_OUT_SECONDS // 60)
            self._blocked_until[peer_id] = now + SHUT_OUT_SECONDS
        return False

    def is_flooding(self, peer_id: str, now: float) -> bool:
        return now < self._blocked_until.get(peer_id, -math.inf)
