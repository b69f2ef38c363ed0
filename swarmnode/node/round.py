"""One round of training. The algorithm makes every choice, and the round carries the choices out.

Its parts are handed in, so real nodes, the simulator and the tests all run this code.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean

from swarmnode.algorithm.algorithm import Algorithm, OwnRollouts
from swarmnode.envs.held_out import question_key
from swarmnode.eval.heldout import mean_reward, reward_by_task, reward_parts
from swarmnode.guards.text_guards import TextGuards
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.reply_causes import example_replies
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.types import Sampler, Trainer, TrainStep, UpdateReport


@dataclass
class Round:
    algorithm: Algorithm
    sampler: Sampler
    trainer: Trainer
    swarm: BufferedSwarm
    guards: TextGuards
    clock: Callable[[], float] = time.perf_counter
    lookahead: Lookahead | None = None
    trained_on: TrainedQuestions | None = None

    def play(self) -> RoundMetrics:
        algorithm, swarm, tasks = self.algorithm, self.swarm, self.algorithm.tasks

        own = self._sample()
        swarm.publish(own.groups + own.demonstrations, algorithm.requests())
        received = swarm.take(algorithm.recipe.intake, algorithm.dice, tasks)
        steps = self.guards.apply(algorithm.steps(own, received), own.groups, tasks)
        report = self._train(steps)
        algorithm.observe(steps, report)

        return self._metrics(own, steps, report)

    def _sample(self) -> OwnRollouts:
        started, self._version = self.clock(), self.sampler.version
        ahead = self.lookahead.take(self.algorithm, self._version) if self.lookahead else None
        own = self.algorithm.sample(self.sampler, ahead)
        self._seconds_sampling = self.clock() - started
        return own

    def _train(self, steps: Sequence[TrainStep]) -> UpdateReport:
        started = self.clock()
        if self.lookahead:
            self.lookahead.start(self.algorithm, self.sampler, self._version)
        if self.trained_on is not None:
            # Record the trained rows before the weights change, so that none is ever measured as held out.
            # Generated questions need no record, because they never move between training and held out.
            files = {entry.id for entry in self.algorithm.tasks.manifest.tasks if entry.file}
            questions = (group[0].episode.question for step in steps for group in step.groups if group)
            self.trained_on.add(question_key(one.text) for one in questions if one.task in files)
        report = self.trainer.update(steps) if steps else UpdateReport(())
        self._seconds_training = self.clock() - started
        return report

    def _metrics(self, own: OwnRollouts, steps: Sequence[TrainStep], report: UpdateReport) -> RoundMetrics:
        """The round's metrics. Rewards count first attempts only, because retries would inflate them."""
        first, sampled, tasks = own.first.groups, own.first.groups + own.extra, self.algorithm.tasks
        trained = compress((group for step in steps for group in step.groups), report.trained)
        is_answer = [step.is_supervised for step in steps for _ in step.groups]
        # Take one episode from each peer's group that was trained on.
        used = sorted((one[0] for one in trained if one and one[0].origin), key=lambda one: str(one.origin))
        turns = [turn for group in sampled for episode in group.episodes for turn in episode.turns]
        logprobs = [value for turn in turns for value in turn.logprobs or ()]
        return RoundMetrics(
            reward_local=mean_reward(own.first.unbiased),
            reward_by_task=reward_by_task(own.first.unbiased),
            episodes_by_task=Counter(
                group.question.task for group in own.first.unbiased for _ in group.episodes
            ),
            reward_parts=reward_parts([one for one in first if not tasks.has_successes(one.question.task)]),
            groups_local=sum(not group.skipped for group in first),
            groups_flat=sum(group.zero_variance and not group.skipped for group in own.groups),
            groups_external=len(used),
            questions_skipped=sum(group.skipped for group in sampled),
            episodes_cut_off=sum(episode.truncated for group in first for episode in group.episodes),
            episodes_unscored=sum(group.unscored for group in sampled),
            demonstrations_made=len(own.demonstrations),
            demonstrations_used=sum(one.is_demonstration for one in used),
            answers_used=sum(compress(is_answer, report.trained)),
            origins=[str(one.origin) for one in used],
            origin_tasks=[one.episode.question.task for one in used],
            demonstration_flags=[one.is_demonstration for one in used],
            examples=example_replies(first, tasks) if all(one.zero_variance for one in own.groups) else [],
            guarded=self.guards.counts + Counter(unlikely_tokens=report.unlikely_tokens),
            entropy=-fmean(logprobs) if logprobs else None,
            tokens_sampled=sum(len(turn.tokens or ()) for turn in turns),
            tokens_trained=report.tokens,
            policy_version=self._version,
            seconds_sampling=self._seconds_sampling,
            seconds_training=self._seconds_training,
            recipe_metrics=report.metrics or {},
            **{name: getattr(report, name) for name in ("loss", "grad_norm", "kl", "clipped", "sampler_gap")},
        )
