"""Random choices that come out the same on every machine and Python version."""

import hashlib
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Dice:
    """A generator seeded by `key`. Peers must rebuild questions, and `random` varies between versions."""

    def __init__(self, *key: object) -> None:
        self._key = "/".join(map(str, key))
        self._rolls = 0

    def below(self, bound: int) -> int:
        digest = hashlib.sha256(f"{self._key}/{self._rolls}".encode()).digest()
        self._rolls += 1
        return int.from_bytes(digest) % bound

    def seed(self) -> int:
        return self.below(2**63)

    def between(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + self.below(high - low + 1)

    def choice(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))]

    def weighted(self, items: Sequence[T], weights: Sequence[float]) -> T:
        point = self.below(2**53) / 2**53 * sum(weights)
        for item, weight in zip(items, weights, strict=True):
            point -= weight
            if point < 0:
                return item
        return items[-1]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in range(count)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))
