"""The totals and curves of the node on show. They take the same memory however many rounds it plays."""

from collections import defaultdict, deque

from swarmnode.dashboard.sources.curve import Curve
from swarmnode.storage.metrics.totals import RECENT, NodeTotals
from swarmnode.storage.records import HeldOutCheck, RoundMetrics


class History(NodeTotals):
    """NodeTotals with a curve for each task, and under the key None, a curve for all tasks together."""

    def __init__(self) -> None:
        super().__init__()
        self.recent: deque[RoundMetrics] = deque(maxlen=RECENT)
        self.local: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.heldout: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.parts: defaultdict[str, Curve] = defaultdict(Curve)  # by reward function

    def add(self, line: RoundMetrics) -> None:
        super().add(line)
        self.recent.append(line)
        _plot(self.local, line.round, line.reward_local, line.reward_by_task)
        _plot(self.heldout, line.round, line.heldout, line.heldout_by_task)
        for name, reward in line.reward_parts.items():
            self.parts[name].add(line.round, reward)

    def add_final_check(self, check: HeldOutCheck) -> None:
        """Adds the held-out check that a simulation makes after a node's last round."""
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
