"""A token-bucket rate limiter."""

import math


class TokenBucket:
    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._left, self._updated = burst, -math.inf

    def left(self, now: float) -> float:
        if now > self._updated:
            self._left = min(self._burst, self._left + (now - self._updated) * self._per_second)
            self._updated = now
        return self._left

    def spend(self, amount: float, now: float) -> None:
        """Takes `amount` tokens even if there are too few, so the balance may go negative."""
        self._left = self.left(now) - amount

    def take(self, now: float) -> bool:
        if self.left(now) < 1:
            return False
        self._left -= 1
        return True
