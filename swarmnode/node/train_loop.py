"""Rounds and held-out checks, for real and simulated nodes alike. A failed round is tried again."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from swarmnode.algorithm.algorithm import Algorithm, AlgorithmState
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.eval.heldout import quick_questions
from swarmnode.eval.quick_check import QuickCheck, quick_check
from swarmnode.eval.regression import Plateau, RegressionDetector, Verdict
from swarmnode.guards.text_guards import TextGuards
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.round import Round
from swarmnode.progress import working
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import Question, Sampler, Team, Trainer

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5
_ROUNDING = 1e-9
# After so many checks with no gain, a file's answers give way to RL. Small models gain more from answers,
# so RL is tried only where the run would otherwise end.
_CHECKS_BEFORE_RL = 4
_CHECKS_BELOW_THE_START = 2


class KeepsFailing(SwarmnodeError):
    """Raised when a round fails several times in a row. The current weights are then not saved."""


@dataclass
class LoopState:
    """The state that carries over between rounds. Checkpoints store it under these field names."""

    lengths: list[int] = field(default_factory=list)  # recent episode lengths, for the length guard
    lessons: list[list[int]] = field(default_factory=list)  # checksums of the phrases that strangers taught
    watchdog: RegressionDetector = field(default_factory=RegressionDetector)
    sampling: AlgorithmState = field(default_factory=AlgorithmState)
    plateau: Plateau = field(default_factory=Plateau)
    is_past_best: bool = False  # the last check was clearly lower, so the best weights are the result


@dataclass
class TrainLoop:
    sampler: Sampler
    trainer: Trainer
    recipe: LoadedRecipe
    settings: Settings
    seed: int
    clock: Callable[[], float] = time.perf_counter
    marker: str = ""  # a phrase for held-out checks to count
    lookahead: Lookahead | None = None
    trained_on: TrainedQuestions | None = None  # records the task-file rows that are trained on
    team: Team | None = None
    # Gets (tasks, round, score, number of questions) of each conclusive check, while its weights are loaded.
    on_check: Callable[[TaskSet, int, float, int], None] = lambda *_: None
    round: int = 0
    state: LoopState = field(default_factory=LoopState)

    @property
    def checks_every(self) -> int | None:
        """The rounds between held-out checks: 0 for no checks, or None if the caller decides by the time."""
        return 0 if self.settings.role == "contribute" else self.settings.eval_every

    def play(
        self,
        swarm: BufferedSwarm,
        tasks: TaskSet,
        record: Callable[[RoundMetrics], None],
        wants_check: Callable[[RoundMetrics], bool] = lambda _: False,
    ) -> None:
        """Plays a round, and a held-out check if one is due. `record` gets the metrics even if that fails."""
        started, cpu = self.clock(), time.process_time()
        metrics = self._play_until_it_works(swarm, tasks)
        self.round += 1
        metrics.round, metrics.time, metrics.peers = self.round, time.time(), swarm.peers
        metrics.seconds, metrics.cpu_seconds = self.clock() - started, time.process_time() - cpu
        try:
            if wants_check(metrics) or (self.checks_every and self.round % self.checks_every == 0):
                started = self.clock()
                metrics = metrics.model_copy(update=self.check(tasks).given_fields())
                metrics.seconds_checking = self.clock() - started
        finally:
            record(metrics)

    def check_start(self, tasks: TaskSet) -> HeldOutCheck:
        """Measures the weights from `Trainer.mark_start`. If they beat every check, they become the best."""
        questions, state = quick_questions(tasks, self.settings), self.state
        fingerprint = self._fingerprint(tasks, questions)
        self.trainer.swap_with_start()
        try:
            check = self._measure(tasks, questions)
            score, is_first = check.figures.heldout, state.watchdog.questions != fingerprint
            is_best = score is not None and (is_first or score > state.watchdog.good_score)
            if score is not None and state.watchdog.is_conclusive(fingerprint, check.scored):
                self.on_check(tasks, 0, score, len(questions))
            if is_best and state.watchdog.is_conclusive(fingerprint, check.scored):
                state.watchdog, state.is_past_best = RegressionDetector(), True
                self._verdict(fingerprint, 0, check)
                self.trainer.mark_good()
        finally:
            self.trainer.swap_with_start()
        return check.figures

    def begin_run(self, tasks: TaskSet) -> None:
        """Call it when a run starts or its tasks change. Checks of other questions then choose no weights."""
        self.state.plateau = Plateau(self.round)
        if (sampling := self.state.sampling).rules_seen != tasks.rules:
            sampling.rows_seen, sampling.rules_seen = 0, tasks.rules
        if self.state.is_past_best:
            fingerprint = self._fingerprint(tasks, quick_questions(tasks, self.settings))
            self.state.is_past_best = self.checks_every != 0 and fingerprint == self.state.watchdog.questions

    def check(self, tasks: TaskSet, may_roll_back: bool = True) -> HeldOutCheck:
        """Runs a held-out check and keeps the best weights.

        With the guards on, a clear drop rolls back to them.
        """
        questions, state = quick_questions(tasks, self.settings), self.state
        check = self._measure(tasks, questions)
        if check.figures.heldout is None or not may_roll_back:
            return check.figures
        detector, fingerprint = state.watchdog, self._fingerprint(tasks, questions)
        if detector.questions not in ("", fingerprint) and not self._measure_best_again(
            tasks, questions, fingerprint
        ):
            return check.figures
        best_before = detector.good_score if detector.questions == fingerprint else -math.inf
        if (verdict := self._verdict(fingerprint, self.round, check)) is None:
            return check.figures
        self.on_check(tasks, self.round, check.figures.heldout, len(questions))
        state.is_past_best = verdict != "good" and detector.prefers_best(self.round, check.rewards)
        state.plateau.checks += 1
        if detector.good_score > best_before + _ROUNDING:
            state.plateau = Plateau(self.round)
        if verdict == "good":
            self.trainer.mark_good()
        elif verdict == "bad" and self.settings.guarded:
            self._roll_back(check.figures)
            log.warning(
                "The held-out reward fell from %.3g to %.3g, so the model is back at round %d. "
                "If this repeats, lower --learning-rate or leave this swarm.",
                *(detector.good_score, check.figures.heldout, detector.good_round),
            )
            if not all(tasks.has_successes(entry.id) for entry in tasks.drawn):
                self._follow_a_changed_scorer(fingerprint, self._measure(tasks, questions))
        if self._answers_are_spent(tasks, verdict):
            log.info("The file's answers no longer help, so RL goes on from round %d.", detector.good_round)
            state.sampling.file_answers.stop()
            state.plateau = Plateau(self.round)
            # In a team, one member's noisy check must not set all the others back.
            if verdict != "good" and check.figures.rolled_back_to is None and not self.team:
                self._roll_back(check.figures)
        return check.figures

    def _roll_back(self, figures: HeldOutCheck) -> None:
        self.trainer.roll_back()
        figures.rolled_back_to, self.state.is_past_best = self.state.watchdog.good_round, False

    def _answers_are_spent(self, tasks: TaskSet, verdict: Verdict) -> bool:
        """Whether to leave a file's answers for RL: they made the model worse, or have taught all they can.

        One-line answers stay unless they harm, because RL on them is only a noisier form of imitation.
        """
        answers, is_flat = self.state.sampling.file_answers, self.state.plateau.has_lasted
        if not answers.is_imitating:
            return False
        if self.state.watchdog.good_round == 0:
            return verdict == "bad" or is_flat(_CHECKS_BELOW_THE_START, self.round)
        has_learned_all = answers.has_seen_every_row(tasks) and is_flat(_CHECKS_BEFORE_RL, self.round)
        return has_learned_all and not tasks.has_one_line_answers

    def _measure(self, tasks: TaskSet, questions: Sequence[Question]) -> QuickCheck:
        try:
            with working(f"Checking on {len(questions)} held-out questions"):
                return quick_check(self.sampler, tasks, questions, self.settings.max_new_tokens, self.marker)
        except StepFailed as error:
            log.warning("The held-out check failed: %s.", error)
            return QuickCheck(HeldOutCheck())

    def _fingerprint(self, tasks: TaskSet, questions: Sequence[Question]) -> str:
        """A hash of the prompts, token limit and scoring. Only checks with the same hash are comparable."""
        tokens = self.settings.max_new_tokens or tasks.manifest.max_new_tokens
        said = [text for question in questions for _, text in tasks.format.prompt(question).messages]
        asked = [
            tokens,
            tasks.rules,
            tasks.format.opening,
            said,
            *(["greedy"] if tasks.has_only_files else []),
        ]
        return hashlib.sha256(ascii(asked).encode()).hexdigest()

    def _verdict(self, fingerprint: str, round: int, check: QuickCheck) -> Verdict | None:
        """How the check compares with the best so far, or None if too little of it was scored."""
        detector, score = self.state.watchdog, check.figures.heldout
        if score is None or not detector.is_conclusive(fingerprint, check.scored):
            log.warning(
                "Only %.0f%% of the held-out episodes could be scored, so this check neither chooses "
                "the best weights nor rolls the model back.",
                100 * check.scored,
            )
            return None
        return detector.verdict(fingerprint, len(check.rewards), round, score, check.rewards, check.scored)

    def _measure_best_again(self, tasks: TaskSet, questions: Sequence[Question], fingerprint: str) -> bool:
        """Scores the best weights on changed questions or scoring. Returns False if that failed."""
        self.trainer.swap_with_good()
        try:
            check = self._measure(tasks, questions)
        finally:
            self.trainer.swap_with_good()
        return self._verdict(fingerprint, self.state.watchdog.good_round, check) is not None

    def _follow_a_changed_scorer(self, fingerprint: str, restored: QuickCheck) -> None:
        """Scores the best weights again, since a judge can change unannounced.

        A lower score becomes the new bar.
        """
        detector = self.state.watchdog
        before = deepcopy(detector)
        if self._verdict(fingerprint, detector.good_round, restored) == "bad":
            self.state.watchdog = RegressionDetector()
            self._verdict(fingerprint, before.good_round, restored)
        else:
            self.state.watchdog = before  # the same weights must not count twice in the rollback bar

    def _play_until_it_works(self, swarm: BufferedSwarm, tasks: TaskSet) -> RoundMetrics:
        state, settings = self.state, self.settings
        for failures in range(MAX_FAILURES_IN_A_ROW):
            self.trainer.sync_with_team()
            dice = Dice("round", self.seed, self.round + 1, failures)
            # The round works on copies, so that it leaves no trace if it fails or is cut short.
            guards = TextGuards(settings, state.lengths, state.lessons)
            sampling, width = deepcopy(state.sampling), self.trainer.hidden_size
            team = self.team.share if self.team else None
            algorithm = Algorithm(
                self.recipe, settings, settings, tasks, swarm, sampling, dice, width, self.round + 1, team
            )
            parts = self.sampler, self.trainer, swarm, guards, self.clock, self.lookahead, self.trained_on
            try:
                metrics = Round(algorithm, *parts).play()
            except StepFailed as error:
                log.warning("Round %d failed, and no step was taken: %s.", self.round + 1, error)
                cause = error
            else:
                state.sampling = algorithm.state
                state.lengths, state.lessons = list(guards.lengths), guards.recent.lessons
                return metrics
        trains = "Try a lower --learning-rate, --dtype float32, or a smaller model."
        advice = "Check the model, or its server." if self.settings.role == "contribute" else trains
        raise KeepsFailing(f"Round {self.round + 1} failed {MAX_FAILURES_IN_A_ROW} times: {cause}.", advice)
