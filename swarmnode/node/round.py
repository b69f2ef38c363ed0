"""One round of SAPO. The policy and the swarm are handed in, so any of either will do."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Protocol

from swarmnode.config import Settings
from swarmnode.experience.admission import PeerGroup
from swarmnode.policy.interface import Lesson, Policy, Prompt, Sample
from swarmnode.protocol.messages import Completion, Group
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.task import Question
from swarmnode.tasks.taskset import TaskSet


class Swarm(Protocol):
    peers: int

    def share(self, groups: Sequence[Group]) -> None: ...

    def take(self, count: int, dice: Dice) -> list[PeerGroup]:
        """Up to `count` verified groups that are at hand. It never waits for more."""


def play_round(
    policy: Policy, swarm: Swarm, tasks: TaskSet, settings: Settings, dice: Dice
) -> dict[str, Any]:
    """Returns the round's metrics."""
    started = time.perf_counter()
    questions = tasks.draw(dice, settings.local + (0 if swarm.peers else settings.external))
    local = attempt(policy, tasks, questions, settings.group_size, settings.max_new_tokens, dice.seed())
    sampled = time.perf_counter()

    swarm.share([_as_group(question, lesson) for question, lesson in zip(questions, local, strict=True)])
    external = swarm.take(settings.external, dice)
    lessons = local + [_as_lesson(tasks, group) for group in external]

    exchanged = time.perf_counter()
    report = policy.learn(lessons)

    used = [group for group, trained in zip(external, report.trained[len(local) :], strict=True) if trained]
    return {
        "reward_local": fmean(reward for lesson in local for reward in lesson.rewards),
        "groups_local": len(local),
        "groups_flat": sum(lesson.flat for lesson in local),
        "groups_external": len(used),
        "origins": sorted(group.origin for group in used),
        "reward_by_task": _reward_by_task(questions, local),
        "tokens_sampled": sum(len(sample.tokens or ()) for lesson in local for sample in lesson.samples),
        "tokens_trained": report.tokens,
        "seconds_sampling": sampled - started,
        "seconds_training": time.perf_counter() - exchanged,
        **{name: getattr(report, name) for name in ("loss", "grad_norm", "kl", "clipped", "sampler_gap")},
    }


def attempt(
    policy: Policy,
    tasks: TaskSet,
    questions: Sequence[Question],
    count: int,
    max_new_tokens: int | None,
    seed: int,
    greedy: bool = False,
) -> list[Lesson]:
    """Sample `count` completions of each question, and score them."""
    prompts = [_prompt(tasks, question) for question in questions]
    groups = policy.sample(prompts, count, max_new_tokens or tasks.manifest.max_new_tokens, seed, greedy)
    return [
        Lesson(prompt, samples, [tasks.format.score(question, one.text, one.finished) for one in samples])
        for question, prompt, samples in zip(questions, prompts, groups, strict=True)
    ]


def _prompt(tasks: TaskSet, question: Question) -> Prompt:
    return Prompt(tasks.format.ask(question), tasks.format.opening, tasks.format.stop)


def _as_group(question: Question, lesson: Lesson) -> Group:
    completions = tuple(
        Completion(text=sample.text, finished=sample.finished, reward=reward)
        for sample, reward in zip(lesson.samples, lesson.rewards, strict=True)
    )
    return Group(question=question.ref, completions=completions)


def _as_lesson(tasks: TaskSet, group: PeerGroup) -> Lesson:
    samples = [Sample(one.text, one.finished) for one in group.completions]
    return Lesson(_prompt(tasks, group.question), samples, [one.reward for one in group.completions])


def _reward_by_task(questions: Sequence[Question], lessons: Sequence[Lesson]) -> dict[str, float]:
    rewards: dict[str, list[float]] = {}
    for question, lesson in zip(questions, lessons, strict=True):
        rewards.setdefault(question.task, []).extend(lesson.rewards)
    return {task: fmean(values) for task, values in rewards.items()}
