"""Finding the recipe that `--recipe` names, and applying it with checks on what it returns."""

import importlib.metadata
import math
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from swarmnode.config.models import MAX_GROUPS, LoopSettings
from swarmnode.config.user_input import existing_file
from swarmnode.errors import SwarmnodeError, describe_failure
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.recipes import Recipe, default, groups, sapo
from swarmnode.types import Loss, LossInputs, RolloutGroup, WeightedEpisode

ENTRY_POINT_GROUP = "swarmnode.recipes"
_BUILT_IN = {"default": default.recipe, "groups": groups.recipe, "sapo": sapo.recipe}
_LEAST_COUNTS = {"external": 0, "demonstrations": 0, "demonstrations_per_step": 1, "retries": 0}


def recipe_file(name: str) -> Path | None:
    return existing_file(name) if name.lower().endswith(".py") else None


class LoadedRecipe:
    """A user's code runs in the node's own process. Its mistakes become errors that name the recipe."""

    def __init__(self, settings: LoopSettings) -> None:
        self._name = name = settings.recipe
        installed = (
            importlib.metadata.entry_points(group=ENTRY_POINT_GROUP) if name not in _BUILT_IN else None
        )
        path = recipe_file(name)
        with self._explained():
            if path:
                found = runpy.run_path(str(path), run_name="swarmnode_own_recipe").get("recipe")
            elif installed is None:
                found = _BUILT_IN[name]
            elif name in installed.names:
                found = installed[name].load()
            else:
                names = ", ".join([*_BUILT_IN, *sorted(installed.names)])
                raise SwarmnodeError(f"there is none of that name. Choose from {names}, or name a .py file")
            if not isinstance(found, Recipe):
                raise SwarmnodeError("it must define `recipe = Recipe(...)`")
            if found.api != Recipe.api:
                raise SwarmnodeError(
                    f"it is written for api {found.api!r}, and this release has {Recipe.api}"
                )
            for count, least in _LEAST_COUNTS.items():
                if type(value := getattr(found, count)) is not int or not least <= value <= MAX_GROUPS:
                    raise SwarmnodeError(f"`{count}` must be a whole number from {least} to {MAX_GROUPS}")
        self._recipe = found
        wanted = found.external if settings.external is None else settings.external
        self.external_groups = 0 if settings.role == "contribute" else wanted
        # A given --external limits groups and demonstrations together.
        self._most_external = self.external_groups + found.demonstrations * (settings.external is None)
        self.demonstrations = (
            0 if settings.role == "contribute" else min(found.demonstrations, self._most_external)
        )
        self.demonstrations_per_step = found.demonstrations_per_step
        self.retries = 0 if settings.role == "contribute" else found.retries
        self.curriculum = found.curriculum
        self.per_round = {GROUP: self.external_groups, SUCCESS: self.demonstrations}

    def demonstrations_beside(self, groups: int) -> int:
        """How many a round takes, when so many of its peers' groups are at hand."""
        return min(self.demonstrations, self._most_external - min(groups, self.external_groups))

    def weigh(self, group: RolloutGroup) -> list[WeightedEpisode]:
        """The episodes that the recipe selects, each with its advantage."""
        with self._explained():
            if not group.episodes or not any(selected := list(self._recipe.select(group))):
                return []
            advantages = [float(value) for value in self._recipe.advantages(group)]
            if not len(selected) == len(advantages) == len(group.episodes):
                raise SwarmnodeError("`select` and `advantages` must each give one value for each episode")
            if not all(map(math.isfinite, advantages)):
                raise SwarmnodeError(f"its advantages for the rewards {group.rewards} are not finite")
        weighted = map(partial(WeightedEpisode, origin=group.origin), group.episodes, advantages)
        return [one for one, chosen in zip(weighted, selected, strict=True) if chosen]

    def loss(self, batch: LossInputs) -> Loss:
        with self._explained():
            loss = self._recipe.loss(batch)
            parts = [loss.per_token, *loss.metrics.values()] if isinstance(loss, Loss) else [None]
            if any(getattr(part, "shape", None) != batch.logprobs.shape for part in parts):
                raise SwarmnodeError("`loss` must return a Loss whose tensors have one value for each token")
            if not loss.per_token.requires_grad:
                raise SwarmnodeError("its loss does not depend on `logprobs`")
        return loss

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = describe_failure(error, __file__)
            raise SwarmnodeError(
                f"Cannot use the recipe {self._name}: {cause}.", "See docs/recipes.md."
            ) from error
