"""A node's recent success rate at each skill, which says what it asks for and what it can teach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES, task_of
from swarmnode.types import RolloutGroup

_MIN_LEAD = 0.25  # in success rate; a smaller lead of one node over another may be luck
_MIN_RATIO, _FEWEST_TRIES = 3, 3
HELD_RATE = 0.5  # below it, a node's right episodes may be mostly luck
_DECAY = 0.8  # of older questions' weight, at each round that tries or imitates their task
_UNMASTERED = 1.1
_FAILING_BYTES = 768  # of names in a status record, which has a limit


def leads(rate: float, other: float) -> bool:
    """Whether one node is clearly better than another.

    Middling rates are the noisiest, and among equals one is always far ahead by luck. So a node that
    is still failing must also succeed several times as often.
    """
    return rate - other >= _MIN_LEAD and (not _is_failing(rate) or rate >= _MIN_RATIO * other)


def _is_failing(rate: float) -> bool:
    return rate <= 1 - _MIN_LEAD


@dataclass
class Ability:
    totals: dict[str, tuple[float, float]] = field(default_factory=dict)  # by skill: reward, and questions

    def observe(self, groups: Sequence[RolloutGroup]) -> None:
        """Only these groups' tasks age, so that teaching one task keeps what is known of the rest."""
        scored = [group for group in groups if group.episodes]
        self.age(scored)
        for group in scored:
            reward, count = self.totals.get(group.question.skill, (0.0, 0.0))
            self.totals[group.question.skill] = reward + min(max(fmean(group.rewards), 0), 1), count + 1

    def age(self, groups: Sequence[RolloutGroup]) -> None:
        """Earlier questions of these groups' tasks will count for less."""
        tasks = {group.question.task for group in groups}
        for skill, (reward, count) in self.totals.items():
            if task_of(skill) in tasks:
                self.totals[skill] = _DECAY * reward, _DECAY * count

    def rate(self, skill: str = "") -> float:
        """With no skill, the mean over tasks.

        Few questions reach each skill, so its task's rate counts as one more, as that mean does for the task.
        """
        by_task: dict[str, tuple[float, float]] = {}
        for one, (reward, count) in self.totals.items():
            rewards, counts = by_task.get(task_of(one), (0.0, 0.0))
            by_task[task_of(one)] = rewards + reward, counts + count
        rate = fmean([reward / count for reward, count in by_task.values()] or [0])
        for reward, count in (by_task.get(task_of(skill), (0, 0)), self.totals.get(skill, (0, 0))):
            rate = (reward + rate) / (count + 1)
        return round(rate, 3)

    def proven_rate(self, skill: str) -> float:
        """0 until the skill has had several recent tries, since one lucky episode gives a high rate."""
        return self.rate(skill) if self.totals.get(skill, (0, 0))[1] >= _FEWEST_TRIES else 0.0

    def failing(self, tasks: TaskSet) -> dict[str, float]:
        """Skills at which another node could be clearly better, the most often drawn first."""
        failing: dict[str, float] = {}
        for skill in tasks.skills():
            if len(failing) == MAX_STATUS_ENTRIES or len(skill + "".join(failing)) > _FAILING_BYTES:
                break
            if tasks.has_successes(task_of(skill)) and _is_failing(rate := self.rate(skill)):
                failing[skill] = rate
        return failing

    def curriculum(self, tasks: TaskSet) -> dict[str, float]:
        """A level is drawn less as it is mastered, but never dropped, lest it be forgotten."""
        return {skill: _UNMASTERED - self.rate(skill) for skill in tasks.skills()}

    def teachable(self, tasks: TaskSet, requests: Mapping[str, float]) -> list[str]:
        asked = (one for one in tasks.skills() if one in requests and tasks.has_successes(task_of(one)))
        return [one for one in asked if leads(self.rate(one), requests[one])]

    def untried(
        self, tasks: TaskSet, requests: Mapping[str, float], drawn: Sequence[RolloutGroup]
    ) -> list[str]:
        """Groups that were just `drawn` count as tries even if none of their episodes could be scored."""
        tried = {*map(task_of, self.totals), *(group.question.task for group in drawn)}
        asked = (one for one in tasks.skills() if one in requests and tasks.has_successes(task_of(one)))
        return [one for one in asked if task_of(one) not in tried]
