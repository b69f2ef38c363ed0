"""The public names for writing a recipe. docs/recipes.md describes them."""

from swarmnode.algorithm.grpo import clipped_loss, group_advantages, select_all
from swarmnode.algorithm.recipe import RatedGroup as RolloutGroup
from swarmnode.algorithm.recipe import Recipe
from swarmnode.types import Episode, Loss, LossInputs

__all__ = [
    "Episode",
    "Loss",
    "LossInputs",
    "Recipe",
    "RolloutGroup",
    "clipped_loss",
    "group_advantages",
    "select_all",
]
