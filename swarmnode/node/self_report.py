"""What a node tells the swarm of its own progress."""

from collections import Counter, deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from swarmnode.protocol.messages import MAX_STATUS_ENTRIES

_RECENT_ROUNDS, _RECENT_GROUPS = 20, 10
_TEACHERS = 128


class SelfReport:
    def __init__(self, solved: Mapping[str, float], learned_from: Mapping[str, int]) -> None:
        self.solved, self.learned_from = dict(solved), Counter(learned_from)
        self._rewards: deque[float] = deque(maxlen=_RECENT_ROUNDS)
        self._by_task: dict[str, deque[float]] = {}

    def after(self, line: dict[str, Any]) -> dict[str, Any]:
        """Fields of the status record, with `solved` as Unix times."""
        if line["reward_local"] is not None:
            self._rewards.append(line["reward_local"])
        for task, reward in line["reward_by_task"].items():
            self._by_task.setdefault(task, deque(maxlen=_RECENT_GROUPS)).append(reward)
            if reward > 0 and task not in self.solved:
                self.solved = self.solved | {task: line["time"]}
        self.learned_from = Counter(
            dict((self.learned_from + Counter(line["origins"])).most_common(_TEACHERS))
        )
        return {
            "round": line["round"],
            "round_seconds": line["seconds"],
            "reward": fmean(self._rewards) if self._rewards else None,
            "tasks": {
                task: fmean(values) for task, values in list(self._by_task.items())[-MAX_STATUS_ENTRIES:]
            },
            "solved": dict(list(self.solved.items())[-MAX_STATUS_ENTRIES:]),
            "learned_from": dict(self.learned_from.most_common(MAX_STATUS_ENTRIES)),
        } | {key: line[key] for key in line.keys() & {"heldout"}}
