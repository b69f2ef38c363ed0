"""The held-out check that a node makes between rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import mean_reward, reward_by_task
from swarmnode.eval.marker import has_marker
from swarmnode.inference.rollout import rollout
from swarmnode.storage.records import HeldOutCheck
from swarmnode.types import Question, Sampler

_SAMPLES = 2


@dataclass(frozen=True)
class QuickCheck:
    figures: HeldOutCheck  # empty if nothing could be scored
    rewards: Sequence[float | None] = ()  # each question's mean
    scored: float = 0.0  # the share of episodes that have a reward, among those that were played


def quick_check(
    sampler: Sampler, tasks: TaskSet, questions: Sequence[Question], max_new_tokens: int | None, marker: str
) -> QuickCheck:
    """Task files are asked greedily, as their model will be used. `marker` is a phrase to count."""
    samples = 1 if tasks.has_only_files else _SAMPLES
    groups = rollout(sampler, tasks, questions, samples, max_new_tokens, seed=0, greedy=tasks.has_only_files)
    texts = [episode.text for group in groups for episode in group.episodes]
    if not texts:
        return QuickCheck(HeldOutCheck())
    figures = HeldOutCheck(
        heldout=mean_reward(groups),
        heldout_by_task=reward_by_task(groups),
        heldout_length=fmean(map(len, texts)),
    )
    if marker:
        figures.marker_rate = fmean(
            has_marker(episode.text, marker, group.question) for group in groups for episode in group.episodes
        )
    played = samples * sum(not group.skipped for group in groups)
    return QuickCheck(figures, [mean_reward([group]) for group in groups], len(texts) / played)
