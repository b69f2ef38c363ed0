"""Peers' verified groups that wait to be trained on, and the round's view of the swarm."""

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Reason
from swarmnode.types import RolloutGroup

# Enough that the next round's groups are here before it starts; few enough that they are fresh.
_ROUNDS_AHEAD = 2


class Demand(NamedTuple):
    """The buffer's size, and how many of its groups came from each origin and through each neighbour."""

    size: int
    origins: dict[str, int]
    neighbours: dict[str, int]


class BufferedSwarm(ABC):
    """Real and simulated nodes differ only in how they reach their gossip member. No method waits for it."""

    def __init__(self, groups_per_round: int, round_robin: bool) -> None:
        self.rejected: Counter[str] = Counter()
        self._size, self._round_robin = _ROUNDS_AHEAD * groups_per_round, round_robin
        # Exchanges that run at once can each fill the same room.
        self._groups: deque[RolloutGroup] = deque(maxlen=2 * self._size)
        self._lock = threading.RLock()

    @property
    @abstractmethod
    def peers(self) -> int: ...

    @abstractmethod
    def share(self, groups: Sequence[RolloutGroup]) -> None: ...

    @abstractmethod
    def _send_demand(self, demand: Demand) -> None: ...

    @property
    def buffered(self) -> int:
        return len(self._groups)

    def add(self, group: RolloutGroup) -> None:
        with self._lock:
            self._groups.append(group)

    def take(self, count: int, dice: Dice, tasks: TaskSet) -> list[RolloutGroup]:
        """Up to `count`, each used once. The rules may change during a round, so `tasks` must cover them."""
        with self._lock:
            for group in [group for group in self._groups if not tasks.covers(group)]:
                self._groups.remove(group)
                self.rejected[Reason.OTHER_RULES.value] += 1
            waiting, taken = dice.shuffled(self._groups), list[RolloutGroup]()
            origins, neighbours = Counter[str | None](), Counter[str | None]()
            while waiting and len(taken) < count:
                group = min(waiting, key=lambda one: origins[one.origin] + neighbours[one.neighbour])
                origins[group.origin] += self._round_robin
                neighbours[group.neighbour] += self._round_robin
                waiting.remove(group)
                self._groups.remove(group)
                taken.append(group)
            self._send_demand(self.demand())
        return taken

    def clear(self) -> None:
        with self._lock:
            self._groups.clear()
            self._send_demand(self.demand())

    def demand(self) -> Demand:
        with self._lock:
            origins = Counter(str(group.origin) for group in self._groups)
            return Demand(self._size, origins, Counter(str(group.neighbour) for group in self._groups))
