"""Rounds and held-out checks, for real and simulated nodes alike. A failed round is tried again."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from swarmnode.config.models import LoopSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.eval.heldout import quick_questions
from swarmnode.eval.quick_check import QuickCheck, quick_check
from swarmnode.eval.regression import RegressionDetector, Verdict
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.round import play_round
from swarmnode.node.sampling import SamplingState
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import Question, Sampler, Trainer

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5


class KeepsFailing(SwarmnodeError):
    """The weights are not worth a checkpoint."""


@dataclass
class LoopState:
    """What rounds remember. A checkpoint stores it under these names."""

    lengths: list[int] = field(default_factory=list)
    lessons: list[list[int]] = field(default_factory=list)  # checksums of the phrases that strangers taught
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
        """Keeps the weights of the best check. With the guards on, a clearly worse model returns to them."""
        questions = quick_questions(tasks, self.settings)
        check = self._measure(tasks, questions)
        if check.figures.heldout is None or not may_roll_back:
            return check.figures
        detector, name = self.state.watchdog, self._name_of(tasks, questions)
        if detector.questions not in ("", name) and not self._measure_best_again(tasks, questions, name):
            return check.figures
        verdict = self._verdict(name, self.round, check)
        if verdict == "good":
            self.trainer.mark_good()
        elif verdict == "bad" and self.settings.guarded:
            self.trainer.roll_back()
            check.figures.rolled_back_to = detector.good_round
            log.warning(
                "The held-out reward fell from %.3g to %.3g, so the model is back at round %d. "
                "If this repeats, lower --learning-rate or leave this swarm.",
                *(detector.good_score, check.figures.heldout, detector.good_round),
            )
            if not all(tasks.has_successes(entry.id) for entry in tasks.drawn):
                self._follow_a_changed_scorer(name, self._measure(tasks, questions))
        return check.figures

    def _measure(self, tasks: TaskSet, questions: Sequence[Question]) -> QuickCheck:
        try:
            return quick_check(self.sampler, tasks, questions, self.settings.max_new_tokens, self.marker)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
            return QuickCheck(HeldOutCheck())

    def _name_of(self, tasks: TaskSet, questions: Sequence[Question]) -> str:
        """Checks can be compared only if they have the same name: the same prompts, limit and scoring."""
        tokens = self.settings.max_new_tokens or tasks.manifest.max_new_tokens
        said = [text for question in questions for _, text in tasks.format.prompt(question).messages]
        return hashlib.sha256(ascii([tokens, tasks.rules, tasks.format.opening, said]).encode()).hexdigest()

    def _verdict(self, name: str, round: int, check: QuickCheck) -> Verdict | None:
        """None if too little of the check was scored."""
        detector, score = self.state.watchdog, check.figures.heldout
        if score is None or not detector.is_conclusive(name, check.scored):
            log.warning(
                "Only %.0f%% of the held-out episodes could be scored, so this check neither chooses "
                "the best weights nor rolls the model back.",
                100 * check.scored,
            )
            return None
        return detector.verdict(name, len(check.rewards), round, score, check.rewards, check.scored)

    def _measure_best_again(self, tasks: TaskSet, questions: Sequence[Question], name: str) -> bool:
        """Sets the bar for new questions or new scoring from the best weights. False if that failed."""
        self.trainer.swap_with_good()
        try:
            check = self._measure(tasks, questions)
        finally:
            self.trainer.swap_with_good()
        return self._verdict(name, self.state.watchdog.good_round, check) is not None

    def _follow_a_changed_scorer(self, name: str, restored: QuickCheck) -> None:
        """A judge can change unannounced. If the best weights now miss the bar, their new score sets it."""
        detector = self.state.watchdog
        before = deepcopy(detector)
        if self._verdict(name, detector.good_round, restored) == "bad":
            self.state.watchdog = RegressionDetector()
            self._verdict(name, before.good_round, restored)
        else:
            self.state.watchdog = before  # the same weights must not count twice in the bar

    def _play_until_it_works(self, swarm: BufferedSwarm, tasks: TaskSet) -> RoundMetrics:
        for failures in range(MAX_FAILURES_IN_A_ROW):
            dice = Dice("round", self.seed, self.round + 1, failures)
            guards = TextGuards(self.settings, self.state.lengths, self.state.lessons)
            sampling = deepcopy(self.state.sampling)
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
                self.state.lessons = guards.recent.lessons
                return metrics
        trains = "Try a lower --learning-rate, --dtype float32, or a smaller model."
        advice = "Check the model, or its server." if self.settings.role == "contribute" else trains
        raise KeepsFailing(f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}.", advice)
