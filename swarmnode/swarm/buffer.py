"""Peers' groups that wait to be trained on."""

from collections import Counter, deque
from typing import NamedTuple

from swarmnode.envs.dice import Dice
from swarmnode.swarm.verification import PeerGroup

# Enough that the next round's groups are here before it starts; few enough that they are fresh.
_ROUNDS_AHEAD = 2


class Demand(NamedTuple):
    """The pool's size, and how many of its groups came from each origin and through each neighbour."""

    size: int
    origins: dict[str, int]
    neighbours: dict[str, int]


class RolloutBuffer:
    def __init__(self, groups_per_round: int, in_turn: bool = True) -> None:
        self._in_turn = in_turn
        self._target = _ROUNDS_AHEAD * groups_per_round
        # Exchanges that run at once can each fill the same room.
        self._groups: deque[PeerGroup] = deque(maxlen=2 * self._target)

    def demand(self) -> Demand:
        origins, neighbours = (
            Counter(getattr(one, name) for one in self._groups) for name in ("origin", "neighbour")
        )
        return Demand(self._target, origins, neighbours)

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, group: PeerGroup) -> None:
        self._groups.append(group)

    def take(self, count: int, dice: Dice) -> list[PeerGroup]:
        """Up to `count`, each used once. Drawn uniformly, or so that neighbours and origins take turns."""
        waiting, taken = dice.shuffled(self._groups), list[PeerGroup]()
        turns: Counter[object] = Counter()
        while waiting and len(taken) < count:
            group = min(waiting, key=lambda one: turns[one.origin] + turns["through", one.neighbour])
            if self._in_turn:
                turns.update([group.origin, ("through", group.neighbour)])
            waiting.remove(group)
            self._groups.remove(group)
            taken.append(group)
        return taken

    def clear(self) -> None:
        self._groups.clear()
