"""Decides from held-out checks whether the model has got clearly worse."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

_AVERAGED = 3  # so that one lucky check does not set the bar
_GOOD_ERRORS, _BAD_ERRORS = 1.0, 3.0
_LEAST_VARIANCE = 0.05


@dataclass
class RegressionDetector:
    questions: str = ""  # names the held-out set; scores on another cannot be compared
    recent: list[float] = field(default_factory=list)
    best: float = 0.0
    good_round: int = 0

    def verdict(
        self, questions: str, count: int, round: int, score: float
    ) -> Literal["good", "unclear", "bad"]:
        if questions != self.questions:
            self.questions, self.recent, self.best = questions, [], 0.0
        error = math.sqrt(max(self.best * (1 - self.best), _LEAST_VARIANCE) / count)
        if score < self.best - _BAD_ERRORS * error:
            return "bad"
        self.recent = [*self.recent, score][-_AVERAGED:]
        self.best = max(self.best, fmean(self.recent))
        if score < self.best - _GOOD_ERRORS * error:
            return "unclear"
        self.good_round = round
        return "good"
