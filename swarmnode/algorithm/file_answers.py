"""Turns the rows of a task file into demonstrations, and sets the learning rate for imitating them.

RL finds nothing to learn from until the model is right by chance. A file's answers teach from the first step.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.config.models import TrainerSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.types import Demonstration, Question, TeamShare

log = logging.getLogger(__name__)

ROWS_PER_STEP = 8
# The best learning rate falls as a model gets wider: rate = constant / hidden size, up to the limit.
_RATE_TIMES_WIDTH = {"lora": 1.15, "full": 0.06}
_HIGHEST_RATE = {"lora": 4e-3, "full": 2e-4}
_WARM_UP_ROWS = 32
_DECAY_ROWS = 256
_KNOWN_PROBABILITY = 0.9  # a row whose reply the model finds this likely is skipped in the next passes
_PASSES_SKIPPED = 3
_MOST_KNOWN = 20_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly over [0, 1)
_ROWS_NAMED = 3  # in warnings about rows that cannot be imitated


@dataclass
class FileProgress:
    """How far a node has come through one task file."""

    version: int
    start: int  # the node's own first place in the row order, so that a swarm's nodes see different rows
    passed: int = 0  # rows so far, whether they were imitated or skipped
    imitated: int = 0
    held_out: int = 0  # rows of the first pass that are not for training
    unusable: int = 0  # rows of the first pass that could not be imitated
    known: dict[int, int] = field(default_factory=dict)  # for each known row, the passes left to skip
    is_over: bool = False  # imitation has stopped helping, so RL has taken over

    def teaching_nothing(self, width: float) -> float:
        """How many rows the next pass is expected to skip, if this node sees that share of them."""
        return self.held_out + (self.unusable + len(self.known)) / width


@dataclass
class FileAnswers:
    """A node's progress through its task files. A checkpoint stores this under these names."""

    files: dict[str, FileProgress] = field(default_factory=dict)
    first_probability: float | None = None  # the untrained model's mean probability of the true replies

    def share(self, most: int, tasks: TaskSet, team: TeamShare | None = None) -> float:
        """The share of `most` rows that a round can fill with rows that the model does not know yet."""
        unknown, width = 0.0, team.width if team else 1.0
        for name, task, count in self._quotas(most, tasks):
            skipped = self.files[name].teaching_nothing(width) if name in self.files else 0
            unknown += max(0, min(count, len(task.rows) - skipped))
        return unknown / most if most else 0.0

    def draw(
        self, most: int, tasks: TaskSet, dice: Dice, team: TeamShare | None = None
    ) -> tuple[list[Demonstration], int]:
        """Returns (the next rows of each file, how many rows were passed). It stops at the end of a pass.

        A team's members walk through the rows together, and each takes only its own.
        """
        drawn: list[Demonstration] = []
        passed = 0
        for name, task, count in self._quotas(most, tasks):
            if name not in self.files:
                start = 0 if team else dice.below(len(task.rows))
                self.files[name] = FileProgress(tasks.entry(name).version, start)
            progress, wanted = self.files[name], len(drawn) + count
            if team:  # a latecomer catches up
                behind = max(0, team.steps * ROWS_PER_STEP * count // most - progress.passed)
                progress.passed, passed = progress.passed + behind, passed + behind
            for _ in range(len(task.rows) - progress.passed % len(task.rows)):
                if len(drawn) == wanted:
                    break
                question = task.row_at(progress.start + progress.passed)
                place = progress.passed % len(task.rows) * _GOLDEN_RATIO % 1
                progress.passed, passed = progress.passed + 1, passed + 1
                if not task.is_for_training(question) or tasks.is_set_aside(question):
                    progress.held_out += progress.passed <= len(task.rows)
                    continue
                if team and not team.start <= place < team.start + team.width:
                    progress.known.pop(question.seed, None)
                elif (skips := progress.known.pop(question.seed, 0)) > 0:
                    progress.known[question.seed] = skips - 1
                elif episode := tasks.true_episode(task, question):
                    drawn.append(Demonstration(question, (episode,), tasks.rules, success_rate=1.0))
                else:
                    self._warn(task, question, "it has no worked solution or code that earns the full reward")
        return dice.shuffled(drawn), passed

    def observe(
        self, tasks: TaskSet, questions: Sequence[Question], logprobs: Sequence[float | None]
    ) -> None:
        """Notes how likely the model found each row's reply. None means that the row was not trained on."""
        for question, logprob in zip(questions, logprobs, strict=True):
            progress, task = self.files[question.task], tasks.task(question.task)
            if logprob is None and isinstance(task, FileTask):
                self._warn(task, question, "it is longer than this model's context")
            elif math.exp(logprob or 0) >= _KNOWN_PROBABILITY and len(progress.known) < _MOST_KNOWN:
                progress.known[question.seed] = _PASSES_SKIPPED
        first_step = [math.exp(value) for value in logprobs[:ROWS_PER_STEP] if value is not None]
        if self.first_probability is None and first_step:
            self.first_probability = fmean(first_step)

    def learning_rate(
        self, questions: Sequence[Question], settings: TrainerSettings, width: int, by_team: float = 0
    ) -> float:
        """The rate for a step on these rows, which are then counted as imitated.

        After n rows, rate = peak * min(n / 32, 1) / sqrt(max(n / 256, 1)). The schedule does not depend on
        the length of the run, so a run can be stopped or resumed at any time. In a team, n is `by_team`.
        """
        for question in questions:
            self.files[question.task].imitated += 1
        if settings.imitation_rate or settings.learning_rate:
            peak = settings.imitation_step_size
        else:
            peak = min(_RATE_TIMES_WIDTH[settings.tuning] / width, _HIGHEST_RATE[settings.tuning])
        rows = max(by_team, sum(progress.imitated for progress in self.files.values()))
        return peak * min(rows / _WARM_UP_ROWS, 1) / math.sqrt(max(rows / _DECAY_ROWS, 1))

    @property
    def is_imitating(self) -> bool:
        return any(not progress.is_over for progress in self.files.values())

    def has_seen_every_row(self, tasks: TaskSet) -> bool:
        return all(
            name in self.files and self.files[name].passed >= len(task.rows)
            for name, task, _ in self._quotas(1, tasks)
        )

    def stop(self) -> None:
        for progress in self.files.values():
            progress.is_over = True

    def _quotas(self, most: int, tasks: TaskSet) -> Iterator[tuple[str, FileTask, int]]:
        """Each file that is being imitated, with its share of `most` rows. A changed file starts anew."""
        versions = {entry.id: entry.version for entry in tasks.drawn}
        self.files = {name: one for name, one in self.files.items() if versions.get(name) == one.version}
        total_weight = sum(entry.weight for entry in tasks.drawn)
        for entry in tasks.drawn:
            is_over = entry.id in self.files and self.files[entry.id].is_over
            if most and not is_over and (task := tasks.with_answers_to_imitate(entry.id)):
                yield entry.id, task, math.ceil(most * entry.weight / total_weight)

    def _warn(self, task: FileTask, question: Question, cause: str) -> None:
        """Names the first few rows that cannot be imitated, and then the 10th, the 100th and so on."""
        progress = self.files[question.task]
        if progress.passed > len(task.rows):
            return
        progress.unusable += 1
        if progress.unusable <= _ROWS_NAMED or str(progress.unusable).rstrip("0") == "1":
            log.warning("Not imitating %s: %s (%d so far).", task.place(question), cause, progress.unusable)
