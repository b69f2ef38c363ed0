"""One round: sample, exchange, select, guard, train. Its parts are handed in, so it runs anywhere."""

import time
from collections import Counter
from collections.abc import Callable
from itertools import compress

from swarmnode.config.models import RolloutSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import mean_reward, reward_by_task
from swarmnode.inference.rollout import rollout
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.storage.records import RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import RolloutGroup, Sampler, Trainer, UpdateReport

_MOST_WAVES = 4


def play_round(
    sampler: Sampler,
    trainer: Trainer,
    swarm: BufferedSwarm,
    tasks: TaskSet,
    recipe: LoadedRecipe,
    guards: TextGuards,
    settings: RolloutSettings,
    dice: Dice,
    clock: Callable[[], float] = time.perf_counter,
) -> RoundMetrics:
    started, version = clock(), sampler.version
    own = _sample(sampler, tasks, settings, settings.questions(alone=not swarm.peers), dice)
    sampled = clock()

    swarm.share(own)
    external = swarm.take(recipe.external_groups, dice, tasks)
    guards.observe(own)
    batch = [guards.apply(recipe.weigh(group), tasks) for group in own + external]
    selected = clock()

    report = UpdateReport(()) if settings.role == "contribute" else trainer.update(batch, recipe.loss)
    metrics = _metrics(own, external, report, guards.counts)
    metrics.policy_version = version
    metrics.seconds_sampling, metrics.seconds_training = sampled - started, clock() - selected
    return metrics


def _sample(
    sampler: Sampler, tasks: TaskSet, settings: RolloutSettings, count: int, dice: Dice
) -> list[RolloutGroup]:
    groups: list[RolloutGroup] = []
    for _ in range(_MOST_WAVES if count else 0):
        questions = tasks.draw(dice, count)
        groups += rollout(
            sampler, tasks, questions, settings.group_size, settings.max_new_tokens, dice.seed()
        )
        if sum(not group.zero_variance for group in groups) >= settings.resample:
            break
    return groups


def _metrics(
    own: list[RolloutGroup], external: list[RolloutGroup], report: UpdateReport, guarded: Counter[str]
) -> RoundMetrics:
    used = sorted(compress(external, report.trained[len(own) :]), key=lambda group: str(group.origin))
    turns = [turn for group in own for episode in group.episodes for turn in episode.turns]
    return RoundMetrics(
        reward_local=mean_reward(own),
        reward_by_task=reward_by_task(own),
        groups_local=len(own),
        groups_flat=sum(group.zero_variance for group in own),
        groups_external=len(used),
        episodes_unscored=sum(group.unscored for group in own),
        origins=[str(group.origin) for group in used],
        origin_tasks=[group.question.task for group in used],
        guarded=guarded + Counter(unlikely_tokens=report.unlikely_tokens),
        tokens_sampled=sum(len(turn.tokens or ()) for turn in turns),
        tokens_trained=report.tokens,
        recipe_metrics=report.metrics or {},
        **{name: getattr(report, name) for name in ("loss", "grad_norm", "kl", "clipped", "sampler_gap")},
    )
