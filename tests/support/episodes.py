"""Rollout groups written by hand, and one update on them."""

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.node.round import play_round
from swarmnode.node.sampling import SamplingState
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.types import Episode, Question, RolloutGroup

QUESTION = Question("arithmetic", 1, 1, 0, "What is 1 + 1?", "2")


def group_of(prompt, turns, rewards, question=QUESTION, origin=None):
    episodes = (
        Episode(question, prompt, (turn,), {"answer": r}) for turn, r in zip(turns, rewards, strict=True)
    )
    return RolloutGroup(question, tuple(episodes), origin=origin)


def learn(policy, groups, recipe="sapo"):
    loaded = LoadedRecipe(Settings(recipe=recipe))
    return policy.trainer.update([loaded.weigh(group) for group in groups], loaded.loss)


def one_round(sampler, trainer, swarm, tasks, number=0, state=None, **settings):
    settings = Settings(**settings)
    recipe, guards = LoadedRecipe(settings), TextGuards(settings)
    return play_round(
        sampler, trainer, swarm, tasks, recipe, guards, state or SamplingState(), settings, Dice(number)
    )
