"""Candidates for the default recipe."""

from collections.abc import Sequence
from statistics import fmean

from swarmnode.experience.admission import PeerGroup
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.task import Question

UNSOLVED: list[Question] = []


class Recipe:
    def __init__(self, parts: Sequence[str]) -> None:
        self.parts = set(parts)
        self.skill: dict[tuple[str, int], float] = {}
        self.useful: dict[tuple[str, int], float] = {}
        self.kept: list[tuple[int, PeerGroup]] = []
        self.round = 0

    def note(self, question: Question, rewards: Sequence[float]) -> None:
        key = question.task, question.level
        self.skill[key] = 0.7 * self.skill.get(key, 0.0) + 0.3 * fmean(rewards)
        self.useful[key] = 0.8 * self.useful.get(key, 0.5) + 0.2 * (min(rewards) != max(rewards))

    def worth(self, group: PeerGroup) -> float:
        key = group.question.task, group.question.level
        return fmean(one.reward for one in group.completions) - self.skill.get(key, 0.0)

    def choose_questions(self, questions: list[Question], count: int, dice: Dice) -> list[Question]:
        weights = [0.1 + self.useful.get((q.task, q.level), 0.5) for q in questions]
        chosen = []
        for _ in range(count):
            place = dice.weighted(range(len(questions)), weights)
            chosen.append(questions.pop(place))
            weights.pop(place)
        return chosen

    def revisit(self, fresh: Sequence[PeerGroup], room: int, dice: Dice) -> list[PeerGroup]:
        self.round += 1
        self.kept = [(born, group) for born, group in self.kept[-64:] if self.round - born <= 8]
        hard = [g for _, g in self.kept if self.skill.get((g.question.task, g.question.level), 0.0) < 0.125]
        self.kept += [(self.round, group) for group in fresh]
        return dice.sample(hard, max(0, min(room, len(hard))))
