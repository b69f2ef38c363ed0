"""Giving a simulated node a skill before the run starts, by imitation of scripted solutions."""

from swarmnode.envs.dice import Dice
from swarmnode.inference.rollout import rollout
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.recipes import clipped_loss
from swarmnode.types import Trainer, WeightedEpisode

_SOLUTIONS_PER_STEP = 4


def warm_start(trainer: Trainer, tasks: RecordingTaskSet, steps: int, seed: int) -> None:
    teacher, dice = ScriptedSampler(tasks, skill=1, worked=True), Dice("warm start", seed)
    for _ in range(steps):
        groups = rollout(teacher, tasks, tasks.draw(dice, _SOLUTIONS_PER_STEP), 1, None, dice.seed())
        batch = [[WeightedEpisode(one, 1.0, "script") for one in group.episodes] for group in groups]
        trainer.update(batch, clipped_loss, splits=[0])
