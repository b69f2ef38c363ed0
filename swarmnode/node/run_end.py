"""Decides when a run ends by itself: at --rounds, --minutes or --epochs, or when nothing improves."""

import math
import time
from dataclasses import dataclass, field

from swarmnode.config.models import LoopSettings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.node.train_loop import TrainLoop

_PATIENCE = 4
_SECONDS_TO_SAVE = 2.0


@dataclass
class RunEnd:
    settings: LoopSettings
    started: float = field(default_factory=time.monotonic)
    is_own_swarm: bool = False  # the swarm was made from this node's --tasks, so nobody relies on the node

    @property
    def seconds(self) -> float:
        """The longest that the run may take."""
        return 60 * (self.settings.minutes or math.inf)

    def is_out_of_time(self, seconds_needed: float = 0.0) -> bool:
        return time.monotonic() + seconds_needed + _SECONDS_TO_SAVE > self.started + self.seconds

    def require_files(self, tasks: TaskSet) -> None:
        if self.settings.epochs and not (tasks.has_only_files and self.settings.role == "train"):
            raise SwarmnodeError(
                "--epochs counts passes over task files, on a node that trains on nothing else.",
                "Give --minutes or --rounds.",
            )

    def has_played_enough(self, loop: TrainLoop, but_for: int = 0) -> bool:
        return self.settings.rounds is not None and loop.round + but_for >= self.settings.rounds

    def has_seen_enough(self, loop: TrainLoop, tasks: TaskSet) -> bool:
        return 0 < self.rows_to_see(tasks) <= loop.state.sampling.rows_seen

    def rows_to_see(self, tasks: TaskSet) -> float:
        """The rows that --epochs asks for, or 0 without it."""
        return (self.settings.epochs or 0) * sum(len(task.rows) for task in tasks.files())

    def has_stopped_improving(self, loop: TrainLoop, tasks: TaskSet, peers: int) -> bool:
        settings, patience = self.settings, self.settings.patience
        if patience is None:
            is_alone_on_files = self.is_own_swarm and tasks.has_only_files and not peers
            patience = _PATIENCE if is_alone_on_files and not (settings.rounds or settings.epochs) else 0
        # While there are new rows to imitate, a flat stretch is more likely to be the checks' noise.
        answers = loop.state.sampling.file_answers
        has_new_rows = answers.is_imitating and not answers.has_seen_every_row(tasks)
        return bool(patience) and not has_new_rows and loop.state.plateau.has_lasted(patience, loop.round)
