"""Turns the true answers in a task file into demonstrations, and sets the learning rate for imitating them.

RL finds nothing to learn from until the model is right by chance. A file's answers teach from the first step.
"""

import math
from dataclasses import dataclass, field

from swarmnode.algorithm.ability import Ability
from swarmnode.config.models import TrainerSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.skills import Skill
from swarmnode.types import Demonstration

# The best learning rate falls as a model gets wider: rate = constant / hidden size, up to the limit.
_RATE_TIMES_WIDTH = {"lora": 0.86, "full": 0.06}
_HIGHEST_RATE = {"lora": 2e-3, "full": 2e-4}
_WARM_UP_ROWS = 32
_DECAY_ROWS = 256


@dataclass
class FileAnswers:
    """How far a node has come through its task files. A checkpoint stores this under these names."""

    positions: dict[str, int] = field(default_factory=dict)  # for each task, the next place in its row order
    imitated: int = 0  # rows so far, over all tasks

    def draw(self, most: int, tasks: TaskSet, ability: Ability, dice: Dice) -> list[Demonstration]:
        """The next rows of each file: `most` * (the task's share of the weights) * (1 - success rate).

        So imitation fades as the model learns the file, and RL is what remains.
        """
        drawn, total_weight = [], sum(entry.weight for entry in tasks.drawn)
        for entry in tasks.drawn:
            if not (task := tasks.with_answers_to_imitate(entry.id)):
                continue
            failure_rate = 1 - ability.rate(Skill(entry.id, entry.levels[0]))
            count = min(math.ceil(most * entry.weight / total_weight * failure_rate), len(task.rows))
            # Each node begins at its own place, so that the nodes of a swarm learn from different rows.
            start = self.positions.get(entry.id, dice.below(len(task.rows)))
            self.positions[entry.id] = (start + count) % len(task.rows)
            for question in map(task.row_at, range(start, start + count)):
                if task.is_for_training(question):
                    episode = tasks.true_episode(question)
                    drawn.append(Demonstration(question, (episode,), tasks.rules, success_rate=1.0))
        return dice.shuffled(drawn)

    def learning_rate(self, rows: int, settings: TrainerSettings, hidden_size: int) -> float:
        """The rate for a step on the next `rows` rows, which are then counted as imitated.

        After n rows, rate = peak * min(n / 32, 1) / sqrt(max(n / 256, 1)). The schedule does not depend on
        the length of the run, so a run can be stopped or resumed at any time.
        """
        self.imitated += rows
        if settings.imitation_rate or settings.learning_rate:
            peak = settings.imitation_step_size
        else:
            peak = min(_RATE_TIMES_WIDTH[settings.tuning] / hidden_size, _HIGHEST_RATE[settings.tuning])
        return peak * min(self.imitated / _WARM_UP_ROWS, 1) / math.sqrt(max(self.imitated / _DECAY_ROWS, 1))
