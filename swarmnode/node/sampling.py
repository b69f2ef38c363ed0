"""What a node samples in a round: its own groups, and demonstrations for peers that are failing."""

from dataclasses import dataclass, field, replace
from statistics import fmean

from swarmnode.config.models import RolloutSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.rollout import PartialGroup, rollout
from swarmnode.node.horizon import Horizon
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.protocol.messages import MAX_TURNS
from swarmnode.recipes.ability import Ability
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.recipes.rehearsal import Rehearsal
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import RolloutGroup, Sampler

_MOST_WAVES = 4
_MOST_SKIPPED = 1000  # by then none is likely to fit
_LEAST_SAMPLING = 1 / 6  # of the rounds: a node must still see when it has begun to succeed
_NEARLY_ALWAYS = 0.9
_MOSTLY_FLAT, _FLAT_SHARE_DECAY = 0.45, 0.98


@dataclass
class SamplingState:
    ability: Ability = field(default_factory=Ability)
    credit: float = 0.0  # rounds of sampling that are due
    flat_share: float = 0.0  # of its recent groups, those whose rewards were all equal
    skipped: int = 0  # questions in a row that were too long
    waiting: list[PartialGroup] = field(default_factory=list)
    horizon: Horizon = field(default_factory=Horizon)
    rehearsal: Rehearsal = field(default_factory=Rehearsal)


def sample_own(
    sampler: Sampler,
    swarm: BufferedSwarm,
    tasks: TaskSet,
    state: SamplingState,
    settings: RolloutSettings,
    dice: Dice,
    recipe: LoadedRecipe,
) -> list[RolloutGroup]:
    is_due = tasks.can_score and _is_worth_sampling(swarm, tasks, state, settings, recipe)
    tokens, turns = settings.max_new_tokens or tasks.manifest.max_new_tokens, MAX_TURNS
    if settings.grow_limits:
        tokens, turns = state.horizon.limits(tokens, tasks.max_turns)
    count = settings.questions(alone=not swarm.peers) * is_due
    groups: list[RolloutGroup] = []
    curriculum = state.ability.curriculum(tasks) if recipe.curriculum else None
    for _ in range(_MOST_WAVES if count else 0):
        # Half check what the node is being taught, or among many tasks it would miss that it has caught up.
        taught = dict.fromkeys(swarm.taught_skills().intersection(tasks.skills()), 1)
        checks = tasks.draw(dice, count // 2, taught) if taught else []
        questions = checks + tasks.draw(dice, count - len(checks), curriculum)
        wave = rollout(
            sampler, tasks, questions, settings.group_size, tokens, dice.seed(), False, turns, state.waiting
        )
        is_narrower = len(taught) < len(tasks.skills())
        groups += [replace(one, targeted=is_narrower and one.question in checks) for one in wave]
        useful = sum(not group.zero_variance for group in groups)
        if useful >= settings.resample and (state.waiting or not all(group.skipped for group in groups)):
            break
    state.skipped = state.skipped + len(groups) if all(group.skipped for group in groups) else 0
    if state.skipped >= _MOST_SKIPPED:
        raise SwarmnodeError(
            f"{state.skipped} questions in a row were too long for this model.",
            "Lower --max-new-tokens, choose others with --tasks, or use another model.",
        )
    state.ability.observe(groups)
    if groups:
        state.flat_share = (state.flat_share + fmean(group.zero_variance for group in groups)) / 2
    if settings.grow_limits:
        state.horizon.observe(groups)
    return groups


def retry_failures(
    sampler: Sampler,
    tasks: TaskSet,
    groups: list[RolloutGroup],
    attempts: int,
    settings: RolloutSettings,
    dice: Dice,
) -> list[RolloutGroup]:
    """More episodes of each question at which all failed alike."""
    failed = [group.question for group in groups if group.zero_variance and max(group.rewards, default=1) < 1]
    if not (failed and attempts):
        return []
    return rollout(sampler, tasks, failed, attempts, settings.max_new_tokens, dice.seed())


def with_successes(group: RolloutGroup, retries: list[RolloutGroup]) -> RolloutGroup:
    """Better retries replace up to half of the group, which keeps the size that the swarm accepts."""
    found = (one for retry in retries if retry.question is group.question for one in retry.episodes)
    better = [one for one in found if one.reward > max(group.rewards)][: len(group.episodes) // 2]
    return replace(group, episodes=(*better, *group.episodes[len(better) :]))


def _is_worth_sampling(
    swarm: BufferedSwarm,
    tasks: TaskSet,
    state: SamplingState,
    settings: RolloutSettings,
    recipe: LoadedRecipe,
) -> bool:
    rate = state.ability.rate()
    if settings.role == "contribute":  # a group of equal rewards teaches nobody, and costs eight episodes
        is_teaching = settings.teach and state.ability.teachable(tasks, swarm.requests)
        if is_teaching and state.flat_share > _MOSTLY_FLAT:
            state.flat_share *= _FLAT_SHARE_DECAY  # so that groups are tried again now and then
            return False
        return swarm.has_use_for(GROUP) and not (is_teaching and rate >= _NEARLY_ALWAYS)
    if not (coming := min(swarm.buffered(SUCCESS), recipe.demonstrations_beside(swarm.buffered(GROUP)))):
        return True
    # Whole rounds are skipped, because a smaller batch takes nearly as long to decode.
    # The rate is cubed because, even at 50%, demonstrations teach more for their cost than own groups do.
    state.credit += max(rate**3, _LEAST_SAMPLING, 1 - coming / recipe.demonstrations)
    is_due = state.credit >= 1
    state.credit -= is_due
    return is_due


def sample_for_peers(
    sampler: Sampler,
    swarm: BufferedSwarm,
    tasks: TaskSet,
    state: SamplingState,
    own: list[RolloutGroup],
    settings: RolloutSettings,
    dice: Dice,
) -> list[RolloutGroup]:
    """One episode a question, of skills at which this node is clearly better than a peer that asks.

    It also tries the tasks that it has never drawn, or it would not learn for many rounds what it can teach.
    While it imitates, it goes on trying what it rehearses, or one bad round would end its teaching.
    """
    ability, requests, rehearsed = state.ability, swarm.requests, state.rehearsal.skills
    skills = ability.teachable(tasks, requests) + ability.untried(tasks, requests, own)
    if swarm.buffered(SUCCESS):
        skills += [one for one in tasks.skills() if one in requests and one in rehearsed]
    if not (skills and settings.teach and swarm.has_use_for(SUCCESS)):
        return []
    questions = tasks.draw(dice, settings.teach, dict.fromkeys(skills, 1))
    tries = rollout(sampler, tasks, questions, 1, settings.max_new_tokens, dice.seed())
    ability.observe(tries)
    return tries


def demonstrations(
    groups: list[RolloutGroup], swarm: BufferedSwarm, tasks: TaskSet, ability: Ability
) -> list[RolloutGroup]:
    """An episode of each group that is all right and that a peer needs. Mixed groups travel whole."""
    skills = ability.teachable(tasks, swarm.requests)
    return [
        replace(group, episodes=group.episodes[:1], success_rate=ability.rate(group.question.skill))
        for group in groups
        if set(group.rewards) == {1} and group.question.skill in skills
    ]
