"""A node's own right episodes, replayed among demonstrations so that it keeps the skills that it has.

Fresh samples will not do: they drift with the model, and run out just as it forgets.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.recipes.ability import HELD_RATE, Ability
from swarmnode.types import RolloutGroup

CAPACITY = 128
_MOST_DECLINE = 0.1  # while a skill is being forgotten, its right episodes are worse than those kept


@dataclass
class Rehearsal:
    kept: list[RolloutGroup] = field(default_factory=list)  # as demonstrations, the oldest first

    @property
    def skills(self) -> set[str]:
        return {one.question.skill for one in self.kept}

    def observe(
        self, groups: Sequence[RolloutGroup], tasks: TaskSet, ability: Ability, teachable: Collection[str]
    ) -> None:
        """Keeps one right episode of each group. The task that has most gives up its oldest."""
        self.kept = list(filter(tasks.covers, self.kept))
        for group in groups:
            skill, right = group.question.skill, [one for one in group.episodes if one.reward == 1]
            if not (right and tasks.has_successes(group.question.task)):
                continue
            rate = ability.rate(skill)
            best = max((one.success_rate or 0 for one in self.kept if one.question.skill == skill), default=0)
            if (rate >= HELD_RATE or skill in teachable) and rate >= best - _MOST_DECLINE:
                turns = tuple(replace(turn, tokens=None, logprobs=None) for turn in right[0].turns)
                episodes = (replace(right[0], turns=turns),)
                self.kept.append(RolloutGroup(group.question, episodes, group.rules, success_rate=rate))
        while len(self.kept) > CAPACITY:
            names = [one.question.task for one in self.kept]
            del self.kept[names.index(Counter(names).most_common(1)[0][0])]

    def draw(self, count: int, beside: Sequence[RolloutGroup], dice: Dice) -> list[RolloutGroup]:
        """Tasks in turn, but none that the demonstrations `beside` them teach better."""
        by_task = defaultdict[str, list[RolloutGroup]](list)
        for one in dice.shuffled(self.kept):
            rivals = (other.success_rate or 0 for other in beside if other.question.task == one.question.task)
            if (one.success_rate or 0) > max(rivals, default=0):
                by_task[one.question.task].append(one)
        return list(islice(filter(None, chain.from_iterable(zip_longest(*by_task.values()))), count))
