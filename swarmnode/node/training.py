"""Round after round, with metrics and checkpoints, until the total is reached or the node is stopped."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.node.round import Swarm
from swarmnode.node.stopping import Stopped
from swarmnode.node.train_loop import KeepsFailing, TrainLoop
from swarmnode.storage.checkpoints import Checkpoint, Checkpoints
from swarmnode.storage.files import read_record, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics import MAX_BYTES, OLDER_FILES, MetricsLog

log = logging.getLogger(__name__)

_STUDENT_FILE = "student.json"
_SMALL_FILES_BYTES = 12 * 10**6  # logs, and what the dashboard reads
_METRICS_SHARE = 0.1


@dataclass
class Training:
    student: TrainLoop
    home: Home
    save_policy: Callable[[Path], None]
    swarm: Swarm
    before_round: Callable[[], TaskSet]
    on_round: Callable[[dict[str, Any]], None]

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.home.checkpoints)
        metrics_bytes = MAX_BYTES
        if disk := self.student.settings.max_disk:
            self._checkpoints.max_bytes = int(disk * (1 - _METRICS_SHARE)) - _SMALL_FILES_BYTES
            metrics_bytes = min(MAX_BYTES, int(disk * _METRICS_SHARE / (OLDER_FILES + 1)))
        self._metrics = MetricsLog(self.home.metrics_file, metrics_bytes)
        self._metrics_failed = False

    def run(self, checkpoint: Checkpoint | None = None) -> None:
        """A round that is cut short changes nothing, so whole rounds are saved however this ends."""
        student, settings = self.student, self.student.settings
        if checkpoint:
            student.resume(checkpoint.round, read_record(checkpoint.folder / _STUDENT_FILE) or {})
        self._saved_round, self._saved_at = student.round, time.monotonic()
        self._checkpoints.set_aside_after(student.round)
        self._metrics.rewind(student.round)
        try:
            while settings.rounds is None or student.round < settings.rounds:
                tasks = self.before_round()
                if baseline := student.check_before_training(tasks):
                    self._write(lambda: write_record(self.home.baseline_file, baseline))
                student.play(self.swarm, tasks, self._record)
                if time.monotonic() - self._saved_at >= settings.checkpoint_seconds:
                    self._save_and_go_on()
        except KeepsFailing:
            raise
        except (Exception, Stopped):
            self._save()
            raise
        self._save()

    def _record(self, line: dict[str, Any]) -> None:
        self._write(lambda: self._metrics.append(line))
        self.on_round(line)

    def _write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            if not self._metrics_failed:
                log.warning(
                    "Could not write metrics in %s: %s. Training goes on.", self.home.path, error.strerror
                )
            self._metrics_failed = True
        else:
            self._metrics_failed = False

    def _save_and_go_on(self) -> None:
        try:
            self._save()
        except SwarmnodeError as error:
            log.warning("%s Training goes on.", error)
        self._saved_at = time.monotonic()

    def _save(self) -> None:
        def write(folder: Path) -> None:
            self.save_policy(folder)
            write_record(folder / _STUDENT_FILE, self.student.state(), durable=False)

        if self.student.round > self._saved_round:
            self._checkpoints.save(self.student.round, self.student.seed, write)
            self._saved_round = self.student.round
            log.debug("Saved round %d.", self._saved_round)
