"""Accuracy on held-out questions, with honest intervals."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Any

from swarmnode.config.settings import Settings
from swarmnode.envs.task import Question
from swarmnode.envs.taskset import TaskSet
from swarmnode.node.round import attempt, reward_by_task
from swarmnode.types import Policy

_Z_95 = 1.96
_QUICK_SAMPLES = 2
Scores = dict[str, list[float]]  # for "sampled" and "greedy", each question's mean reward


def quick_questions(tasks: TaskSet, settings: Settings) -> list[Question]:
    return tasks.held_out(math.ceil(settings.eval_questions / len(tasks.drawn)))


def quick_check(
    policy: Policy, tasks: TaskSet, questions: Sequence[Question], max_new_tokens: int | None, marker: str
) -> dict[str, Any]:
    lessons = attempt(policy, tasks, questions, _QUICK_SAMPLES, max_new_tokens, seed=0)
    texts = [sample.text for lesson in lessons for sample in lesson.samples]
    return {
        "heldout": fmean(reward for lesson in lessons for reward in lesson.rewards),
        "heldout_by_task": reward_by_task(questions, lessons),
        "heldout_length": fmean(map(len, texts)),
    } | ({"marker_rate": fmean(marker.lower() in text.lower() for text in texts)} if marker else {})


def score_questions(
    policy: Policy, tasks: TaskSet, questions: Sequence[Question], samples: int, max_new_tokens: int | None
) -> Scores:
    return {
        mode: [
            fmean(lesson.rewards)
            for lesson in attempt(
                policy, tasks, questions, count, max_new_tokens, seed=0, greedy=mode == "greedy"
            )
        ]
        for mode, count in (("sampled", samples), ("greedy", 1))
    }


def summarise(questions: Sequence[Question], samples: int, base: Scores, trained: Scores) -> dict[str, Any]:
    answers: dict[str, Counter[str]] = {}
    for question in questions:
        answers.setdefault(question.task, Counter())[question.answer] += 1
    commonest = {task: counts.most_common(1)[0][0] for task, counts in answers.items()}

    def block(places: Sequence[int]) -> dict[str, Any]:
        constant = fmean(questions[place].answer == commonest[questions[place].task] for place in places)
        figures: dict[str, Any] = {"questions": len(places), "constant": constant}
        for name, scores in (("base", base), ("trained", trained)):
            figures[name] = {
                mode: estimate([scores[mode][place] for place in places], samples if mode == "sampled" else 1)
                for mode in scores
            }
        return figures

    def blocks_by(field: str) -> dict[str, Any]:
        places: dict[str, list[int]] = {}
        for place, question in enumerate(questions):
            places.setdefault(str(getattr(question, field)), []).append(place)
        return {key: block(found) for key, found in places.items()}

    overall = block(range(len(questions)))
    return {
        "base": overall["base"]["sampled"]["accuracy"],
        "trained": overall["trained"]["sampled"]["accuracy"],
        "constant": overall["constant"],
        "samples": samples,
        "overall": overall,
        "tasks": blocks_by("task"),
        "levels": dict(sorted(blocks_by("level").items())),
    }


def estimate(per_question: Sequence[float], samples: int) -> dict[str, Any]:
    """A 95% Wilson interval. Samples of one question agree, so they count only as far as they differ."""
    mean, size = fmean(per_question), float(len(per_question))
    if len(per_question) > 1 and (spread := variance(per_question)):
        size *= min(max(mean * (1 - mean) / spread, 1), samples)
    shrink = 1 + _Z_95**2 / size
    centre = (mean + _Z_95**2 / (2 * size)) / shrink
    radius = _Z_95 * math.sqrt(mean * (1 - mean) / size + _Z_95**2 / (4 * size**2)) / shrink
    return {"accuracy": mean, "interval": [max(0.0, centre - radius), min(1.0, centre + radius)]}
