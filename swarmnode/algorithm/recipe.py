"""A recipe says which episodes are trained on, with what advantages, and by which loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from swarmnode.algorithm.grpo import clipped_loss, group_advantages, select_all
from swarmnode.types import Demonstration, LossFunction, RolloutGroup


@dataclass(frozen=True, kw_only=True)
class RatedGroup(RolloutGroup):
    """A group or a demonstration as a recipe sees it, with the success rates at its skill.

    Recipes import it as `swarmnode.recipes.RolloutGroup`, and docs/recipes.md promises these names.
    """

    is_demonstration: bool = False
    success_rate: float | None = None  # on a demonstration: the sender's success rate at this skill
    failing_rate: float | None = None  # on a group: the sender's success rate, if it asks for demonstrations
    own_success_rate: float = 0.0  # on anything from a peer: this node's success rate at the skill

    @classmethod
    def of(cls, group: RolloutGroup, own_rate: float = 0.0, failing_rate: float | None = None) -> Self:
        return cls(
            *(group.question, group.episodes, group.rules, group.origin),
            is_demonstration=isinstance(group, Demonstration),
            success_rate=group.success_rate if isinstance(group, Demonstration) else None,
            failing_rate=failing_rate,
            own_success_rate=own_rate,
        )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each part is a pure function. `select` and `advantages` give one value for each episode of a group."""

    select: Callable[[RatedGroup], Sequence[bool]] = select_all
    advantages: Callable[[RatedGroup], Sequence[float]] = group_advantages
    loss: LossFunction = clipped_loss
    external: int = 4  # peers' groups to take each round, unless --external is given
    demonstrations: int = 0  # how many to take each round from stronger peers, at skills this node fails
    demonstrations_per_step: int = 4  # demonstrations get their own optimiser steps, after the groups' step
    file_answers: int = 0  # the most rows of a task file whose true answers are imitated in a round
    retries: int = 0  # more attempts at a question whose whole group failed
    curriculum: bool = False  # whether levels are drawn by this node's success rates
    api: int = 1  # the version of this interface
