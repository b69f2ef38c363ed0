"""What a node does each round, wherever it runs: play until a round works, and check now and then."""

import logging
import time
from collections.abc import Callable
from typing import Any

from swarmnode.config import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.experience.recipe import Recipe
from swarmnode.node.evaluation import quick_check
from swarmnode.node.round import Swarm, play_round
from swarmnode.policy.interface import Policy, StepFailed
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.taskset import TaskSet

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5


class KeepsFailing(SwarmnodeError):
    """The weights are not worth a checkpoint."""


class Student:
    def __init__(self, policy: Policy, settings: Settings, seed: int, round: int = 0) -> None:
        self.policy, self.settings, self.seed, self.round = policy, settings, seed, round
        self.recipe = Recipe(settings.parts)

    def play(self, swarm: Swarm, tasks: TaskSet, record: Callable[[dict[str, Any]], None]) -> None:
        """Once the weights have changed, `record` gets the round's line whatever happens next."""
        started, cpu = time.perf_counter(), time.process_time()
        figures = self._play_until_it_works(swarm, tasks)
        self.round += 1
        line = {
            "round": self.round,
            "time": time.time(),
            "seconds": time.perf_counter() - started,
            "cpu_seconds": time.process_time() - cpu,
            "peers": swarm.peers,
        } | figures
        try:
            if self.settings.eval_every and self.round % self.settings.eval_every == 0:
                line |= quick_check(self.policy, tasks, self.settings)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
        finally:
            record(line)

    def _play_until_it_works(self, swarm: Swarm, tasks: TaskSet) -> dict[str, Any]:
        for failures in range(MAX_FAILURES_IN_A_ROW):
            dice = Dice("round", self.seed, self.round + 1, failures)
            try:
                return play_round(self.policy, swarm, tasks, self.settings, dice, self.recipe)
            except StepFailed as error:
                log.warning("Round %d failed, and no step was taken: %s.", self.round + 1, error)
                cause = error
        raise KeepsFailing(
            f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}. "
            "Try a lower --learning-rate, --dtype float32, or a smaller model."
        )
