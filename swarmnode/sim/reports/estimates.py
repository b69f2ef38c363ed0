"""Means over seeds, with intervals. Nodes of one run share their luck, so only seeds count as samples."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def estimate(values: Sequence[float]) -> Estimate:
    """Student's 95% interval. One seed gives none."""
    mean, freedom = fmean(values), len(values) - 1
    if not freedom:
        return Estimate(mean, None, None)
    radius = t_95(freedom) * stdev(values) / math.sqrt(len(values))
    return Estimate(mean, mean - radius, mean + radius)


def t_95(freedom: int) -> float:
    return _T_95[freedom - 1] if freedom <= len(_T_95) else 1.96 + 2.37 / freedom + 2.82 / freedom**2


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
