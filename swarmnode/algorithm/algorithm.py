"""Every choice that a node makes in a round. The round and the trainer only carry these choices out.

A node imitates its task files' answers while they help. It trains by GRPO on its own groups and its peers'.
Where it is failing, it also imitates stronger peers' demonstrations, and rehearses its own so as not to
forget. It makes demonstrations for weaker peers.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Self

from swarmnode.algorithm.ability import Ability
from swarmnode.algorithm.file_answers import ROWS_PER_STEP, FileAnswers
from swarmnode.algorithm.horizon import Horizon
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.algorithm.recipe import RatedGroup
from swarmnode.algorithm.rehearsal import Rehearsal
from swarmnode.config.models import RolloutSettings, TrainerSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.rollout import PartialGroup, rollout
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.protocol.messages import MAX_TURNS
from swarmnode.protocol.skills import SuccessRates
from swarmnode.types import (
    Demonstration,
    Question,
    Received,
    SampledGroup,
    Sampler,
    SwarmView,
    TeamShare,
    TrainStep,
    UpdateReport,
)

_MOST_BATCHES = 4  # the most batches of questions in a round, with --resample or long questions
_MOST_SKIPPED = 1000  # after this many questions in a row were too long, none is likely to fit
_LEAST_SAMPLING = 1 / 6  # the least share of rounds in which a taught node samples, to notice progress
_MOSTLY_ANSWERS = 0.5  # with a smaller share of a round's rows, a file leaves time to sample in every round
_GRPO_RATE_TIMES_WIDTH, _HIGHEST_GRPO_RATE, _ROUNDS_AT_PEAK = 0.175, 3e-4, 32
_NEARLY_ALWAYS = 0.9  # a success rate
_MOSTLY_FLAT, _FLAT_SHARE_DECAY = 0.45, 0.98


@dataclass
class AlgorithmState:
    """What the algorithm remembers between rounds. A checkpoint stores it under these names."""

    ability: Ability = field(default_factory=Ability)
    credit: float = 0.0  # a node that gets demonstrations samples in a round once this reaches 1
    flat_share: float = 0.0  # the share of recent groups whose rewards were all equal
    skipped: int = 0  # questions in a row that were too long
    waiting: list[PartialGroup] = field(default_factory=list)
    horizon: Horizon = field(default_factory=Horizon)
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    file_answers: FileAnswers = field(default_factory=FileAnswers)
    rows_seen: int = 0  # for --epochs: rows passed in imitation, and questions sampled in rounds without it
    rules_seen: str = ""  # the hash of the rules, and so of the files, that `rows_seen` counts for


@dataclass
class Attempts:
    """A round's first attempts at its questions."""

    groups: list[SampledGroup] = field(default_factory=list)
    # Without the questions that were drawn only from the skills being taught, which would bias the reward.
    unbiased: list[SampledGroup] = field(default_factory=list)


@dataclass(frozen=True)
class OwnRollouts:
    """All that this node sampled in a round."""

    groups: list[SampledGroup]  # to share and to train on: the first attempts, with any better retries
    demonstrations: list[Demonstration]  # to share
    first: Attempts
    extra: list[SampledGroup]  # retries, and single episodes that were sampled for peers


