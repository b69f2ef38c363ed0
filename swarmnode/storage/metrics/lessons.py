"""Who has sent a node demonstrations, of which tasks, and how its own reward on those tasks has moved."""

from collections import Counter
from collections.abc import Callable, Mapping

from swarmnode.storage.records import Lesson, RoundMetrics, Teacher

_MAX_TEACHERS, _MAX_TEACHERS_SHOWN, _MAX_TASKS = 64, 8, 32


class Lessons:
    """Follows a node's metrics, a line at a time. Anyone can create peer ids, so its tables are capped."""

    def __init__(self) -> None:
        self._teachers: dict[str, tuple[int, Counter[str]]] = {}  # (last round, count by task), oldest first
        self._first_round: dict[str, int] = {}
        self._before: dict[str, float] = {}

    def add(self, line: RoundMetrics, recent_rewards: Callable[[], Mapping[str, float]]) -> None:
        """`recent_rewards` includes this round, whose samples were drawn before its training step."""
        for teacher, task in line.demonstrations():
            if task not in self._first_round and len(self._first_round) == _MAX_TASKS:
                continue
            self._first_round.setdefault(task, line.round)
            _, counts = self._teachers.pop(teacher, (0, Counter[str]()))
            counts[task] += 1
            self._teachers[teacher] = line.round, counts
            if len(self._teachers) > _MAX_TEACHERS:
                del self._teachers[next(iter(self._teachers))]
        # A task that the node had not tried when it was first taught starts from its first attempt.
        if untried := self._first_round.keys() - self._before.keys():
            self._before |= {task: reward for task, reward in recent_rewards().items() if task in untried}

    def teachers(self) -> list[Teacher]:
        """The most recent teachers, the newest first."""
        newest = list(reversed(self._teachers.items()))[:_MAX_TEACHERS_SHOWN]
        return [
            Teacher(peer_id=peer_id, last_round=last_round, demonstrations=dict(counts.most_common()))
            for peer_id, (last_round, counts) in newest
        ]

    def progress(self, recent_rewards: Mapping[str, float]) -> list[Lesson]:
        return [
            Lesson(task=task, first_round=first, before=self._before.get(task), now=recent_rewards.get(task))
            for task, first in sorted(self._first_round.items())
        ]
