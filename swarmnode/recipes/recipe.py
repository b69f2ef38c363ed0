"""A recipe says which episodes are trained on, with what advantages, and by which loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from swarmnode.recipes.grpo import clipped_loss, group_advantages, select_all
from swarmnode.types import LossFunction, RolloutGroup


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each part is a pure function. `select` and `advantages` give one value for each episode of a group."""

    select: Callable[[RolloutGroup], Sequence[bool]] = select_all
    advantages: Callable[[RolloutGroup], Sequence[float]] = group_advantages
    loss: LossFunction = clipped_loss
    external: int = 4  # peers' groups to take each round, unless --external is given
    demonstrations: int = 0  # stronger peers' right episodes to take each round, of skills that it fails at
    demonstrations_per_step: int = 4  # they get optimiser steps of their own, after that on the groups
    retries: int = 0  # more attempts at a question whose whole group failed
    curriculum: bool = False  # whether levels are drawn by this node's success rates
    api: int = 1  # the version of this interface
