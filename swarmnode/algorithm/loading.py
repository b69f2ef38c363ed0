"""Finding the recipe that `--recipe` names, and applying it with checks on what it returns."""

import importlib.metadata
import math
import runpy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from swarmnode.algorithm.builtin_recipes import BUILT_IN
from swarmnode.algorithm.recipe import RatedGroup, Recipe
from swarmnode.config.models import MAX_GROUPS, LoopSettings
from swarmnode.config.user_input import existing_file
from swarmnode.errors import SwarmnodeError, describe_failure
from swarmnode.types import NO_INTAKE, Intake, Loss, LossInputs, TrainStep, WeightedEpisode

ENTRY_POINT_GROUP = "swarmnode.recipes"
_LEAST_COUNTS = {
    "external": 0,
    "demonstrations": 0,
    "demonstrations_per_step": 1,
    "file_answers": 0,
    "retries": 0,
}


def recipe_file(name: str) -> Path | None:
    return existing_file(name) if name.lower().endswith(".py") else None


class LoadedRecipe:
    """A recipe, with the flags that override its counts. Mistakes in its code become errors that name it."""

    def __init__(self, settings: LoopSettings) -> None:
        self._name, self._recipe = settings.recipe, _load(settings.recipe)
        recipe, external = self._recipe, settings.external
        self.loss = _CheckedLoss(self._name, recipe)
        self.demonstrations_per_step, self.curriculum = recipe.demonstrations_per_step, recipe.curriculum
        self.file_answers = recipe.file_answers if settings.role == "train" else 0
        self.retries = 0 if settings.role == "contribute" else recipe.retries
        if settings.role == "contribute":
            self.intake = NO_INTAKE
        elif external is None:
            self.intake = Intake(recipe.external, recipe.demonstrations)
        else:
            self.intake = Intake(external, min(recipe.demonstrations, external), is_one_limit=True)
        self.external_groups = self.intake.groups

    def step(self, groups: Sequence[RatedGroup], learning_rate: float) -> TrainStep:
        return TrainStep([self.weigh(group) for group in groups], self.loss, learning_rate)

    def weigh(self, group: RatedGroup) -> list[WeightedEpisode]:
        """The episodes that the recipe selects, each with its advantage."""
        with _explained(self._name):
            if not group.episodes or not any(selected := list(self._recipe.select(group))):
                return []
            advantages = [float(value) for value in self._recipe.advantages(group)]
            if not len(selected) == len(advantages) == len(group.episodes):
                raise SwarmnodeError("`select` and `advantages` must each give one value for each episode")
            if not all(map(math.isfinite, advantages)):
                raise SwarmnodeError(f"its advantages for the rewards {group.rewards} are not finite")
        return [
            WeightedEpisode(episode, advantage, group.origin, group.is_demonstration)
            for episode, advantage, is_selected in zip(group.episodes, advantages, selected, strict=True)
            if is_selected
        ]


class _CheckedLoss:
    """A recipe's loss. A user's function cannot be pickled, so a device's process loads it by name."""

    def __init__(self, name: str, recipe: Recipe | None = None) -> None:
        self._name, self._recipe = name, recipe

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return _CheckedLoss, (self._name,)

    def __call__(self, batch: LossInputs) -> Loss:
        recipe = self._recipe or _load_once(self._name)
        with _explained(self._name):
            loss = recipe.loss(batch)
            parts = [loss.per_token, *loss.metrics.values()] if isinstance(loss, Loss) else [None]
            if any(getattr(part, "shape", None) != batch.logprobs.shape for part in parts):
                raise SwarmnodeError("`loss` must return a Loss whose tensors have one value for each token")
            if not loss.per_token.requires_grad:
                raise SwarmnodeError("its loss does not depend on `logprobs`")
        return loss


def _load(name: str) -> Recipe:
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed, path = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP), recipe_file(name)
    with _explained(name):
        if path:
            found = runpy.run_path(str(path), run_name="swarmnode_own_recipe").get("recipe")
        elif name in installed.names:
            found = installed[name].load()
        else:
            names = ", ".join([*BUILT_IN, *sorted(installed.names)])
            raise SwarmnodeError(f"there is none of that name. Choose from {names}, or name a .py file")
        if not isinstance(found, Recipe):
            raise SwarmnodeError("it must define `recipe = Recipe(...)`")
        if found.api != Recipe.api:
            raise SwarmnodeError(f"it is written for api {found.api!r}, and this release has {Recipe.api}")
        for count, least in _LEAST_COUNTS.items():
            if type(value := getattr(found, count)) is not int or not least <= value <= MAX_GROUPS:
                raise SwarmnodeError(f"`{count}` must be a whole number from {least} to {MAX_GROUPS}")
    return found


_load_once = cache(_load)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = describe_failure(error, __file__)
        raise SwarmnodeError(f"Cannot use the recipe {name}: {cause}.", "See docs/recipes.md.") from error
