"""How much more reward an arm earned than the baseline, for the report and the dashboard alike."""

from collections.abc import Mapping
from math import fsum
from typing import NamedTuple

# By seed and then by round: the mean local reward of the nodes that played that round.
Rewards = Mapping[int, Mapping[int, float]]


class Gain(NamedTuple):
    share: float | None = None
    rounds: int | None = None  # the last round that was compared


def gain(arm: Rewards, baseline: Rewards) -> Gain:
    """(arm - baseline) / |baseline|, each summed over the seeds and rounds that both played."""
    shared = [(seed, round) for seed in arm.keys() & baseline for round in arm[seed].keys() & baseline[seed]]
    ours, theirs = (fsum(one[seed][round] for seed, round in shared) for one in (arm, baseline))
    if not theirs:
        return Gain()
    return Gain((ours - theirs) / abs(theirs), max(round for _, round in shared))
