"""Figures for files whose answers are labels: accuracy by label, and the commonest confusions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.types import Episode, RolloutGroup

_MOST_CONFUSIONS = 10


class LabelScore(TypedDict):
    questions: int
    base: float
    trained: float


class Confusion(TypedDict):
    true: str
    given: str
    count: int


class LabelReport(TypedDict):
    labels: dict[str, LabelScore]  # the trained model's weakest label first
    confusions: list[Confusion]  # the trained model's commonest first


def given_answer(episode: Episode, tasks: TaskSet) -> str:
    """The answer that an episode's last turn gives, or "" if it gives none."""
    return (tasks.format.extract(episode.turns[-1].text) or "").strip()


def label_reports(
    tasks: TaskSet, base: Sequence[RolloutGroup], trained: Sequence[RolloutGroup]
) -> dict[str, LabelReport]:
    """A report for each task whose answers are labels. Both lists have one group for each question."""
    pairs = defaultdict[str, list[tuple[RolloutGroup, RolloutGroup]]](list)
    for before, after in zip(base, trained, strict=True):
        if isinstance(task := tasks.task(after.question.task), FileTask) and task.has_labels:
            pairs[after.question.task].append((before, after))
    return {name: _report(tasks, found) for name, found in pairs.items()}


def _report(tasks: TaskSet, pairs: Sequence[tuple[RolloutGroup, RolloutGroup]]) -> LabelReport:
    by_label = defaultdict[str, list[tuple[float, float]]](list)
    confusions = Counter[tuple[str, str]]()
    for before, after in pairs:
        label = after.question.answer
        by_label[label].append((fmean(before.rewards), fmean(after.rewards)))
        confusions.update((label, given_answer(one, tasks)) for one in after.episodes if one.reward < 1)
    scores = {
        label: LabelScore(
            questions=len(found), base=fmean(one for one, _ in found), trained=fmean(one for _, one in found)
        )
        for label, found in by_label.items()
    }
    return LabelReport(
        labels=dict(sorted(scores.items(), key=lambda item: item[1]["trained"])),
        confusions=[
            Confusion(true=true, given=given, count=count)
            for (true, given), count in confusions.most_common(_MOST_CONFUSIONS)
        ],
    )
