"""Rounds and held-out checks, for real and simulated nodes alike. A failed round is tried again."""

import hashlib
import logging
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

from swarmnode.config.models import LoopSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.eval.heldout import quick_check, quick_questions
from swarmnode.eval.regression import RegressionDetector
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.round import play_round
from swarmnode.node.sampling import SamplingState
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import Sampler, Trainer

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5


class KeepsFailing(SwarmnodeError):
    """The weights are not worth a checkpoint."""


@dataclass
class LoopState:
    """What rounds remember. A checkpoint stores it under these names."""

    lengths: list[int] = field(default_factory=list)
    watchdog: RegressionDetector = field(default_factory=RegressionDetector)
    sampling: SamplingState = field(default_factory=SamplingState)


@dataclass
class TrainLoop:
    sampler: Sampler
    trainer: Trainer
    recipe: LoadedRecipe
    settings: LoopSettings
    seed: int
    clock: Callable[[], float] = time.perf_counter
    marker: str = ""  # a phrase for held-out checks to count
    lookahead: Lookahead | None = None
    round: int = 0
    state: LoopState = field(default_factory=LoopState)

    @property
    def checks_every(self) -> int:
        return 0 if self.settings.role == "contribute" else self.settings.eval_every

    def play(self, swarm: BufferedSwarm, tasks: TaskSet, record: Callable[[RoundMetrics], None]) -> None:
        """Once the weights have changed, `record` gets the round's metrics whatever happens next."""
        started, cpu = self.clock(), time.process_time()
        metrics = self._play_until_it_works(swarm, tasks)
        self.round += 1
        metrics.round, metrics.time, metrics.peers = self.round, time.time(), swarm.peers
        metrics.seconds, metrics.cpu_seconds = self.clock() - started, time.process_time() - cpu
        try:
            if self.checks_every and self.round % self.checks_every == 0:
                metrics = metrics.model_copy(update=self.check(tasks).as_json())
        finally:
            record(metrics)

    def check(self, tasks: TaskSet, may_roll_back: bool = True) -> HeldOutCheck:
        """If the result is clearly worse than before, the model is rolled back."""
        questions, settings = quick_questions(tasks, self.settings), self.settings
        try:
            check = quick_check(self.sampler, tasks, questions, settings.max_new_tokens, self.marker)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
            return HeldOutCheck()
        if check.heldout is None or not (settings.guarded and may_roll_back):
            return check
        tokens, detector = settings.max_new_tokens or tasks.manifest.max_new_tokens, self.state.watchdog
        said = (text for question in questions for _, text in tasks.format.prompt(question).messages)
        asked = "".join([str(tokens), tasks.format.opening, *said]).encode()
        if not all(tasks.has_successes(entry.id) for entry in tasks.drawn):
            return check  # the detector's noise model is that of right and wrong answers
        verdict = detector.verdict(
            hashlib.sha256(asked).hexdigest(), len(questions), self.round, check.heldout
        )
        if verdict == "good":
            self.trainer.mark_good()
        elif verdict == "bad":
            self.trainer.roll_back()
            check.rolled_back_to = detector.good_round
            log.warning(
                "Held-out accuracy fell from %.0f%% to %.0f%%, so the model is back at round %d. "
                "If this repeats, lower --learning-rate or leave this swarm.",
                *(100 * detector.best, 100 * check.heldout, detector.good_round),
            )
        return check

    def _play_until_it_works(self, swarm: BufferedSwarm, tasks: TaskSet) -> RoundMetrics:
        for failures in range(MAX_FAILURES_IN_A_ROW):
            dice = Dice("round", self.seed, self.round + 1, failures)
            guards, sampling = TextGuards(self.settings, self.state.lengths), deepcopy(self.state.sampling)
            try:
                metrics = play_round(
                    self.sampler,
                    self.trainer,
                    swarm,
                    tasks,
                    self.recipe,
                    guards,
                    sampling,
                    self.settings,
                    dice,
                    self.clock,
                    self.lookahead,
                )
            except StepFailed as error:
                log.warning("Round %d failed, and no step was taken: %s.", self.round + 1, error)
                cause = error
            else:
                # Only now, so that a round which is cut short leaves no trace.
                self.state.lengths, self.state.sampling = list(guards.lengths), sampling
                return metrics
        trains = "Try a lower --learning-rate, --dtype float32, or a smaller model."
        advice = "Check the model, or its server." if self.settings.role == "contribute" else trains
        raise KeepsFailing(f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}.", advice)
