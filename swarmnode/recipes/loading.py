"""The simulator's reports import this name from here."""

from swarmnode.algorithm.loading import LoadedRecipe as LoadedRecipe
