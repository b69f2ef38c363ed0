"""Gives a simulated node a skill before the run starts, by training it on scripted solutions."""

from swarmnode.algorithm.grpo import clipped_loss
from swarmnode.envs.dice import Dice
from swarmnode.inference.rollout import rollout
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.types import Trainer, TrainStep, WeightedEpisode

_SOLUTIONS_PER_STEP = 4


def warm_start(
    trainer: Trainer, tasks: RecordingTaskSet, steps: int, learning_rate: float, seed: int
) -> None:
    teacher, dice = ScriptedSampler(tasks, skill=1, worked=True), Dice("warm start", seed)
    for _ in range(steps):
        groups = rollout(teacher, tasks, tasks.draw(dice, _SOLUTIONS_PER_STEP), 1, None, dice.seed())
        batch = [[WeightedEpisode(one, 1.0, "script") for one in group.episodes] for group in groups]
        trainer.update([TrainStep(batch, clipped_loss, learning_rate)])
