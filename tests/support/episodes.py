"""Rollout groups written by hand, and one update on them."""

from pydantic import TypeAdapter

from swarmnode.algorithm.algorithm import Algorithm, AlgorithmState
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.algorithm.recipe import RatedGroup
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.guards.text_guards import TextGuards
from swarmnode.node.round import Round
from swarmnode.storage.files import write_record
from swarmnode.types import Episode, Question, RolloutGroup

QUESTION = Question("arithmetic", 1, 1, 0, "What is 1 + 1?", "2")


def group_of(prompt, turns, rewards, question=QUESTION, origin=None):
    episodes = (
        Episode(question, prompt, (turn,), {"answer": r}) for turn, r in zip(turns, rewards, strict=True)
    )
    return RolloutGroup(question, tuple(episodes), origin=origin)


def learn(policy, groups, recipe="sapo", learning_rate=None):
    """One step, by default at the rate that the policy was loaded with."""
    rate = learning_rate or policy.trainer.optimizer.defaults["lr"]
    step = LoadedRecipe(Settings(recipe=recipe)).step(list(map(RatedGroup.of, groups)), rate)
    return policy.trainer.update([step])


def algorithm_for(swarm, tasks, number=0, state=None, **settings):
    settings = Settings(**settings)
    state = state or AlgorithmState()
    return Algorithm(LoadedRecipe(settings), settings, settings, tasks, swarm, state, Dice(number))


def one_round(sampler, trainer, swarm, tasks, number=0, state=None, **settings):
    algorithm = algorithm_for(swarm, tasks, number, state, **settings)
    return Round(algorithm, sampler, trainer, swarm, TextGuards(algorithm.settings)).play()


def save_state(path, state):
    """As a checkpoint does."""
    write_record(path, TypeAdapter(type(state)).dump_python(state))
