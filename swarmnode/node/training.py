"""Round after round, with metrics and checkpoints, until the total is reached or the node is stopped."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmnode.config import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.node.checkpoints import Checkpoints
from swarmnode.node.evaluation import quick_accuracy
from swarmnode.node.home import Home
from swarmnode.node.metrics import MetricsLog
from swarmnode.node.round import Swarm, play_round
from swarmnode.node.stopping import Stopped
from swarmnode.policy.interface import Policy, StepFailed
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.taskset import TaskSet

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5


@dataclass
class Training:
    settings: Settings
    home: Home
    policy: Policy
    save_policy: Callable[[Path], None]
    swarm: Swarm
    current_tasks: Callable[[], TaskSet]
    on_round: Callable[[dict[str, Any]], None]
    seed: int
    round: int

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.home.checkpoints)
        self._metrics = MetricsLog(self.home.metrics_file)
        self._saved_round, self._saved_at = self.round, time.monotonic()

    def run(self) -> None:
        """A round that is cut short changes nothing, so whole rounds are saved however this ends."""
        self._checkpoints.set_aside_after(self.round)
        self._metrics.rewind(self.round)
        try:
            while self.settings.rounds is None or self.round < self.settings.rounds:
                self._play()
                if time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
                    self._save_and_go_on()
        except (Exception, Stopped):
            self._save()
            raise
        self._save()

    def _play(self) -> None:
        tasks, started = self.current_tasks(), time.perf_counter()
        figures = self._play_until_it_works(tasks)
        self.round += 1
        seconds = time.perf_counter() - started
        line = {
            "round": self.round,
            "time": time.time(),
            "seconds": seconds,
            "peers": self.swarm.peers,
        } | figures
        try:
            if self.settings.eval_every and self.round % self.settings.eval_every == 0:
                line["heldout"] = quick_accuracy(self.policy, tasks, self.settings.max_new_tokens)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
        finally:
            self._metrics.append(line)
            self.on_round(line)

    def _play_until_it_works(self, tasks: TaskSet) -> dict[str, Any]:
        for failures in range(MAX_FAILURES_IN_A_ROW):
            dice = Dice("round", self.seed, self.round + 1, failures)
            try:
                return play_round(self.policy, self.swarm, tasks, self.settings, dice)
            except StepFailed as error:
                log.warning("Round %d failed, and no step was taken: %s.", self.round + 1, error)
                cause = error
        self._saved_round = self.round  # weights that fail like this are not worth a checkpoint
        raise SwarmnodeError(
            f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}. "
            "Try a lower --learning-rate, --dtype float32, or a smaller model."
        )

    def _save_and_go_on(self) -> None:
        try:
            self._save()
        except SwarmnodeError as error:
            log.warning("%s Training goes on.", error)
        self._saved_at = time.monotonic()

    def _save(self) -> None:
        if self.round > self._saved_round:
            self._checkpoints.save(self.round, self.seed, self.save_policy)
            self._saved_round = self.round
            log.debug("Saved round %d.", self.round)
