"""Plays episodes: a sampler writes turns and environments answer, until each episode ends or is postponed."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.python.lanes import lane, this_thread
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.inference.turns import TurnRequest, take_turns
from swarmnode.protocol.messages import MAX_TURNS
from swarmnode.storage.spend import BudgetSpent
from swarmnode.types import Message, Observation, Question, SampledGroup, Sampler, Turn

log = logging.getLogger(__name__)

_MOST_NAMED = 100
_STRAGGLERS = 1 / 8  # a share of the batch; fewer episodes are not worth a forward pass


@dataclass(frozen=True)
class PartialGroup:
    """A group that waits for the next round, because of a long episode or a judge."""

    question: Question
    rules: str
    policy_version: int
    episodes: list[list[Turn]]


@dataclass
class _Noticed:
    """What earlier rollouts have learned about a task set."""

    steps_wait: bool = False  # an environment blocked, so steps now run in threads and overlap
    too_long: set[bytes] = field(default_factory=set)  # the hashes of the questions named in a warning


_noticed = WeakKeyDictionary[TaskSet, _Noticed]()


def rollout(
    sampler: Sampler,
    tasks: TaskSet,
    questions: Sequence[Question],
    count: int,
    max_new_tokens: int | None,
    seed: int,
    greedy: bool = False,
    max_turns: int = MAX_TURNS,
    waiting: list[PartialGroup] | None = None,
) -> list[SampledGroup]:
    """Samples `count` episodes of each question, and leaves out those that could not be scored.

    The groups in `waiting` are continued too. Afterwards `waiting` holds the groups that were postponed so as
    not to hold up the round.
    """
    limit = max_new_tokens or tasks.manifest.max_new_tokens
    resumed = [one for one in waiting or () if one.rules == tasks.rules and tasks.has(one.question.task)]
    fresh = [PartialGroup(one, tasks.rules, sampler.version, [[]] * count) for one in questions]
    groups = [
        [_Episode(tasks.start(one.question), max_turns, turns) for turns in one.episodes]
        for one in resumed + fresh
    ]
    _play(
        sampler,
        tasks,
        groups,
        TurnRequest((), (), limit, min(max_turns, tasks.max_turns), seed, greedy),
        waiting is not None,
    )
    found, left = [], []
    for place, (begun, group) in enumerate(zip(resumed + fresh, groups, strict=True)):
        is_judged_later = waiting is not None and place >= len(resumed) and any(one.pending for one in group)
        if is_judged_later or not all(one.over for one in group):
            left.append(
                PartialGroup(begun.question, tasks.rules, begun.policy_version, [one.turns for one in group])
            )
            continue
        ended = [one.runner.episode(begun.policy_version) for one in group if one.settle()]
        episodes = tuple(filter(None, tasks.scored(ended)))
        is_skipped = all(one.skipped for one in group)
        missing = 0 if is_skipped else len(group) - len(episodes)
        found.append(
            SampledGroup(begun.question, episodes, tasks.rules, unscored=missing, skipped=is_skipped)
        )
        if is_skipped:
            too_long = f"with {limit} tokens for its answer, it is too long for this model"
            _warn_once(begun.question, tasks, getattr(sampler, "skips_because", too_long))
    if waiting is not None:
        waiting[:] = left
    return found


class _Episode:
    def __init__(self, runner: EpisodeRunner, max_turns: int, turns: Sequence[Turn]) -> None:
        self.runner, self._max_turns = runner, max_turns
        self.turns: list[Turn] = []
        self.pending = self.unscored = self.skipped = False  # pending: its last turn is with a judge
        for turn in turns:
            if not self.over:
                self.add(turn)

    @property
    def over(self) -> bool:
        ends = self.runner.over, self.pending, self.unscored, self.skipped
        return any(ends) or len(self.turns) >= self._max_turns

    def add_in_lane(self, turn: Turn, number: int) -> Future[Sequence[Message]]:
        """Adds a turn in a background thread.

        Nothing else may touch this episode until the future is done.
        """

        def add() -> Sequence[Message]:
            self.add(turn)
            return self.observation()

        return lane(number).submit(add)

    def observation(self) -> Sequence[Message]:
        return () if self.over else self.runner.next_prompt().turns[-1].observation

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.pending = self.runner.begin_scoring(turn)
        if not self.pending:
            self._step()

    def settle(self) -> bool:
        """Waits for the judge, if it is scoring this episode. Returns whether the episode has a score."""
        if self.pending:
            self._step()
        return not (self.unscored or self.skipped)

    def _step(self) -> None:
        try:
            self.runner.step(self.turns[-1])
        except BudgetSpent:  # the judge's budget: more sampling would only make answers that get no score
            raise
        except Unscorable:
            self.unscored = True


def _play(
    sampler: Sampler, tasks: TaskSet, groups: list[list[_Episode]], request: TurnRequest, may_wait: bool
) -> None:
    everyone = [one for group in groups for one in group]
    noticed = _noticed.setdefault(tasks, _Noticed())
    # A group that was postponed once is played to its end, or it might be postponed for ever.
    overdue = [one for group in groups if any(one.turns for one in group) for one in group]

    def only_stragglers() -> bool:
        few = may_wait and sum(not one.over for one in everyone) <= _STRAGGLERS * len(everyone)
        return few and all(one.over for one in overdue) and all(one.turns or one.over for one in everyone)

    def follow(place: int, number: int, turn: Turn) -> Observation:
        episode = batch[place][number]
        if noticed.steps_wait:
            stepping.append(episode.add_in_lane(turn, everyone.index(episode)))
            return stepping[-1]
        this_thread.waited = False
        episode.add(turn)
        noticed.steps_wait = this_thread.waited
        return () if episode.over or only_stragglers() else episode.observation()

    while not (all(one.over for one in everyone) or only_stragglers()):
        batch: list[list[_Episode]] = []  # each inner list holds episodes with the same prompt
        for group in groups:
            going = [one for one in group if not one.over]
            if any(one.turns for one in going):
                batch += [[one] for one in going]
            elif going:
                batch.append(going)
        prompts = [alike[0].runner.next_prompt() for alike in batch]
        request = replace(request, prompts=prompts, counts=list(map(len, batch)))
        stepping: list[Future[Sequence[Message]]] = []
        try:
            for place in take_turns(sampler, request, follow):
                for episode in batch[place]:
                    episode.skipped = True
            for step in stepping:
                step.result()
        finally:
            for step in stepping:
                step.cancel()
        request = replace(request, seed=request.seed + 1)


def _warn_once(question: Question, tasks: TaskSet, cause: str) -> None:
    named = _noticed.setdefault(tasks, _Noticed()).too_long
    if question.hash not in named and len(named) < _MOST_NAMED:
        named.add(question.hash)
        more = " Others will only be counted." if len(named) == _MOST_NAMED else ""
        log.warning("Skipping %s: %s.%s", tasks.place(question), cause, more)
