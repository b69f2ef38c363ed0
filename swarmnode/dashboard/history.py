"""What is kept of a node's rounds. Neither class grows with their number."""

from collections import Counter, defaultdict, deque

from cachetools import FIFOCache

from swarmnode.dashboard.curve import Curve
from swarmnode.storage.records import HeldOutCheck, RoundMetrics

RECENT, _CHECKS = 20, 64


class NodeTotals:
    """Enough for a row of the swarm's table, and cheap enough to keep for thousands of nodes."""

    def __init__(self) -> None:
        self.last: RoundMetrics | None = None
        self.check: RoundMetrics | None = None
        self.rewards: deque[float | None] = deque(maxlen=RECENT)
        self.rewards_by_task: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT))
        self.solved: dict[str, float] = {}
        self.learned_from: dict[str, int] = {}

    def add(self, line: RoundMetrics) -> None:
        self.last = line
        self.rewards.append(line.reward_local)
        for task, reward in line.reward_by_task.items():
            self.rewards_by_task[task].append(reward)
            if reward > 0 and task not in self.solved:
                self.solved[task] = line.time
        for origin in line.origins:
            self.learned_from[origin] = self.learned_from.get(origin, 0) + 1
        if line.heldout is not None:
            self.check = line

    def recent_by_task(self) -> dict[str, float]:
        return {task: sum(rewards) / len(rewards) for task, rewards in self.rewards_by_task.items()}


class History(NodeTotals):
    """Adds curves and totals, for the one node that is looked at. The task None is all of them."""

    def __init__(self) -> None:
        super().__init__()
        self.recent: deque[RoundMetrics] = deque(maxlen=RECENT)
        self.local: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.heldout: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.parts: defaultdict[str, Curve] = defaultdict(Curve)  # of reward functions
        self.groups: Counter[str] = Counter()
        self.checks = FIFOCache[int, HeldOutCheck](_CHECKS)  # by round, to look a rollback's up
        self.rollbacks = 0

    def add(self, line: RoundMetrics) -> None:
        super().add(line)
        self.recent.append(line)
        if line.heldout is not None and line.rolled_back_to is None:
            self.checks[line.round] = line
        self.rollbacks += line.rolled_back_to is not None
        self.groups["sampled"] += line.groups_local
        self.groups["flat"] += line.groups_flat
        self.groups["used"] += line.groups_external
        _plot(self.local, line.round, line.reward_local, line.reward_by_task)
        _plot(self.heldout, line.round, line.heldout, line.heldout_by_task)
        for name, reward in line.reward_parts.items():
            self.parts[name].add(line.round, reward)

    def close_with(self, check: HeldOutCheck) -> None:
        """A simulation's last check is made after its last line."""
        if self.last and check.heldout is not None and check.heldout != self.last.heldout:
            self.last = self.check = self.last.model_copy(update=check.as_json())
            _plot(self.heldout, self.last.round, check.heldout, check.heldout_by_task)


def _plot(
    curves: defaultdict[str | None, Curve], round: int, overall: float | None, by_task: dict[str, float]
) -> None:
    if overall is not None:
        curves[None].add(round, overall)
        for task, value in by_task.items():
            curves[task].add(round, value)
