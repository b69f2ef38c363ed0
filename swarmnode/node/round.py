"""One round: sample, exchange, select, guard, train. Its parts are handed in, so it runs anywhere."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from statistics import fmean

from swarmnode.config.models import RolloutSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import mean_reward, reward_by_task, reward_parts
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.sampling import (
    SamplingState,
    demonstrations,
    retry_failures,
    sample_for_peers,
    sample_own,
    with_successes,
)
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.storage.records import RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import RolloutGroup, Sampler, Trainer, UpdateReport


def play_round(
    sampler: Sampler,
    trainer: Trainer,
    swarm: BufferedSwarm,
    tasks: TaskSet,
    recipe: LoadedRecipe,
    guards: TextGuards,
    state: SamplingState,
    settings: RolloutSettings,
    dice: Dice,
    clock: Callable[[], float] = time.perf_counter,
    lookahead: Lookahead | None = None,
) -> RoundMetrics:
    def sample(state: SamplingState, dice: Dice) -> list[RolloutGroup]:
        return sample_own(sampler, swarm, tasks, state, settings, dice, recipe)

    def take(count: int, kind: str) -> list[RolloutGroup]:
        taken = swarm.take(count, dice, tasks, kind)
        rate = state.ability.rate if kind == SUCCESS else state.ability.proven_rate
        return [replace(one, own_success_rate=rate(one.question.skill)) for one in taken]

    started, version = clock(), sampler.version
    first = lookahead.take(state, tasks, version) if lookahead else None
    first, ability = sample(state, dice) if first is None else first, state.ability
    # A demonstration is a cheaper way to a success.
    retries = retry_failures(
        sampler, tasks, first, recipe.retries * (not swarm.buffered(SUCCESS)), settings, dice
    )
    own = [with_successes(group, retries) for group in first]
    for_peers = sample_for_peers(sampler, swarm, tasks, state, own, settings, dice)
    sampled = clock()

    shown = demonstrations(own + for_peers, swarm, tasks, ability)
    swarm.share(own + shown)
    swarm.ask(ability.failing(tasks) if recipe.demonstrations else {})
    external = take(recipe.external_groups, GROUP)
    successes = take(recipe.demonstrations_beside(len(external)), SUCCESS)
    if recipe.demonstrations and swarm.peers:
        state.rehearsal.observe(own + for_peers, tasks, ability, ability.teachable(tasks, swarm.requests))
    ability.age(successes)
    groups, splits = own + external, []
    for start in range(0, len(successes), recipe.demonstrations_per_step):
        splits.append(len(groups))
        step = successes[start : start + recipe.demonstrations_per_step]
        groups += step + state.rehearsal.draw(math.ceil(len(step) / 2), successes, dice)
    guards.observe(own)
    batch = [guards.apply(group, recipe.weigh(group), tasks) for group in groups]
    selected = clock()

    if lookahead:
        lookahead.start(partial(sample, dice=Dice("ahead", dice.seed())), state, tasks, version)
    report = UpdateReport(()) if settings.role == "contribute" else trainer.update(batch, recipe.loss, splits)
    used = [group for group in compress(groups, report.trained) if group.origin]
    metrics = _metrics(first, retries + for_peers, used, report, guards.counts)
    metrics.groups_flat = sum(group.zero_variance and not group.skipped for group in own)
    metrics.reward_parts = reward_parts(
        [group for group in first if not tasks.has_successes(group.question.task)]
    )
    metrics.policy_version, metrics.demonstrations_made = version, len(shown)
    metrics.seconds_sampling, metrics.seconds_training = sampled - started, clock() - selected
    return metrics


def _metrics(
    own: list[RolloutGroup],
    extra: list[RolloutGroup],
    used: list[RolloutGroup],
    report: UpdateReport,
    guarded: Counter[str],
) -> RoundMetrics:
    """Retries, which are `extra`, and targeted questions would flatter the reward, so it leaves them out."""
    usual = [group for group in own if not group.targeted]
    used = sorted(used, key=lambda group: str(group.origin))
    turns = [turn for group in own + extra for episode in group.episodes for turn in episode.turns]
    logprobs = [value for turn in turns for value in turn.logprobs or ()]
    return RoundMetrics(
        reward_local=mean_reward(usual),
        reward_by_task=reward_by_task(usual),
        groups_local=sum(not group.skipped for group in own),
        questions_skipped=sum(group.skipped for group in own + extra),
        episodes_cut_off=sum(episode.truncated for group in own for episode in group.episodes),
        groups_external=len(used),
        demonstrations_used=sum(group.is_demonstration for group in used),
        entropy=-fmean(logprobs) if logprobs else None,
        episodes_unscored=sum(group.unscored for group in own + extra),
        origins=[str(group.origin) for group in used],
        origin_tasks=[group.question.task for group in used],
        guarded=guarded + Counter(unlikely_tokens=report.unlikely_tokens),
        tokens_sampled=sum(len(turn.tokens or ()) for turn in turns),
        tokens_trained=report.tokens,
        recipe_metrics=report.metrics or {},
        **{name: getattr(report, name) for name in ("loss", "grad_norm", "kl", "clipped", "sampler_gap")},
    )
