"""Recipes, and the guards beside them. The names in `__all__` are public; docs/recipes.md describes them."""

from swarmnode.recipes.grpo import clipped_loss, group_advantages, select_all
from swarmnode.recipes.recipe import Recipe
from swarmnode.types import Episode, Loss, LossInputs, RolloutGroup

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
