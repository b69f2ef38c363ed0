"""What a node says of its own progress, in its status file and to the swarm."""

from contextlib import suppress
from itertools import islice

from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.storage.files import Damaged, read_as
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import MetricsLog
from swarmnode.storage.metrics.totals import NodeTotals
from swarmnode.storage.records import HeldOutCheck, NodeStatus, RoundMetrics


class SelfReport:
    def __init__(self, home: Home, status: NodeStatus, round: int) -> None:
        """Takes `status` back to `round`, the checkpoint's, and keeps it current from there."""
        self._home, self._status, self._totals = home, status, NodeTotals()

        def take(line: RoundMetrics) -> None:
            if line.round <= round:
                self._totals.add(line)

        MetricsLog(home.metrics_file).read(take)
        self._totals.carry_on(status)
        status.rounds_undone += max(0, status.round - round)
        self._show(round)

    def add(self, metrics: RoundMetrics) -> None:
        self._totals.add(metrics)
        self._show(metrics.round)

    def for_the_swarm(self) -> dict[str, object]:
        """Fields of the signed record, with `solved` as Unix times."""
        status, tasks = self._status, list(self._totals.reward_by_task.items())[-MAX_STATUS_ENTRIES:]
        return {
            "round": status.round,
            "round_seconds": status.round_seconds,
            "reward": _if_fraction(status.reward_recent),
            "heldout": _if_fraction(status.heldout),
            "tasks": {task: mean for task, mean in tasks if _if_fraction(mean) is not None},
            "solved": dict(list(status.solved.items())[-MAX_STATUS_ENTRIES:]),
            "learned_from": dict(islice(status.learned_from.items(), MAX_STATUS_ENTRIES)),
        }

    def _show(self, round: int) -> None:
        base = None
        with suppress(Damaged):  # the dashboard names the file, and training does not need it
            base = read_as(HeldOutCheck, self._home.baseline_file)
        self._status.round = round
        for name, value in self._totals.as_status(base or HeldOutCheck()).items():
            setattr(self._status, name, value)


def _if_fraction(reward: float | None) -> float | None:
    """A status record holds only rewards from 0 to 1."""
    return reward if reward is not None and 0 <= reward <= 1 else None
