"""Decides from held-out checks which weights are the best so far, and whether the model is clearly worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

Verdict = Literal["good", "unclear", "bad"]
Rewards = Sequence[float | None]  # each question's mean reward, or None if it could not be scored

_AVERAGED = 3  # checks in the bar, so that one lucky check does not set it
_CLEAR_ERRORS = 3.0  # a difference of more standard errors than this is not noise
_LEAST_VARIANCE = 0.05
_LEAST_SCORED, _LEAST_SCORED_OF_BEST = 0.5, 0.9


@dataclass
class RegressionDetector:
    """A check is `good` if it is at least as high as every earlier one, so its weights are the ones to keep.

    It is `bad` if it is over three standard errors below the bar. The bar is the highest mean of up to three
    checks in a row. That mean leaves out the untrained model, and every check before a clear improvement.
    """

    questions: str = ""  # names the held-out set and its scoring; scores under another cannot be compared
    recent: list[float] = field(default_factory=list)
    best: float = 0.0  # the bar
    good_round: int = 0  # this and the next three describe the check of the best weights
    good_score: float = 0.0
    good_rewards: list[float | None] = field(default_factory=list)
    good_scored: float = 0.0

    def is_conclusive(self, questions: str, scored: float) -> bool:
        """Whether enough of a check's episodes were scored. A scorer may fail on just the worst replies."""
        earlier = self.good_scored if questions == self.questions else 0.0
        return scored > max(_LEAST_SCORED, _LEAST_SCORED_OF_BEST * earlier)

    def verdict(
        self, questions: str, count: int, round: int, score: float, rewards: Rewards = (), scored: float = 1.0
    ) -> Verdict:
        """`score` is the mean reward on `count` questions, and `scored` the share of episodes that have one.

        Without `rewards`, the noise is taken to be that of `count` right or wrong answers.
        """
        if questions != self.questions:
            self.questions, self.recent, self.best, self.good_score = questions, [], score, score
            self.good_rewards = []
        # Pairing takes out how hard each question is, also where a few questions have no score.
        pairs = zip(self.good_rewards, rewards, strict=False)
        if changes := [now - then for then, now in pairs if then is not None and now is not None]:
            score, error = self.good_score + fmean(changes), _standard_error(changes)
        else:
            error = math.sqrt(max(self.best * (1 - self.best), _LEAST_VARIANCE) / count)
        if score < self.best - _CLEAR_ERRORS * error:
            return "bad"
        if score > self.best + _CLEAR_ERRORS * error:
            self.recent = []
        if round > 0:
            self.recent = [*self.recent, score][-_AVERAGED:]
            self.best = max(self.best, fmean(self.recent))
        if score < self.good_score:
            return "unclear"
        self.good_round, self.good_score = round, score
        self.good_rewards, self.good_scored = list(rewards), scored
        return "good"


def _standard_error(changes: Sequence[float]) -> float:
    """Of their mean. The spread includes one more change of 0, or two equal changes would seem certain.

    It is widened for few questions, by the first term of Student's t: 1 + (z^2 + 1) / 4n.
    """
    mean, count = fmean(changes), len(changes)
    widening = 1 + (_CLEAR_ERRORS**2 + 1) / (4 * count)
    return widening * math.hypot(mean, *(change - mean for change in changes)) / count
