"""A token-bucket rate limiter."""

import math


class TokenBucket:
    def __init__(self, per_second: float, at_once: float) -> None:
        self._per_second, self._at_once = per_second, at_once
        self._left, self._updated = at_once, -math.inf

    def left(self, now: float) -> float:
        if now > self._updated:
            self._left = min(self._at_once, self._left + (now - self._updated) * self._per_second)
            self._updated = now
        return self._left

    def spend(self, amount: float, now: float) -> None:
        """The balance may go negative."""
        self._left = self.left(now) - amount

    def take(self, now: float) -> bool:
        allowed = self.left(now) >= 1
        self._left -= allowed
        return allowed
