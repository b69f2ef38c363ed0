"""What a node tells the swarm of its own progress."""

from collections import Counter, deque
from statistics import fmean

from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.storage.records import NodeStatus, RoundMetrics

_RECENT_ROUNDS, _RECENT_GROUPS = 20, 10
_TEACHERS = 128


class SelfReport:
    def __init__(self) -> None:
        self._rewards: deque[float] = deque(maxlen=_RECENT_ROUNDS)
        self._by_task: dict[str, deque[float]] = {}

    def after(self, metrics: RoundMetrics, status: NodeStatus) -> dict[str, object]:
        """Adds the round to `status`. Returns fields of the signed record, with `solved` as Unix times."""
        if metrics.reward_local is not None:
            self._rewards.append(metrics.reward_local)
        for task, reward in metrics.reward_by_task.items():
            self._by_task.setdefault(task, deque(maxlen=_RECENT_GROUPS)).append(reward)
            if reward > 0:
                status.solved.setdefault(task, metrics.time)
        teachers = Counter(status.learned_from) + Counter(metrics.origins)
        status.learned_from = dict(teachers.most_common(_TEACHERS))
        status.round, status.reward_local = metrics.round, metrics.reward_local
        status.groups_used += metrics.groups_external
        status.rollbacks += metrics.rolled_back_to is not None
        status.questions_skipped += metrics.questions_skipped
        tasks = {task: fmean(values) for task, values in list(self._by_task.items())[-MAX_STATUS_ENTRIES:]}
        return {
            "round": metrics.round,
            "round_seconds": metrics.seconds,
            "reward": _if_fraction(fmean(self._rewards)) if self._rewards else None,
            "tasks": {task: mean for task, mean in tasks.items() if _if_fraction(mean) is not None},
            "solved": dict(list(status.solved.items())[-MAX_STATUS_ENTRIES:]),
            "learned_from": dict(teachers.most_common(MAX_STATUS_ENTRIES)),
            # After a rollback, the score is that of weights which were discarded.
            **(
                {"heldout": _if_fraction(metrics.heldout)}
                if metrics.heldout is not None and metrics.rolled_back_to is None
                else {}
            ),
        }


def _if_fraction(reward: float) -> float | None:
    """A status record holds only rewards from 0 to 1."""
    return reward if 0 <= reward <= 1 else None
