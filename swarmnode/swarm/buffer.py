"""Peers' verified groups that wait to be trained on, and the round's view of the swarm."""

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.envelope import GROUP, ROLLOUT_KINDS, SUCCESS
from swarmnode.types import RolloutGroup

# Enough that the next round's groups are here before it starts; few enough that they are fresh.
_ROUNDS_AHEAD = 2


class Fill(NamedTuple):
    """A buffer's size, and how many of its groups came from each origin and through each neighbour."""

    size: int
    origins: Mapping[str, int]
    neighbours: Mapping[str, int]


class Demand(NamedTuple):
    buffers: Mapping[str, Fill]  # by kind of envelope
    failing: Mapping[str, float] | None  # success rates by skill; None asks for every success


class BufferedSwarm(ABC):
    """Real and simulated nodes differ only in how they reach their gossip member. No method waits for it."""

    def __init__(self, per_round: Mapping[str, int], round_robin: bool) -> None:
        """`per_round` is how many groups and successes a round takes, by kind of envelope."""
        self.rejected: Counter[str] = Counter()
        self._failing: Mapping[str, float] = {}
        self._sizes = {kind: _ROUNDS_AHEAD * per_round.get(kind, 0) for kind in ROLLOUT_KINDS}
        # Exchanges that run at once can each fill the same room.
        self._buffers = {kind: deque[RolloutGroup](maxlen=2 * size) for kind, size in self._sizes.items()}
        self._round_robin, self._lock = round_robin, threading.RLock()

    @property
    @abstractmethod
    def requests(self) -> Mapping[str, float]:
        """For each skill that members say they are failing at, the lowest success rate."""

    @property
    @abstractmethod
    def peers(self) -> int: ...

    @abstractmethod
    def share(self, groups: Sequence[RolloutGroup]) -> None: ...

    @abstractmethod
    def _send_demand(self, demand: Demand) -> None: ...

    def has_use_for(self, kind: str) -> bool:
        """Whether more groups, or more demonstrations, are worth sampling for others."""
        return True

    def ask(self, failing: Mapping[str, float]) -> None:
        """For demonstrations of these skills, at which this node has these success rates."""
        self._failing = failing
        self._send_demand(self.demand())

    def buffered(self, *kinds: str) -> int:
        return sum(len(self._buffers[kind]) for kind in kinds)

    def taught_skills(self) -> set[str]:
        with self._lock:
            return {group.question.skill for group in self._buffers[SUCCESS]}

    def add(self, group: RolloutGroup) -> None:
        with self._lock:
            self._buffers[SUCCESS if group.is_demonstration else GROUP].append(group)

    def take(self, count: int, dice: Dice, tasks: TaskSet, kind: str = GROUP) -> list[RolloutGroup]:
        """Up to `count`, each used once. The rules may change during a round, so `tasks` must cover them."""
        with self._lock:
            buffer = self._buffers[kind]
            for group in [group for group in buffer if not tasks.covers(group)]:
                buffer.remove(group)
                self.rejected[Reason.OTHER_RULES.value] += 1
            waiting, taken = dice.shuffled(buffer), list[RolloutGroup]()
            origins, neighbours = Counter[str | None](), Counter[str | None]()
            while waiting and len(taken) < count:
                group = min(waiting, key=lambda one: origins[one.origin] + neighbours[one.neighbour])
                origins[group.origin] += self._round_robin
                neighbours[group.neighbour] += self._round_robin
                waiting.remove(group)
                buffer.remove(group)
                taken.append(group)
            self._send_demand(self.demand())
        return taken

    def clear(self) -> None:
        with self._lock:
            for buffer in self._buffers.values():
                buffer.clear()
            self._send_demand(self.demand())

    def demand(self) -> Demand:
        with self._lock:
            fills = {
                kind: Fill(
                    self._sizes[kind],
                    Counter(str(one.origin) for one in held),
                    Counter(str(one.neighbour) for one in held),
                )
                for kind, held in self._buffers.items()
            }
        return Demand(fills, self._failing)
