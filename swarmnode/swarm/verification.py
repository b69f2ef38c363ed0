"""Verifies a peer's group by playing it in this node's environments.

Only a refuted group is the peer's fault.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.envelope import GROUP, MAX_ENVELOPE_BYTES, ROLLOUT_KINDS, Envelope
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.messages import Completion, Group, Success
from swarmnode.types import Demonstration, Episode, Question, RolloutGroup, Turn

_REWARD_TOLERANCE = 1e-6
_REFUTATIONS = (Reason.MALFORMED, Reason.WRONG_QUESTION, Reason.HELD_OUT, Reason.FALSE_REWARD)


@dataclass(frozen=True)
class Verified:
    group: RolloutGroup


@dataclass(frozen=True)
class Refuted:
    """The group is false: no honest node would have signed it."""

    reason: Reason
    question: Question | None = None


@dataclass(frozen=True)
class Unverifiable:
    """This node cannot check the group, though another node may."""

    reason: Reason
    question: Question | None = None


Verdict = Verified | Refuted | Unverifiable


def group_in(envelope: Envelope) -> Group | Success:
    if envelope.kind not in ROLLOUT_KINDS:
        raise Rejected(Reason.MALFORMED)
    return (Group if envelope.kind == GROUP else Success).decode(envelope.payload, MAX_ENVELOPE_BYTES)


def fits(completion: Completion, manifest: Manifest) -> bool:
    return all(len(text.encode()) <= manifest.max_completion_bytes for text in completion.texts)


def verify(group: Group | Success, tasks: TaskSet, origin: str | None = None) -> Verdict:
    """Plays a peer's episodes again and compares the rewards. It stops at the first failure or time-out."""
    question, manifest = None, tasks.manifest
    if len(group.completions) > manifest.max_group_size or not all(
        fits(one, manifest) for one in group.completions
    ):
        return Unverifiable(Reason.OVERSIZED)
    try:
        question = tasks.rebuild(group.question)
        if not tasks.entry(question.task).rubric:
            episodes = _as_claimed(group.completions, question, tasks)
        elif isinstance(group, Success):
            raise Unscorable
        else:
            episodes = _judged(group, question, tasks, is_named=origin in tasks.judges)
    except Unscorable:
        return Unverifiable(Reason.UNSCORABLE, question)
    except Rejected as rejection:
        return (Refuted if rejection.reason in _REFUTATIONS else Unverifiable)(rejection.reason, question)
    if isinstance(group, Group):
        return Verified(RolloutGroup(question, episodes, tasks.rules, origin))
    if group.completion.claimed != 1:
        return Refuted(Reason.MALFORMED, question)
    return Verified(Demonstration(question, episodes, tasks.rules, origin, success_rate=group.rate))


def _before_last_turn(completion: Completion, runner: EpisodeRunner) -> Turn:
    """Plays the earlier turns, and returns the last."""
    for text in completion.earlier or ():
        runner.step(Turn(text, True))
        if runner.over:
            raise Rejected(Reason.MALFORMED)
    return Turn(completion.text, completion.finished)


def _judged(group: Group, question: Question, tasks: TaskSet, is_named: bool) -> tuple[Episode, ...]:
    """Scores episodes by a rubric.

    Scores signed by the manifest's judges are trusted; others are judged again.
    """
    runners = [tasks.start(question, one.reward if is_named else None) for one in group.completions]
    turns = list(map(_before_last_turn, group.completions, runners))
    for runner, turn in zip(runners, turns, strict=True):  # so that the judge has them all at once
        runner.begin_scoring(turn)
    for runner, turn in zip(runners, turns, strict=True):
        runner.step(turn)
    return tuple(
        runner.episode(one.policy_version) for runner, one in zip(runners, group.completions, strict=True)
    )


def replay(completions: Sequence[Completion], question: Question, tasks: TaskSet) -> tuple[Episode, ...]:
    """The episodes with this node's own rewards. Raises Unscorable, or Rejected if turns do not fit."""
    return tuple(tasks.all_scored([_played(completion, question, tasks) for completion in completions]))


def _played(completion: Completion, question: Question, tasks: TaskSet) -> Episode:
    runner = tasks.start(question)
    runner.step(_before_last_turn(completion, runner))
    return runner.episode(completion.policy_version)


def _as_claimed(completions: Sequence[Completion], question: Question, tasks: TaskSet) -> tuple[Episode, ...]:
    """Reward functions need the whole group. Otherwise the first false claim ends the work."""
    episodes = list[Episode]()
    for part in [completions] if tasks.entry(question.task).reward else [[one] for one in completions]:
        for episode, completion in zip(replay(part, question, tasks), part, strict=True):
            if not math.isclose(episode.reward, completion.claimed, abs_tol=_REWARD_TOLERANCE):
                raise Rejected(Reason.FALSE_REWARD)
            episodes.append(episode)
    return tuple(episodes)
