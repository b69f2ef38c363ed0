"""A node's recent success rate at each skill, which decides what it asks for and what it can teach."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.protocol.skills import NamedSkill, Skill, SuccessRates, is_failing, leads
from swarmnode.types import RolloutGroup

RELIABLE_RATE = 0.5  # below this success rate, a node's right episodes may be mostly luck
_FEWEST_TRIES = 3
_DECAY = 0.8  # older questions' weight is multiplied by this in each round that tries or imitates their task
_CURRICULUM_BASE = 1.1  # above 1, so that a mastered level is still drawn and is not forgotten
_REQUEST_BYTES = 768  # for the skills' names in a status record, whose size is limited


@dataclass
class Ability:
    # For each skill, the decayed sum of its questions' mean rewards, and the decayed number of questions.
    totals: dict[NamedSkill, tuple[float, float]] = field(default_factory=dict)

    def observe(self, groups: Sequence[RolloutGroup]) -> None:
        """Counts these groups. Only their tasks age, so the rates of tasks that were not tried are kept."""
        scored = [group for group in groups if group.episodes]
        self.age(scored)
        for group in scored:
            reward, count = self.totals.get(group.question.skill, (0.0, 0.0))
            self.totals[group.question.skill] = reward + min(max(fmean(group.rewards), 0), 1), count + 1

    def age(self, groups: Sequence[RolloutGroup]) -> None:
        """Makes earlier questions of these groups' tasks count for less."""
        tasks = {group.question.task for group in groups}
        for skill, (reward, count) in self.totals.items():
            if skill.task in tasks:
                self.totals[skill] = _DECAY * reward, _DECAY * count

    def mean_rate(self) -> float:
        """The mean of the tasks' success rates."""
        return round(_mean_rate(self._by_task()), 3)

    def rate(self, skill: Skill) -> float:
        """The success rate at a skill.

        A skill gets few questions, so its rate is smoothed: (reward + task's rate) / (questions + 1).
        The task's rate is smoothed in the same way, with the mean over tasks.
        """
        by_task = self._by_task()
        rate = _mean_rate(by_task)
        for reward, count in (by_task.get(skill.task, (0, 0)), self.totals.get(skill, (0, 0))):
            rate = (reward + rate) / (count + 1)
        return round(rate, 3)

    def proven_rate(self, skill: Skill) -> float:
        """The success rate, but 0 until there are several recent tries: one lucky try gives a high rate."""
        return self.rate(skill) if self.totals.get(skill, (0, 0))[1] >= _FEWEST_TRIES else 0.0

    def failing(self, tasks: TaskSet) -> SuccessRates:
        """The skills that this node is failing at, the most often drawn first, as many as fit a status."""
        failing: SuccessRates = {}
        for skill in tasks.skills():
            size = sum(len(str(one)) for one in (*failing, skill))
            if len(failing) == MAX_STATUS_ENTRIES or size > _REQUEST_BYTES:
                break
            if tasks.has_successes(skill.task) and is_failing(rate := self.rate(skill)):
                failing[skill] = rate
        return failing

    def curriculum(self, tasks: TaskSet) -> dict[Skill, float]:
        """Weights for drawing questions, which fall as a level is mastered."""
        return {skill: _CURRICULUM_BASE - self.rate(skill) for skill in tasks.skills()}

    def teachable(self, tasks: TaskSet, requests: SuccessRates) -> list[Skill]:
        """The requested skills at which this node is clearly better than a peer that asks."""
        return [skill for skill in _requested(tasks, requests) if leads(self.rate(skill), requests[skill])]

    def untried(self, tasks: TaskSet, requests: SuccessRates, drawn: Sequence[RolloutGroup]) -> list[Skill]:
        """The requested skills of tasks never tried. `drawn` count as tries, even if none could be scored."""
        tried = {skill.task for skill in self.totals} | {group.question.task for group in drawn}
        return [skill for skill in _requested(tasks, requests) if skill.task not in tried]

    def _by_task(self) -> dict[str, tuple[float, float]]:
        by_task: dict[str, tuple[float, float]] = {}
        for skill, (reward, count) in self.totals.items():
            rewards, counts = by_task.get(skill.task, (0.0, 0.0))
            by_task[skill.task] = rewards + reward, counts + count
        return by_task


def _mean_rate(by_task: dict[str, tuple[float, float]]) -> float:
    return fmean([reward / count for reward, count in by_task.values()] or [0])


def _requested(tasks: TaskSet, requests: SuccessRates) -> list[Skill]:
    return [skill for skill in tasks.skills() if skill in requests and tasks.has_successes(skill.task)]
