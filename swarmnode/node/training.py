"""Plays rounds and writes metrics and checkpoints, until the run ends or the node is stopped."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from swarmnode.config.models import StorageSettings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import quick_questions
from swarmnode.node.check_schedule import CheckSchedule
from swarmnode.node.lifecycle.stopping import Stopped
from swarmnode.node.run_end import RunEnd
from swarmnode.node.run_report import RunBars
from swarmnode.node.startup.disk_limit import metrics_file_bytes
from swarmnode.node.startup.inputs import inputs_of, label_baseline
from swarmnode.node.train_loop import KeepsFailing, LoopState, TrainLoop
from swarmnode.progress import working
from swarmnode.storage.checkpoints import LOOP_STATE, Checkpoint, Checkpoints
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import MetricsLog
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm

log = logging.getLogger(__name__)

_ROUNDS_WORTH_A_CHECK = 100
_NEAR_SECONDS = 15.0
_QUICK_SECONDS = 5.0  # a check of the starting model that is this quick does not wait for its turn
_HOPELESS = 0.01  # a probability of the true answers at which the starting model is not worth measuring
_CHARACTERS_PER_TOKEN = 3


@dataclass
class Training:
    loop: TrainLoop
    settings: StorageSettings
    home: Home
    swarm: BufferedSwarm
    before_round: Callable[[], TaskSet]
    on_round: Callable[[RoundMetrics], None]
    end: RunEnd
    on_nearing_end: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.home.checkpoints)
        self._checkpoints.max_bytes = self.settings.checkpoint_bytes
        self._metrics = MetricsLog(self.home.metrics_file, metrics_file_bytes(self.settings))
        self._inputs: dict[str, str] = {}
        self._has_new_inputs = False
        self._metrics_failed = False
        self._schedule, self._is_last_round = CheckSchedule(self.end.seconds), False
        self._holds_start = False  # the trainer has a copy of the starting weights that is yet to be measured
        self._reply_tokens = 0.0  # roughly, in the last check
        self._progress = RunBars(self.loop, self.end)

    def run(self, checkpoint: Checkpoint | None = None) -> None:
        """Trains, and saves the last whole round however training ends.

        An interrupted round changes nothing.
        """
        loop = self.loop
        if checkpoint:
            loop.round = checkpoint.round
            loop.state = read_as(LoopState, checkpoint.folder / LOOP_STATE) or LoopState()
        self._saved_round, self._saved_at = loop.round, time.monotonic()
        self._checkpoints.set_aside_after(loop.round)
        self._metrics.rewind(loop.round)
        try:
            while not (self._is_last_round or self.end.has_played_enough(loop)):
                self._prepare(tasks := self.before_round())
                if self.end.has_seen_enough(loop, tasks):
                    log.info("This node has made its passes over the rows. Raise --epochs to train on.")
                    break
                self._progress.begin(tasks)
                loop.play(self.swarm, tasks, self._record, partial(self._wants_check, tasks))
                if self._is_start_due(tasks):
                    self._measure_start(loop.check_start, tasks)
                # Save now, so that a kill cannot lose the best weights.
                is_best = loop.state.watchdog.good_round == loop.round
                if is_best or time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
                    self._save_and_go_on()
                if self.end.has_stopped_improving(loop, tasks, self.swarm.peers):
                    checks = loop.state.plateau.checks
                    log.info("The last %d held-out checks showed no gain. --patience 0 trains on.", checks)
                    break
        except KeepsFailing:
            raise
        except (Exception, Stopped):
            self._save()
            raise
        finally:
            self._progress.close()
        self._save()

    def _prepare(self, tasks: TaskSet) -> None:
        """Notes a change of tasks. Before the first round, it measures or keeps the starting model."""
        loop, every = self.loop, self.loop.checks_every
        if (inputs := inputs_of(tasks, loop.settings)) != self._inputs:
            self._inputs, self._has_new_inputs = inputs, True
            label_baseline(self.home, inputs)
            loop.begin_run(tasks)
            self._holds_start = False
        if loop.round > 0 or every == 0:
            return
        # An adapter's start is small enough to keep, so training can begin at once.
        if every is None and loop.settings.tuning == "lora":
            loop.trainer.mark_start()
            self._holds_start = True
        elif (every or _ROUNDS_WORTH_A_CHECK) <= (loop.settings.rounds or math.inf):
            self._measure_start(loop.check, tasks)

    def _is_start_due(self, tasks: TaskSet) -> bool:
        """Whether to measure the starting weights now. An untrained model may write to the token limit."""
        loop, cost = self.loop, self._schedule.last_cost
        if not (self._holds_start and self._reply_tokens):
            return False
        if tasks.has_one_line_answers:
            probability = loop.state.sampling.file_answers.first_probability
            if tasks.has_only_files and probability is not None and probability < _HOPELESS:
                return False
        else:
            cost *= max(
                1, (loop.settings.max_new_tokens or tasks.manifest.max_new_tokens) / self._reply_tokens
            )
        is_quick = cost <= _QUICK_SECONDS and not self.end.is_out_of_time(cost)
        return is_quick or (self._schedule.has_room_for(cost) and not self.end.is_out_of_time(2 * cost))

    def _measure_start(self, check: Callable[[TaskSet], HeldOutCheck], tasks: TaskSet) -> None:
        count, started = len(quick_questions(tasks, self.loop.settings)), self.loop.clock()
        log.info("Measuring the starting model on %d questions, to compare with.", count)
        self._holds_start, found = False, check(tasks)
        self._schedule.add_check(self.loop.clock() - started, of_start=self.loop.round > 0)
        if found.heldout is not None:
            found.inputs = self._inputs
            self._write(lambda: write_record(self.home.baseline_file, found.as_json()))

    def _wants_check(self, tasks: TaskSet, line: RoundMetrics) -> bool:
        """Decides, after each round, whether it was the last and whether a held-out check follows it."""
        loop, schedule, end = self.loop, self._schedule, self.end
        schedule.add_round(line.seconds)
        if loop.team:
            schedule.team = loop.team.share
        is_timed = loop.checks_every is None
        checks_ahead = 2 if is_timed and schedule.is_due else 1
        needed = line.seconds + checks_ahead * schedule.last_cost
        self._is_last_round = end.is_out_of_time(needed) or end.has_seen_enough(loop, tasks)
        is_near = end.is_out_of_time(needed + _NEAR_SECONDS) or end.has_played_enough(loop, but_for=1)
        if self._is_last_round or is_near:
            self.on_nearing_end()
        if self._is_last_round:
            return loop.checks_every != 0
        # The newest weights must be measured to compete with the best. A few first rounds need no check.
        has_best = bool(loop.state.watchdog.questions or loop.team) or loop.round >= _ROUNDS_WORTH_A_CHECK
        return is_timed and (schedule.is_due or (has_best and end.has_played_enough(loop)))

    def _record(self, line: RoundMetrics) -> None:
        if "seconds_checking" in line.model_fields_set:
            self._schedule.add_check(line.seconds_checking)
        if line.heldout_length is not None:
            self._reply_tokens = 1 + line.heldout_length / _CHARACTERS_PER_TOKEN
        if self._has_new_inputs or line.heldout is not None:
            line.inputs, self._has_new_inputs = self._inputs, False
        self._write(lambda: self._metrics.append(line))
        self._progress.add(line)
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
            with working("Saving a checkpoint"):
                self._checkpoints.save(self.loop.round, self.loop.seed, write)
            self._saved_round = self.loop.round
            log.debug("Saved round %d.", self._saved_round)
