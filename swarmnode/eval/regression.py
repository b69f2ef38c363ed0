"""Decides from held-out checks which weights are the best so far, and whether the model is clearly worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from swarmnode.protocol.head_start import head_start

Verdict = Literal["good", "unclear", "bad"]
Rewards = Sequence[float | None]  # each question's mean reward, or None if it could not be scored

_CHECKS_AVERAGED = 3  # checks averaged into the bar, so that one lucky check does not set it
_SIGNIFICANT_ERRORS = 3.0  # a difference of more standard errors than this is not noise
_MIN_VARIANCE = 0.05
_LEAST_PLATEAU = 1.5
_MIN_SCORED, _MIN_SCORED_OF_BEST = 0.5, 0.9  # see `is_conclusive`


@dataclass
class RegressionDetector:
    """Compares each held-out check with the earlier checks.

    A check is `bad` if it is over three standard errors below the bar. Otherwise it is `good` if it is at
    least as high as every earlier check, so that its weights are kept, and else `unclear`. The bar is the
    highest mean of up to three checks in a row. A mean leaves out the untrained model, and every check before
    a clear improvement.
    """

    questions: str = ""  # identifies the held-out set and its scoring; a change resets the comparison
    recent: list[float] = field(default_factory=list)
    best: float = 0.0  # the bar
    good_round: int = 0  # the `good_` fields describe the check of the best weights
    good_score: float = 0.0
    good_rewards: list[float | None] = field(default_factory=list)
    good_scored: float = 0.0

    def is_conclusive(self, questions: str, scored: float) -> bool:
        """Whether scored > max(0.5, 0.9 * the best check's share). A scorer may fail on the worst replies."""
        earlier = self.good_scored if questions == self.questions else 0.0
        return scored > max(_MIN_SCORED, _MIN_SCORED_OF_BEST * earlier)

    def verdict(
        self, questions: str, count: int, round: int, score: float, rewards: Rewards = (), scored: float = 1.0
    ) -> Verdict:
        """Records a check and judges it.

        `score` is the mean reward on `count` questions, and `scored` the share of episodes that got a reward.
        Without `rewards`, the noise is taken to be that of `count` right or wrong answers.
        """
        if questions != self.questions:
            self.questions, self.recent, self.best, self.good_score = questions, [], score, score
            self.good_rewards = []
        # Comparing question by question cancels each question's difficulty, even if a few have no score.
        if changes := self._changes(rewards):
            score, error = self.good_score + fmean(changes), _standard_error(changes)
        else:
            error = math.sqrt(max(self.best * (1 - self.best), _MIN_VARIANCE) / count)
        if score < self.best - _SIGNIFICANT_ERRORS * error:
            return "bad"
        if score > self.best + _SIGNIFICANT_ERRORS * error:
            self.recent = []
        if round > 0:
            self.recent = [*self.recent, score][-_CHECKS_AVERAGED:]
            self.best = max(self.best, fmean(self.recent))
        if score < self.good_score:
            return "unclear"
        self.good_round, self.good_score = round, score
        self.good_rewards, self.good_scored = list(rewards), scored
        return "good"

    def prefers_best(self, round: int, rewards: Rewards) -> bool:
        """Whether the best weights are a better result than later ones, whose check was lower."""
        if not (self.good_round and (changes := self._changes(rewards))):
            return True
        return fmean(changes) < -_standard_error(changes) * head_start(round, self.good_round)

    def _changes(self, rewards: Rewards) -> list[float]:
        pairs = zip(self.good_rewards, rewards, strict=False)
        return [now - then for then, now in pairs if then is not None and now is not None]


@dataclass
class Plateau:
    """How long the held-out score has gone without a new high."""

    since_round: int = 0
    checks: int = 0

    def has_lasted(self, checks: int, round: int) -> bool:
        """Whether it has lasted so many checks, and half as many rounds as came before it."""
        return self.checks >= checks and round >= _LEAST_PLATEAU * self.since_round


def _standard_error(changes: Sequence[float]) -> float:
    """The standard error of the mean change, widened for small n by Student's t: 1 + (z^2 + 1) / (4n).

    The spread includes one extra change of 0. Otherwise two equal changes would have no error.
    """
    mean, count = fmean(changes), len(changes)
    widening = 1 + (_SIGNIFICANT_ERRORS**2 + 1) / (4 * count)
    return widening * math.hypot(mean, *(change - mean for change in changes)) / count
