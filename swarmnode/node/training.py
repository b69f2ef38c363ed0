"""Round after round, with metrics and checkpoints, until the total is reached or the node is stopped."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmnode.errors import SwarmnodeError
from swarmnode.node.checkpoints import Checkpoints
from swarmnode.node.home import Home
from swarmnode.node.metrics import MetricsLog
from swarmnode.node.round import Swarm
from swarmnode.node.stopping import Stopped
from swarmnode.node.student import KeepsFailing, Student
from swarmnode.tasks.taskset import TaskSet

log = logging.getLogger(__name__)


@dataclass
class Training:
    student: Student
    home: Home
    save_policy: Callable[[Path], None]
    swarm: Swarm
    current_tasks: Callable[[], TaskSet]
    on_round: Callable[[dict[str, Any]], None]

    @property
    def round(self) -> int:
        return self.student.round

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.home.checkpoints)
        self._metrics = MetricsLog(self.home.metrics_file)
        self._saved_round, self._saved_at = self.round, time.monotonic()

    def run(self) -> None:
        """A round that is cut short changes nothing, so whole rounds are saved however this ends."""
        self._checkpoints.set_aside_after(self.round)
        self._metrics.rewind(self.round)
        settings = self.student.settings
        try:
            while settings.rounds is None or self.round < settings.rounds:
                self.student.play(self.swarm, self.current_tasks(), self._record)
                if time.monotonic() - self._saved_at >= settings.checkpoint_seconds:
                    self._save_and_go_on()
        except KeepsFailing:
            raise
        except (Exception, Stopped):
            self._save()
            raise
        self._save()

    def _record(self, line: dict[str, Any]) -> None:
        self._metrics.append(line)
        self.on_round(line)

    def _save_and_go_on(self) -> None:
        try:
            self._save()
        except SwarmnodeError as error:
            log.warning("%s Training goes on.", error)
        self._saved_at = time.monotonic()

    def _save(self) -> None:
        if self.round > self._saved_round:
            self._checkpoints.save(self.round, self.student.seed, self.save_policy)
            self._saved_round = self.round
            log.debug("Saved round %d.", self.round)
