"""What is kept of the rounds of the node that is looked at. It does not grow with their number."""

from collections import defaultdict, deque

from swarmnode.dashboard.curve import Curve
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.storage.totals import RECENT, NodeTotals


class History(NodeTotals):
    """Adds curves. The task None is all of them."""

    def __init__(self) -> None:
        super().__init__()
        self.recent: deque[RoundMetrics] = deque(maxlen=RECENT)
        self.local: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.heldout: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.parts: defaultdict[str, Curve] = defaultdict(Curve)  # of reward functions

    def add(self, line: RoundMetrics) -> None:
        super().add(line)
        self.recent.append(line)
        _plot(self.local, line.round, line.reward_local, line.reward_by_task)
        _plot(self.heldout, line.round, line.heldout, line.heldout_by_task)
        for name, reward in line.reward_parts.items():
            self.parts[name].add(line.round, reward)

    def close_with(self, check: HeldOutCheck) -> None:
        """A simulation's last check is made after its last line."""
        if self.last and check.heldout is not None and check.heldout != self.last.heldout:
            self.last = self.last.model_copy(update=check.as_json() | {"rolled_back_to": None})
            self.checks.add(self.last)
            _plot(self.heldout, self.last.round, check.heldout, check.heldout_by_task)


def _plot(
    curves: defaultdict[str | None, Curve], round: int, overall: float | None, by_task: dict[str, float]
) -> None:
    if overall is not None:
        curves[None].add(round, overall)
        for task, value in by_task.items():
            curves[task].add(round, value)
