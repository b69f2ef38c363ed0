"""One round of SAPO. The policy and the swarm are handed in, so any of either will do."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Protocol

from swarmnode.config import Settings
from swarmnode.experience.admission import PeerGroup
from swarmnode.experience.recipe import UNSOLVED, Recipe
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
    policy: Policy, swarm: Swarm, tasks: TaskSet, settings: Settings, dice: Dice, recipe: Recipe
) -> dict[str, Any]:
    """Returns the round's metrics."""
    started = time.perf_counter()
    count = settings.local + (0 if swarm.peers else settings.external)
    questions: list[Question] = []
    local: list[Lesson] = []
    for _ in range(4):
        drawn = tasks.draw(dice, count)
        if "curriculum" in recipe.parts:
            drawn = recipe.choose_questions(drawn + tasks.draw(dice, 4 * count), count, dice)
        if "pooling" in recipe.parts and UNSOLVED:
            drawn[0] = UNSOLVED.pop()
        questions += drawn
        local += attempt(policy, tasks, drawn, settings.group_size, settings.max_new_tokens, dice.seed())
        if sum(not lesson.flat for lesson in local) >= settings.resample:
            break
    for question, lesson in zip(questions, local):
        recipe.note(question, lesson.rewards)
        if not max(lesson.rewards) and "pooling" in recipe.parts:
            UNSOLVED.insert(len(UNSOLVED) - dice.below(min(8, len(UNSOLVED) + 1)), question)
    sampled = time.perf_counter()

    swarm.share([_as_group(question, lesson) for question, lesson in zip(questions, local, strict=True)])
    external = swarm.take(settings.external, dice, recipe.worth if "choose" in recipe.parts else None)
    again = []
    if "keep" in recipe.parts:
        own = [PeerGroup("", q, _as_group(q, l).completions) for q, l in zip(questions, local) if not l.flat]
        again = recipe.revisit(
            own + external, min(4, settings.local + settings.external - len(own) - len(external)), dice
        )
    negatives = (
        "dropped" if "positives" in recipe.parts else "tapered" if "taper" in recipe.parts else "whole"
    )
    lessons = local + [replace(_as_lesson(tasks, group), negatives=negatives) for group in external + again]
    if "batchnorm" in recipe.parts:
        lessons = [replace(lesson, spread=0.4) for lesson in lessons]

    exchanged = time.perf_counter()
    if "steps" in recipe.parts:
        useful = [lesson for lesson in lessons if not lesson.flat]
        parts = max(1, round(len(useful) / 4))
        reports = [policy.learn(useful[n * len(useful) // parts : (n + 1) * len(useful) // parts]) for n in range(parts)]
        report = replace(reports[0], trained=tuple(not lesson.flat for lesson in lessons))
    else:
        report = policy.learn(lessons)

    used = [group for group, trained in zip(external, report.trained[len(local) :], strict=False) if trained]
    used.sort(key=lambda group: group.origin)
    return {
        "reward_local": fmean(reward for lesson in local for reward in lesson.rewards),
        "groups_local": len(local),
        "groups_flat": sum(lesson.flat for lesson in local),
        "groups_external": len(used),
        "origins": [group.origin for group in used],
        "origin_tasks": [group.question.task for group in used],
        "reward_by_task": reward_by_task(questions, local),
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


def _as_lesson(tasks: TaskSet, group: PeerGroup) -> Lesson:
    samples = [Sample(one.text, one.finished) for one in group.completions]
    return Lesson(_prompt(tasks, group.question), samples, [one.reward for one in group.completions])


def reward_by_task(questions: Sequence[Question], lessons: Sequence[Lesson]) -> dict[str, float]:
    rewards: dict[str, list[float]] = {}
    for question, lesson in zip(questions, lessons, strict=True):
        rewards.setdefault(question.task, []).extend(lesson.rewards)
    return {task: fmean(values) for task, values in rewards.items()}
