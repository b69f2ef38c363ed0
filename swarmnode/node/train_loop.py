"""What a node does each round, wherever it runs: play until a round works, and check now and then."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import quick_check, quick_questions
from swarmnode.eval.regression import RegressionDetector
from swarmnode.node.round import Swarm, play_round
from swarmnode.recipes.guards import Selection
from swarmnode.types import Policy, StepFailed

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5


class KeepsFailing(SwarmnodeError):
    """The weights are not worth a checkpoint."""


class TrainLoop:
    def __init__(
        self, policy: Policy, settings: Settings, seed: int, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.policy, self.settings, self.seed, self.round = policy, settings, seed, 0
        self.marker = ""  # a phrase for held-out checks to count
        self._clock = clock
        self._selection, self._watchdog = Selection(settings), RegressionDetector()
        self._checks_every = 0 if settings.role == "contribute" else settings.eval_every

    def state(self) -> dict[str, Any]:
        return {"lengths": list(self._selection.lengths), "watchdog": asdict(self._watchdog)}

    def resume(self, round: int, state: dict[str, Any]) -> None:
        self.round = round
        self._selection = Selection(self.settings, state.get("lengths", ()))
        self._watchdog = RegressionDetector(**state.get("watchdog", {}))

    def check_before_training(self, tasks: TaskSet) -> dict[str, Any]:
        """The base model's score, if this run is long enough to have a later one to compare."""
        every, rounds = self._checks_every, self.settings.rounds
        return self.check(tasks) if self.round == 0 and every and (rounds or every) >= every else {}

    def play(self, swarm: Swarm, tasks: TaskSet, record: Callable[[dict[str, Any]], None]) -> None:
        """Once the weights have changed, `record` gets the round's line whatever happens next."""
        started, cpu = self._clock(), time.process_time()
        figures = self._play_until_it_works(swarm, tasks)
        self.round += 1
        line = {
            "round": self.round,
            "time": time.time(),
            "seconds": self._clock() - started,
            "cpu_seconds": time.process_time() - cpu,
            "peers": swarm.peers,
        } | figures
        try:
            if self._checks_every and self.round % self._checks_every == 0:
                line |= self.check(tasks)
        finally:
            record(line)

    def check(self, tasks: TaskSet) -> dict[str, Any]:
        """Held-out figures. If they are clearly worse than before, the model is rolled back."""
        questions = quick_questions(tasks, self.settings)
        if not questions:
            return {}
        try:
            figures = quick_check(self.policy, tasks, questions, self.settings.max_new_tokens, self.marker)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
            return {}
        if not self.settings.guarded:
            return figures
        tokens = self.settings.max_new_tokens or tasks.manifest.max_new_tokens
        asked = "".join([str(tokens), tasks.format.opening, *map(tasks.format.ask, questions)])
        watchdog, score = self._watchdog, figures["heldout"]
        verdict = watchdog.verdict(
            hashlib.sha256(asked.encode()).hexdigest(), len(questions), self.round, score
        )
        if verdict == "good":
            self.policy.mark_good()
        elif verdict == "bad":
            self.policy.roll_back()
            figures["rolled_back_to"] = watchdog.good_round
            log.warning(
                "Held-out accuracy fell from %.0f%% to %.0f%%, so the model is back at round %d. "
                "If this repeats, lower --learning-rate or leave this swarm.",
                100 * watchdog.best,
                100 * score,
                watchdog.good_round,
            )
        return figures

    def _play_until_it_works(self, swarm: Swarm, tasks: TaskSet) -> dict[str, Any]:
        for failures in range(MAX_FAILURES_IN_A_ROW):
            dice = Dice("round", self.seed, self.round + 1, failures)
            # A copy, so that a round which is cut short leaves no trace in a checkpoint.
            selection = Selection(self.settings, self._selection.lengths)
            try:
                figures = play_round(self.policy, swarm, tasks, self.settings, dice, selection, self._clock)
            except StepFailed as error:
                log.warning("Round %d failed, and no step was taken: %s.", self.round + 1, error)
                cause = error
            else:
                self._selection = selection
                return figures
        advice = "Try a lower --learning-rate, --dtype float32, or a smaller model."
        raise KeepsFailing(
            f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}. "
            + ("Check the server." if self.settings.endpoint else advice)
        )
