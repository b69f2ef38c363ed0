"""Plays rounds and writes metrics and checkpoints, until --rounds is reached or the node is stopped."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from swarmnode.config.models import StorageSettings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.node.lifecycle.stopping import Stopped
from swarmnode.node.startup.disk_limit import metrics_file_bytes
from swarmnode.node.startup.inputs import inputs_of, label_baseline
from swarmnode.node.train_loop import KeepsFailing, LoopState, TrainLoop
from swarmnode.storage.checkpoints import LOOP_STATE, Checkpoint, Checkpoints
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import MetricsLog
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm

log = logging.getLogger(__name__)


@dataclass
class Training:
    loop: TrainLoop
    settings: StorageSettings
    home: Home
    swarm: BufferedSwarm
    before_round: Callable[[], TaskSet]
    on_round: Callable[[RoundMetrics], None]

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.home.checkpoints)
        self._checkpoints.max_bytes = self.settings.checkpoint_bytes
        self._metrics = MetricsLog(self.home.metrics_file, metrics_file_bytes(self.settings))
        self._inputs: dict[str, str] = {}
        self._has_new_inputs = False
        self._metrics_failed = False

    def run(self, checkpoint: Checkpoint | None = None) -> None:
        """Trains, and saves the last whole round however training ends.

        An interrupted round changes nothing.
        """
        loop, rounds = self.loop, self.loop.settings.rounds
        if checkpoint:
            loop.round = checkpoint.round
            loop.state = read_as(LoopState, checkpoint.folder / LOOP_STATE) or LoopState()
        self._saved_round, self._saved_at = loop.round, time.monotonic()
        self._checkpoints.set_aside_after(loop.round)
        self._metrics.rewind(loop.round)
        try:
            while rounds is None or loop.round < rounds:
                tasks = self.before_round()
                if (inputs := inputs_of(tasks, loop.settings)) != self._inputs:
                    self._inputs, self._has_new_inputs = inputs, True
                    label_baseline(self.home, inputs)
                # Measure the base model, if the run is long enough to have a later score to compare with it.
                if loop.round == 0 and 0 < loop.checks_every <= (rounds or loop.checks_every):
                    self._write_baseline(loop.check(tasks))
                loop.play(self.swarm, tasks, self._record)
                # Save now, so that a kill cannot lose the best weights.
                is_best = loop.state.watchdog.good_round == loop.round
                if is_best or time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
                    self._save_and_go_on()
        except KeepsFailing:
            raise
        except (Exception, Stopped):
            self._save()
            raise
        self._save()

    def _write_baseline(self, check: HeldOutCheck) -> None:
        if check.heldout is not None:
            check.inputs = self._inputs
            self._write(lambda: write_record(self.home.baseline_file, check.as_json()))

    def _record(self, line: RoundMetrics) -> None:
        if self._has_new_inputs or line.heldout is not None:
            line.inputs, self._has_new_inputs = self._inputs, False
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
            self.loop.trainer.save(folder)
            state = TypeAdapter(LoopState).dump_python(self.loop.state)
            write_record(folder / LOOP_STATE, state, durable=False)

        if self.loop.round > self._saved_round:
            self._checkpoints.save(self.loop.round, self.loop.seed, write)
            self._saved_round = self.loop.round
            log.debug("Saved round %d.", self._saved_round)
