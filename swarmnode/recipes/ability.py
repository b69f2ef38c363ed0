"""A node's recent success rate at each skill, which says what it asks for and what it can teach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.types import RolloutGroup

MIN_LEAD = 0.25  # in success rate; a smaller lead of one node over another may be luck
_DECAY = 0.8  # of older questions' weight, at each round that brings new ones
_FAILING_BYTES = 768  # of names in a status record, which has a limit


@dataclass
class Ability:
    totals: dict[str, tuple[float, float]] = field(default_factory=dict)  # by skill: reward, and questions

    def observe(self, groups: Sequence[RolloutGroup]) -> None:
        if scored := [group for group in groups if group.episodes]:
            totals = {
                skill: (_DECAY * reward, _DECAY * count) for skill, (reward, count) in self.totals.items()
            }
            for group in scored:
                reward, count = totals.get(group.question.skill, (0.0, 0.0))
                totals[group.question.skill] = reward + fmean(group.rewards), count + 1
            self.totals = totals

    def rate(self, skill: str = "") -> float:
        """With no skill, over all. Few questions reach each skill, so its task's rate counts as one more."""
        rate = 0.0
        scopes = [list(self.totals), [one for one in self.totals if _task(one) == _task(skill)], [skill]]
        for prior, scope in zip((1e-9, 1, 1), scopes, strict=True):
            found = [self.totals[one] for one in scope if one in self.totals]
            rate = (sum(reward for reward, _ in found) + prior * rate) / (
                sum(count for _, count in found) + prior
            )
        return round(rate, 3)

    def failing(self, tasks: TaskSet) -> dict[str, float]:
        """Skills at which another node could be clearly better, the most often drawn first."""
        failing: dict[str, float] = {}
        for skill in tasks.skills():
            if len(failing) == MAX_STATUS_ENTRIES or len(skill + "".join(failing)) > _FAILING_BYTES:
                break
            if (rate := self.rate(skill)) <= 1 - MIN_LEAD:
                failing[skill] = rate
        return failing

    def teachable(self, tasks: TaskSet, requests: Mapping[str, float]) -> list[str]:
        return [
            one for one in tasks.skills() if one in requests and self.rate(one) - requests[one] >= MIN_LEAD
        ]


def _task(skill: str) -> str:
    return skill.partition(":")[0]
