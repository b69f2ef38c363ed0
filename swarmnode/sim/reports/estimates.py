"""Means with 95% intervals. Each seed is one sample, because the nodes of one run are not independent."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def estimate(values: Sequence[float]) -> Estimate:
    """The mean and Student's 95% interval. A single value has no interval."""
    mean = fmean(values)
    if len(values) == 1:
        return Estimate(mean, None, None)
    radius = t_95(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return Estimate(mean, mean - radius, mean + radius)


def t_95(degrees_of_freedom: int) -> float:
    """Student's t for a two-sided 95% interval."""
    from scipy.special import stdtrit  # slow to import, and the dashboard loads this module

    # Unrounded, or above 10 degrees of freedom, scipy's value would move stored intervals by up to 0.1%.
    if degrees_of_freedom > 10:
        return 1.96 + 2.37 / degrees_of_freedom + 2.82 / degrees_of_freedom**2
    return round(float(stdtrit(degrees_of_freedom, 0.975)), 3)


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
