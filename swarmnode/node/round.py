"""One round of SAPO. The policy and the swarm are handed in, so any of either will do."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, Protocol

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.task import Question
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import Completion, Group
from swarmnode.recipes.guards import Selection
from swarmnode.swarm.verification import PeerGroup
from swarmnode.types import Lesson, Policy, Prompt, StepReport

_MOST_WAVES = 4


class Swarm(Protocol):
    @property
    def peers(self) -> int: ...

    def share(self, groups: Sequence[Group]) -> None: ...

    def take(self, count: int, dice: Dice) -> list[PeerGroup]:
        """Up to `count` verified groups that are at hand. It never waits for more."""


def play_round(
    policy: Policy,
    swarm: Swarm,
    tasks: TaskSet,
    settings: Settings,
    dice: Dice,
    selection: Selection,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Any]:
    """Returns the round's metrics."""
    started = clock()
    questions, local = _sample(policy, tasks, settings, settings.questions(alone=not swarm.peers), dice)
    sampled = clock()

    swarm.share([_as_group(question, lesson) for question, lesson in zip(questions, local, strict=True)])
    external = swarm.take(settings.external_groups, dice)
    taught, guarded = selection.choose(local, external, tasks)
    lessons = local + [
        Lesson(_prompt(tasks, group.question), samples, [one.reward for one in group.completions])
        for group, samples in zip(external, taught, strict=True)
    ]

    exchanged = clock()
    report = StepReport((False,) * len(lessons)) if settings.role == "contribute" else policy.learn(lessons)

    used = [group for group, trained in zip(external, report.trained[len(local) :], strict=True) if trained]
    used.sort(key=lambda group: group.origin)
    return {
        "reward_local": fmean(reward for lesson in local for reward in lesson.rewards) if local else None,
        "groups_local": len(local),
        "groups_flat": sum(lesson.flat for lesson in local),
        "groups_external": len(used),
        "origins": [group.origin for group in used],
        "origin_tasks": [group.question.task for group in used],
        "reward_by_task": reward_by_task(questions, local),
        "guarded": dict(guarded + Counter(unlikely_tokens=report.unlikely_tokens)),
        "tokens_sampled": sum(len(sample.tokens or ()) for lesson in local for sample in lesson.samples),
        "tokens_trained": report.tokens,
        "seconds_sampling": sampled - started,
        "seconds_training": clock() - exchanged,
        **{name: getattr(report, name) for name in ("loss", "grad_norm", "kl", "clipped", "sampler_gap")},
    }


def _sample(
    policy: Policy, tasks: TaskSet, settings: Settings, count: int, dice: Dice
) -> tuple[list[Question], list[Lesson]]:
    questions: list[Question] = []
    lessons: list[Lesson] = []
    for _ in range(_MOST_WAVES if count else 0):
        wave = tasks.draw(dice, count)
        questions += wave
        lessons += attempt(policy, tasks, wave, settings.group_size, settings.max_new_tokens, dice.seed())
        if sum(not lesson.flat for lesson in lessons) >= settings.resample:
            break
    return questions, lessons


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
        Lesson(prompt, samples, [tasks.score(question, one.text, one.finished) for one in samples])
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


def reward_by_task(questions: Sequence[Question], lessons: Sequence[Lesson]) -> dict[str, float]:
    rewards: dict[str, list[float]] = {}
    for question, lesson in zip(questions, lessons, strict=True):
        rewards.setdefault(question.task, []).extend(lesson.rewards)
    return {task: fmean(values) for task, values in rewards.items()}
