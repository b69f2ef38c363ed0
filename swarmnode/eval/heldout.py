"""Accuracy on held-out questions, with intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, variance
from typing import TypedDict

from swarmnode.config.models import LoopSettings
from swarmnode.envs.taskset import TaskSet
from swarmnode.types import Question, RolloutGroup

_Z_95 = 1.96

Scores = dict[str, list[float]]  # for "sampled" and "greedy", each question's mean reward


class Accuracy(TypedDict):
    accuracy: float
    interval: list[float]


class Gain(TypedDict):
    gain: float
    interval: list[float] | None  # None for a single question


class Block(TypedDict):
    questions: int
    constant: float
    base: dict[str, Accuracy]
    trained: dict[str, Accuracy]
    gain: dict[str, Gain]


class Comparison(TypedDict):
    base: float
    trained: float
    constant: float
    samples: int
    overall: Block
    tasks: dict[str, Block]
    levels: dict[str, Block]


def mean_reward(groups: Sequence[RolloutGroup]) -> float | None:
    rewards = [reward for group in groups for reward in group.rewards]
    return fmean(rewards) if rewards else None


def reward_by_task(groups: Sequence[RolloutGroup]) -> dict[str, float]:
    rewards = defaultdict[str, list[float]](list)
    for group in groups:
        rewards[group.question.task] += group.rewards
    return {task: fmean(values) for task, values in rewards.items() if values}


def reward_parts(groups: Sequence[RolloutGroup]) -> dict[str, float]:
    """The mean of each reward function, over the episodes that it scored."""
    parts = defaultdict[str, list[float]](list)
    for episode in (episode for group in groups for episode in group.episodes):
        for name, reward in episode.rewards.items():
            parts[name].append(reward)
    return {name: fmean(values) for name, values in parts.items()}


def quick_questions(tasks: TaskSet, settings: LoopSettings) -> list[Question]:
    """The questions of the small held-out check that a node makes between rounds."""
    per_task = math.ceil(settings.eval_questions / len(tasks.drawn))
    return tasks.validation_questions(per_task) if tasks.can_score else []


def summarise(questions: Sequence[Question], samples: int, base: Scores, trained: Scores) -> Comparison:
    """Compares the two models overall, by task and by level, and with always giving the commonest answer."""
    answers = defaultdict[str, Counter[str]](Counter)
    for question in questions:
        answers[question.task][question.answer] += 1
    commonest = {task: counts.most_common(1)[0][0] for task, counts in answers.items()}
    scores = (score for values in (*base.values(), *trained.values()) for score in values)
    largest_gain = 1.0 if all(0 <= score <= 1 for score in scores) else math.inf

    def block(places: Sequence[int]) -> Block:
        def accuracies(scores: Scores) -> dict[str, Accuracy]:
            return {
                mode: estimate([values[place] for place in places], samples if mode == "sampled" else 1)
                for mode, values in scores.items()
            }

        asked = (questions[place] for place in places)
        constant = fmean(bool(one.answer) and one.answer == commonest[one.task] for one in asked)
        gain = {
            mode: paired_gain([trained[mode][at] - base[mode][at] for at in places], largest_gain)
            for mode in base
        }
        return Block(
            questions=len(places),
            constant=constant,
            base=accuracies(base),
            trained=accuracies(trained),
            gain=gain,
        )

    def blocks_by(field: str) -> dict[str, Block]:
        places = defaultdict[str, list[int]](list)
        for place, question in enumerate(questions):
            places[str(getattr(question, field))].append(place)
        return {key: block(found) for key, found in places.items()}

    overall, mode = block(range(len(questions))), next(iter(base))
    return Comparison(
        base=overall["base"][mode]["accuracy"],
        trained=overall["trained"][mode]["accuracy"],
        constant=overall["constant"],
        samples=samples,
        overall=overall,
        tasks=blocks_by("task"),
        levels=dict(sorted(blocks_by("level").items())),
    )


def paired_gain(differences: Sequence[float], largest: float = math.inf) -> Gain:
    """The mean of (trained - base) over the questions, with Student's 95% interval.

    The interval is cut at `largest`, which is the most that a score can rise or fall.
    """
    # Not the simulator's `estimate`, which rounds t so that stored reports keep their intervals.
    from scipy.special import stdtrit  # slow to import, and every node loads this module

    mean, count = fmean(differences), len(differences)
    if count < 2:
        return Gain(gain=mean, interval=None)
    radius = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance(differences) / count)
    return Gain(gain=mean, interval=[max(mean - radius, -largest), min(mean + radius, largest)])


def pass_at(groups: Sequence[RolloutGroup], samples: int) -> dict[str, Accuracy]:
    """The unbiased pass@k of Chen et al. (2021), for powers of two and for `samples`."""

    def chance(rewards: Sequence[float], k: int) -> float:
        k = min(k, len(rewards))  # some may have been left unscored
        return 1 - math.comb(sum(reward < 1 for reward in rewards), k) / math.comb(len(rewards), k)

    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    return {str(k): estimate([chance(group.rewards, k) for group in groups], samples // k) for k in sizes}


def estimate(per_question: Sequence[float], samples: int) -> Accuracy:
    """The mean of the questions' scores, with a 95% Wilson interval.

    The samples of one question are correlated, so together they count as between 1 and `samples` trials.
    """
    mean, size = fmean(per_question), float(len(per_question))
    if not all(0 <= value <= 1 for value in per_question):  # rewards on another scale get a normal interval
        radius = _Z_95 * math.sqrt(variance(per_question) / size) if size > 1 else 0.0
        return {"accuracy": mean, "interval": [mean - radius, mean + radius]}
    if len(per_question) > 1 and (spread := variance(per_question)):
        size *= min(max(mean * (1 - mean) / spread, 1), samples)
    # Not scipy's Wilson interval: that takes whole counts, and rounding ours would change the result.
    shrink = 1 + _Z_95**2 / size
    centre = (mean + _Z_95**2 / (2 * size)) / shrink
    radius = _Z_95 * math.sqrt(mean * (1 - mean) / size + _Z_95**2 / (4 * size**2)) / shrink
    return {"accuracy": mean, "interval": [max(0.0, centre - radius), min(1.0, centre + radius)]}