@dataclass
class Algorithm:
    """Made anew for each round. It changes `state`, and takes all its randomness from `dice`."""

    recipe: LoadedRecipe
    settings: RolloutSettings
    learning_rates: TrainerSettings
    tasks: TaskSet
    swarm: SwarmView
    state: AlgorithmState
    dice: Dice
    hidden_size: int = 0  # the width of the model that is trained; 0 if the node has no weights
    round: int = 1
    team: TeamShare | None = None  # None unless the node trains one model with others

    def sample(self, sampler: Sampler, first: Attempts | None = None) -> OwnRollouts:
        """Samples the round's episodes and updates the success rates. `first` may be sampled in advance."""
        first = first or self.first_attempts(sampler)
        retries = self._retry_failures(sampler, first.groups)
        groups = [_with_better_retries(group, retries) for group in first.groups]
        for_peers = self._sample_for_peers(sampler, groups)
        ability = self.state.ability
        teachable = ability.teachable(self.tasks, self.swarm.requests)
        if self.recipe.intake.demonstrations and self.swarm.text_peers:
            self.state.rehearsal.observe(groups + for_peers, self.tasks, ability, teachable)
        # A group with mixed rewards is shared whole, so only those that are all right give a demonstration.
        demonstrations = [
            Demonstration.of(group, group.episodes[0], ability.rate(group.question.skill))
            for group in groups + for_peers
            if set(group.rewards) == {1} and group.question.skill in teachable
        ]
        return OwnRollouts(groups, demonstrations, first, retries + for_peers)

    def requests(self) -> SuccessRates:
        """The skills that this node wants demonstrations of, each with its success rate."""
        return self.state.ability.failing(self.tasks) if self.recipe.intake.demonstrations else {}

    def steps(self, own: OwnRollouts, received: Received) -> list[TrainStep]:
        """One step on all groups, and then a step for every few demonstrations and rows of a task file."""
        if self.settings.role == "contribute":
            return []
        ability = self.state.ability
        groups = [RatedGroup.of(group) for group in own.groups] + [
            RatedGroup.of(group, ability.proven_rate(group.question.skill), failing_rate)
            for group, failing_rate in received.groups
            if not self.tasks.is_set_aside(group.question)
        ]
        demonstrations = [one for one in received.demonstrations if not self.tasks.is_set_aside(one.question)]
        step = self.recipe.step(groups, self._grpo_rate())
        return [step, *self._imitation_steps(demonstrations), *self._steps_on_file_answers(own)]

    def observe(self, steps: Sequence[TrainStep], report: UpdateReport) -> None:
        """Notes which of a file's rows the model knew before the steps on them."""
        groups = [(step, group) for step in steps for group in step.groups]
        rows = [
            (group[0].episode.question, report.logprobs[place] if was_trained else None)
            for place, ((step, group), was_trained) in enumerate(zip(groups, report.trained, strict=True))
            if step.is_supervised and group
        ]
        self.state.file_answers.observe(self.tasks, [row for row, _ in rows], [value for _, value in rows])

    def for_next_round(self) -> Self:
        """A copy with its own state and dice, which can make the next round's first attempts in a thread."""
        return replace(self, state=deepcopy(self.state), dice=Dice("ahead", self.dice.seed()))

    def first_attempts(self, sampler: Sampler) -> Attempts:
        """A group for each of the round's questions, or none if sampling is not worth its cost this round."""
        state, attempts = self.state, Attempts()
        if self.tasks.can_score and self._is_worth_sampling():
            attempts = self._sample_groups(sampler, self.settings.questions(alone=not self.swarm.text_peers))
        groups = attempts.groups
        state.skipped = state.skipped + len(groups) if all(group.skipped for group in groups) else 0
        if state.skipped >= _MOST_SKIPPED:
            raise SwarmnodeError(
                f"{state.skipped} questions in a row were too long for this model.",
                "Lower --max-new-tokens, choose others with --tasks, or use another model.",
            )
        state.ability.observe(groups)
        if groups:
            state.flat_share = (state.flat_share + fmean(group.zero_variance for group in groups)) / 2
        if self.settings.grow_limits:
            state.horizon.observe(groups)
        return attempts

    def _grpo_rate(self) -> float:
        """--learning-rate, or for LoRA max(1e-4, peak / sqrt(max(round / 32, 1)))."""
        rates = self.learning_rates
        # After imitation of a file the adapter is large, and a high rate undoes what it has learned.
        if (
            rates.learning_rate
            or rates.tuning != "lora"
            or not self.hidden_size
            or self.state.file_answers.files
        ):
            return rates.step_size
        peak = min(_GRPO_RATE_TIMES_WIDTH / self.hidden_size, _HIGHEST_GRPO_RATE)
        round = max(self.round, self.team.steps if self.team else 0)
        return max(rates.step_size, peak / math.sqrt(max(round / _ROUNDS_AT_PEAK, 1)))

    def _is_worth_sampling(self) -> bool:
        state, swarm, intake = self.state, self.swarm, self.recipe.intake
        rate = state.ability.mean_rate()
        if self.settings.role == "contribute":
            # A flat group teaches nobody, and a demonstration costs one episode where a group costs many.
            is_teaching = self.settings.teach and state.ability.teachable(self.tasks, swarm.requests)
            if is_teaching and state.flat_share > _MOSTLY_FLAT:
                state.flat_share *= _FLAT_SHARE_DECAY  # so that groups are tried again now and then
                return False
            return swarm.has_use_for(GROUP) and not (is_teaching and rate >= _NEARLY_ALWAYS)
        # A node that imitates skips whole rounds, because a smaller batch takes nearly as long to decode.
        if (
            answers := state.file_answers.share(self._most_file_answers, self.tasks, self.team)
        ) > _MOSTLY_ANSWERS:
            state.credit += max(1 - answers, _LEAST_SAMPLING if swarm.text_peers else 0)
        elif coming := min(swarm.buffered(SUCCESS), intake.demonstrations_beside(swarm.buffered(GROUP))):
            # The rate is cubed because, even at 50%, demonstrations teach more for their cost than groups.
            state.credit += max(rate**3, _LEAST_SAMPLING, 1 - coming / intake.demonstrations)
        else:
            return True
        if state.credit < 1:
            return False
        state.credit -= 1
        return True

    def _sample_groups(self, sampler: Sampler, count: int) -> Attempts:
        """Samples batches of `count` questions until enough groups have rewards that differ."""
        tasks, settings, state, dice = self.tasks, self.settings, self.state, self.dice
        tokens, turns = settings.max_new_tokens or tasks.manifest.max_new_tokens, MAX_TURNS
        if settings.grow_limits:
            tokens, turns = state.horizon.limits(tokens, tasks.max_turns)
        curriculum = state.ability.curriculum(tasks) if self.recipe.curriculum else None
        attempts = Attempts()
        for _ in range(_MOST_BATCHES if count else 0):
            # Half of the questions test the skills being taught. Among many tasks, the node would
            # otherwise be slow to notice that it has caught up.
            taught = dict.fromkeys(self.swarm.taught_skills().intersection(tasks.skills()), 1)
            tests = tasks.draw(dice, count // 2, taught) if taught else []
            questions = tests + tasks.draw(dice, count - len(tests), curriculum)
            batch = rollout(
                sampler,
                tasks,
                questions,
                settings.group_size,
                tokens,
                dice.seed(),
                False,
                turns,
                state.waiting,
            )
            biased = tests if len(taught) < len(tasks.skills()) else []
            attempts.groups += batch
            attempts.unbiased += [group for group in batch if group.question not in biased]
            useful = sum(not group.zero_variance for group in attempts.groups)
            any_fits = state.waiting or not all(group.skipped for group in attempts.groups)
            if useful >= settings.resample and any_fits:
                break
        return attempts

    def _retry_failures(self, sampler: Sampler, groups: list[SampledGroup]) -> list[SampledGroup]:
        """More episodes of each question whose whole group failed, unless demonstrations are waiting."""
        failed = [one.question for one in groups if one.zero_variance and max(one.rewards, default=1) < 1]
        if not (failed and self.recipe.retries) or self.swarm.buffered(SUCCESS):
            return []
        return self._rollout(sampler, failed, self.recipe.retries)

    def _sample_for_peers(self, sampler: Sampler, own: list[SampledGroup]) -> list[SampledGroup]:
        """Single episodes of requested skills at which this node is, or may be, better than the peer."""
        tasks, ability, requests = self.tasks, self.state.ability, self.swarm.requests
        # Without the untried tasks, it would take many rounds to find out what it can teach.
        skills = ability.teachable(tasks, requests) + ability.untried(tasks, requests, own)
        if self.swarm.buffered(SUCCESS):
            # While it imitates, it keeps trying the skills that it rehearses.
            # Otherwise one bad round would end its teaching.
            skills += self.state.rehearsal.skills.intersection(requests, tasks.skills())
        if not (skills and self.settings.teach and self.swarm.has_use_for(SUCCESS)):
            return []
        questions = tasks.draw(self.dice, self.settings.teach, dict.fromkeys(skills, 1))
        groups = self._rollout(sampler, questions, 1)
        ability.observe(groups)
        return groups

    def _rollout(self, sampler: Sampler, questions: list[Question], count: int) -> list[SampledGroup]:
        return rollout(sampler, self.tasks, questions, count, self.settings.max_new_tokens, self.dice.seed())

    def _imitation_steps(self, demonstrations: list[Demonstration]) -> list[TrainStep]:
        """Each step has a few demonstrations, and half as many rehearsed episodes of other skills."""
        ability, size, steps = self.state.ability, self.recipe.demonstrations_per_step, []
        rated = [RatedGroup.of(one, ability.rate(one.question.skill)) for one in demonstrations]
        ability.age(demonstrations)  # imitation changes the model, so earlier attempts say less about it
        for start in range(0, len(rated), size):
            groups = rated[start : start + size]
            rehearsed = self.state.rehearsal.draw(math.ceil(len(groups) / 2), demonstrations, self.dice)
            groups += map(RatedGroup.of, rehearsed)
            steps.append(self.recipe.step(groups, self.learning_rates.imitation_step_size))
        return steps

    @property
    def _most_file_answers(self) -> int:
        return self.recipe.file_answers if self.hidden_size else 0

    def _steps_on_file_answers(self, own: OwnRollouts) -> list[TrainStep]:
        files, steps = self.state.file_answers, []
        drawn, passed = files.draw(self._most_file_answers, self.tasks, self.dice, self.team)
        members = 1 / self.team.width if self.team else 1  # teammates have as many rows for their speed
        self.state.rows_seen += passed or round(members * len(own.first.groups))
        for start in range(0, len(drawn), ROWS_PER_STEP):
            rows = drawn[start : start + ROWS_PER_STEP]
            questions = [row.question for row in rows]
            by_team = self.team.steps * ROWS_PER_STEP + members * (start + len(rows)) if self.team else 0
            rate = files.learning_rate(questions, self.learning_rates, self.hidden_size, by_team)
            step = self.recipe.step([RatedGroup.of(row) for row in rows], rate)
            steps.append(step._replace(is_supervised=True))
        return steps


def _with_better_retries(group: SampledGroup, retries: list[SampledGroup]) -> SampledGroup:
    """Better retries replace up to half of the group, so the group keeps a size that the swarm accepts."""
    retried = (one for retry in retries if retry.question is group.question for one in retry.episodes)
    better = [one for one in retried if one.reward > max(group.rewards)][: len(group.episodes) // 2]
    return replace(group, episodes=(*better, *group.episodes[len(better) :]))
