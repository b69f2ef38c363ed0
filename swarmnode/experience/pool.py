"""Peers' groups that wait to be trained on."""

from collections import deque

from swarmnode.experience.admission import PeerGroup
from swarmnode.tasks.dice import Dice

# Enough that the next round's groups are here before it starts; few enough that they are fresh.
_ROUNDS_AHEAD = 2


class Pool:
    def __init__(self, groups_per_round: int) -> None:
        self._target = _ROUNDS_AHEAD * groups_per_round
        # Exchanges that run at once can each fill the same room.
        self._groups: deque[PeerGroup] = deque(maxlen=2 * self._target)

    @property
    def room(self) -> int:
        return max(0, self._target - len(self._groups))

    def add(self, group: PeerGroup) -> None:
        self._groups.append(group)

    def take(self, count: int, dice: Dice, worth=None) -> list[PeerGroup]:
        """Up to `count`, drawn uniformly. Each is used once."""
        if worth:
            taken = sorted(dice.shuffled(self._groups), key=worth, reverse=True)[:count]
            if len(self._groups) >= self._target:
                self._groups.clear()
                return taken
        else:
            taken = dice.sample(self._groups, min(count, len(self._groups)))
        for group in taken:
            self._groups.remove(group)
        return taken

    def clear(self) -> None:
        self._groups.clear()
