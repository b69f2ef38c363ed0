"""Peers' verified groups that wait to be trained on, and the round's view of the swarm."""

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.protocol.skills import Skill, SuccessRates
from swarmnode.types import Demonstration, Intake, Received, RolloutGroup

# A buffer holds this many rounds' intake, so the next round's groups arrive in time and are still fresh.
_ROUNDS_AHEAD = 2


class Fill(NamedTuple):
    """A buffer's size, and how many of its groups came from each origin and through each neighbour."""

    size: int
    origins: Mapping[str, int]
    neighbours: Mapping[str, int]


class Demand(NamedTuple):
    """What the gossip member should fetch."""

    buffers: Mapping[str, Fill]  # by kind of envelope
    requests: SuccessRates | None  # None asks for every demonstration


@dataclass(frozen=True, eq=False)
class Buffered:
    group: RolloutGroup
    neighbour: str  # the peer that delivered it
    failing_rate: float | None  # the success rate in its origin's request for that skill, on arrival


class BufferedSwarm(ABC):
    """The swarm as a round sees it, through a buffer, so that no method waits for the network.

    Real and simulated nodes differ only in how they reach their gossip member.
    """

    def __init__(self, intake: Intake, round_robin: bool) -> None:
        """With `round_robin`, a round takes from each origin and each neighbour in turn."""
        self.rejected: Counter[str] = Counter()
        self._own_requests: SuccessRates = {}
        # In a team: its members, whose text would only be trained on twice, and how many others have text.
        self.teammates: frozenset[str] | None = None
        self.outsiders = 0
        self._per_round = {GROUP: intake.groups, SUCCESS: intake.demonstrations}
        # Allow twice the size, because two exchanges at once can each fill the same free room.
        self._buffers = {
            kind: deque[Buffered](maxlen=2 * _ROUNDS_AHEAD * count) for kind, count in self._per_round.items()
        }
        self._round_robin, self._lock = round_robin, threading.RLock()

    @property
    @abstractmethod
    def requests_by_peer(self) -> Mapping[str, SuccessRates]: ...

    @property
    @abstractmethod
    def peers(self) -> int: ...

    @abstractmethod
    def share(self, groups: Sequence[RolloutGroup]) -> None: ...

    @abstractmethod
    def _send_demand(self, demand: Demand) -> None: ...

    @property
    def text_peers(self) -> int:
        return self.peers if self.teammates is None else min(self.peers, self.outsiders)

    @property
    def requests(self) -> SuccessRates:
        lowest: SuccessRates = {}
        for peer_id, rates in self.requests_by_peer.items():
            if peer_id not in (self.teammates or ()):
                lowest |= {skill: min(rate, lowest.get(skill, 1)) for skill, rate in rates.items()}
        return lowest

    def has_use_for(self, kind: str) -> bool:
        return True

    def publish(self, groups: Sequence[RolloutGroup], requests: SuccessRates) -> None:
        self.share(groups)
        self.ask(requests)

    def ask(self, requests: SuccessRates) -> None:
        """Asks peers for demonstrations of these skills, at which this node has these success rates."""
        self._own_requests = requests
        self._send_demand(self.demand())

    def buffered(self, kind: str) -> int:
        return len(self._buffers[kind])

    def has_whole_batch(self) -> bool:
        """Whether a round could take its full number of groups, or of demonstrations."""
        return any(self.buffered(kind) >= count > 0 for kind, count in self._per_round.items())

    def taught_skills(self) -> set[Skill]:
        with self._lock:
            return {one.group.question.skill for one in self._buffers[SUCCESS]}

    def add(self, group: RolloutGroup, neighbour: str) -> None:
        if group.origin in (self.teammates or ()):
            return
        kind = SUCCESS if isinstance(group, Demonstration) else GROUP
        failing_rate = self.requests_by_peer.get(str(group.origin), {}).get(group.question.skill)
        with self._lock:
            self._buffers[kind].append(Buffered(group, neighbour, failing_rate))

    def take(self, intake: Intake, dice: Dice, tasks: TaskSet) -> Received:
        """Removes a round's batch from the buffers. What was scored under other rules is discarded."""
        groups = self._take(GROUP, intake.groups, dice, tasks)
        demonstrations = self._take(SUCCESS, intake.demonstrations_beside(len(groups)), dice, tasks)
        return Received(
            [(one.group, one.failing_rate) for one in groups],
            [cast(Demonstration, one.group) for one in demonstrations],
        )

    def _take(self, kind: str, count: int, dice: Dice, tasks: TaskSet) -> list[Buffered]:
        with self._lock:
            buffer = self._buffers[kind]
            for stale in [one for one in buffer if not tasks.covers(one.group)]:
                buffer.remove(stale)
                self.rejected[Reason.OTHER_RULES.value] += 1
            waiting, taken = dice.shuffled(buffer), list[Buffered]()
            origins, neighbours = Counter[str | None](), Counter[str]()
            while waiting and len(taken) < count:
                chosen = min(waiting, key=lambda one: origins[one.group.origin] + neighbours[one.neighbour])
                if self._round_robin:
                    origins[chosen.group.origin] += 1
                    neighbours[chosen.neighbour] += 1
                waiting.remove(chosen)
                buffer.remove(chosen)
                taken.append(chosen)
            self._send_demand(self.demand())
        return taken

    def clear(self) -> None:
        with self._lock:
            for buffer in self._buffers.values():
                buffer.clear()
            self._send_demand(self.demand())

    def demand(self) -> Demand:
        if self.teammates is not None and not self.outsiders:
            return Demand(dict.fromkeys(self._buffers, Fill(0, {}, {})), {})
        with self._lock:
            fills = {
                kind: Fill(
                    _ROUNDS_AHEAD * self._per_round[kind],
                    Counter(str(one.group.origin) for one in buffer),
                    Counter(one.neighbour for one in buffer),
                )
                for kind, buffer in self._buffers.items()
            }
        return Demand(fills, self._own_requests)
