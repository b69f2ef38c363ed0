"""A node's own earlier right episodes. It imitates them beside peers' demonstrations, to keep its skills.

Fresh samples would not work: they drift with the model, and stop being right just when it forgets.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest

from swarmnode.algorithm.ability import RELIABLE_RATE, Ability
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.skills import Skill
from swarmnode.types import Demonstration, RolloutGroup

CAPACITY = 128
_MOST_DECLINE = 0.1  # in success rate; while a skill is being forgotten, its new episodes are not kept


@dataclass
class Rehearsal:
    kept: list[Demonstration] = field(default_factory=list)  # the oldest first

    @property
    def skills(self) -> set[Skill]:
        return {one.question.skill for one in self.kept}

    def observe(
        self, groups: Sequence[RolloutGroup], tasks: TaskSet, ability: Ability, teachable: Collection[Skill]
    ) -> None:
        """Keeps one right episode of each group. When full, the commonest task loses its oldest episode."""
        self.kept = list(filter(tasks.covers, self.kept))
        for group in groups:
            skill, right = group.question.skill, [one for one in group.episodes if one.reward == 1]
            if not (right and tasks.has_successes(skill.task)):
                continue
            rate = ability.rate(skill)
            best = max((one.success_rate for one in self.kept if one.question.skill == skill), default=0)
            if (rate >= RELIABLE_RATE or skill in teachable) and rate >= best - _MOST_DECLINE:
                turns = tuple(replace(turn, tokens=None, logprobs=None) for turn in right[0].turns)
                self.kept.append(Demonstration.of(group, replace(right[0], turns=turns), rate))
        while len(self.kept) > CAPACITY:
            names = [one.question.task for one in self.kept]
            del self.kept[names.index(Counter(names).most_common(1)[0][0])]

    def draw(self, count: int, taught: Sequence[Demonstration], dice: Dice) -> list[Demonstration]:
        """Draws from each task in turn, but skips episodes whose task a better teacher shows in `taught`."""
        by_task = defaultdict[str, list[Demonstration]](list)
        for one in dice.shuffled(self.kept):
            teachers = (other.success_rate for other in taught if other.question.task == one.question.task)
            if one.success_rate > max(teachers, default=0):
                by_task[one.question.task].append(one)
        return list(islice(filter(None, chain.from_iterable(zip_longest(*by_task.values()))), count))
