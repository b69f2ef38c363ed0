"""One update of a model: micro-batches, gradients and optimiser steps, of which all or none are applied."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from swarmnode.config.models import TrainerSettings
from swarmnode.errors import StepFailed
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.runner import ModelRunner
from swarmnode.storage.checkpoints import WEIGHTS
from swarmnode.trainer import state
from swarmnode.trainer.objective import objective
from swarmnode.trainer.packing import Samples, micro_batches, tokenise
from swarmnode.trainer.supervised_optimizer import SupervisedOptimizer
from swarmnode.trainer.team_weights import TeamWeights
from swarmnode.types import Team, Trainer, TrainStep, UpdateReport, WeightedEpisode

if TYPE_CHECKING:
    from swarmnode.types import Vector

_FLOAT16_LOSS_SCALE = 8**4  # without it, most gradients would be too small for fp16


class ModelTrainer(Trainer):
    def __init__(
        self,
        model: LoadedModel,
        runner: ModelRunner,
        reference: Callable[[Samples], Tensor],
        settings: TrainerSettings,
    ) -> None:
        """`reference` gives the base model's log-probabilities, for the KL term."""
        self.version, self.hidden_size = 0, model.module.get_input_embeddings().weight.shape[1]
        self.optimizer = torch.optim.AdamW(
            model.trainable.values(), settings.step_size, weight_decay=0.0, fused=True
        )
        self._updates, self._loss_scale = 0, _FLOAT16_LOSS_SCALE if model.plan.dtype == torch.float16 else 1
        self._supervised = SupervisedOptimizer(model.trainable)
        self._optimizers = {state.OPTIMIZER: self.optimizer, state.SUPERVISED_OPTIMIZER: self._supervised}
        self._team_weights = TeamWeights(model.trainable, self.optimizer, self._supervised)
        self._model, self._runner, self._reference, self._settings = model, runner, reference, settings
        self._good: dict[str, Tensor] = {}  # a copy of the weights that scored best in a held-out check
        self._start: dict[str, Tensor] = {}

    def update(self, steps: Sequence[TrainStep]) -> UpdateReport:
        """Takes the steps.

        The report has the last step's loss and gradient norm, and the tokens of all steps.
        """
        trained: list[bool] = []
        work: list[tuple[list[Samples], TrainStep]] = []
        for step in steps:
            groups = [self._tokenised(group) for group in step.groups]
            trained += map(bool, groups)
            if any(groups):
                work.append(([group for group in groups if group], step))
        if not work:
            self._model.softmax_samples.clear()  # or rounds without a step would pile them up
            return UpdateReport(tuple(trained))
        is_one_step = len(work) * self._settings.updates == 1 and not work[0][1].is_supervised

        if (team := self._team_weights.team) and not any(step.is_supervised for _, step in work):
            self._supervised.state.clear()  # RL goes on from the average, and the team must see that move

        def train() -> list[UpdateReport]:
            reports = []
            with state.undone_on_failure(list(self._optimizers.values()), needs_snapshot=not is_one_step):
                try:
                    for optimizer, run in groupby(work, lambda item: self._optimizer_for(item[1])):
                        with self._supervised.stepping() if optimizer is self._supervised else nullcontext():
                            reports += [self._train(groups, step) for groups, step in run]
                except BaseException:
                    if team and not is_one_step:
                        team.lose_track()  # the team keeps the steps that are undone here
                    raise
            return reports

        reports = self._within_range(lambda: self._model.within_memory(train))
        self._updates += 1
        self._set_version(self.version + 1)
        logprobs = (value for report in reports for value in report.logprobs)
        return reports[-1]._replace(
            trained=tuple(trained),
            tokens=sum(report.tokens for report in reports),
            sampler_gap=reports[0].sampler_gap,  # later steps see weights that the sampler never had
            unlikely_tokens=sum(report.unlikely_tokens for report in reports),
            logprobs=[next(logprobs) if was_trained else None for was_trained in trained],
        )

    def mark_good(self) -> None:
        self._good = self._copy_of_weights()

    def mark_start(self) -> None:
        self._start = self._copy_of_weights()

    @torch.no_grad()
    def roll_back(self) -> None:
        for name, value in self._good.items():
            self._model.trainable[name].copy_(value)
        for optimizer in self._optimizers.values():
            optimizer.state.clear()  # its momentum leads back to the discarded weights
        self._set_version(self.version + 1)
        if team := self._team_weights.team:
            team.restore(self.latest_weights())

    def latest_weights(self) -> "Vector":
        return self._team_weights.read()

    def join(self, team: Team) -> None:
        self._team_weights.team = team

    def sync_with_team(self) -> None:
        if self._team_weights.sync(steps=0):
            self._set_version(self.version + 1)

    def adapter_weights(self) -> "dict[str, Vector]":
        return {name: value.numpy() for name, value in self._copy_of_weights().items()}

    def swap_with_good(self) -> None:
        self._swap_with(self._good)

    def swap_with_start(self) -> None:
        self._swap_with(self._start)

    def save(self, folder: Path) -> None:
        state.save_state(
            folder,
            self._model.trainable,
            self._optimizers,
            self._good,
            state.PolicyCounts(self.version, self._updates),
        )

    def load(self, folder: Path) -> None:
        """Resumes from a checkpoint."""
        self.load_weights(folder / WEIGHTS)
        for name, optimizer in self._optimizers.items():
            state.load_optimizer(folder / name, self._model.trainable, optimizer)
        self._good = state.load_good(folder)

    def load_weights(self, file: Path) -> None:
        """Loads one of a checkpoint's files of weights, to sample from them."""
        state.load_weights(file, self._model.trainable)
        version, self._updates = state.read_counts(file.parent)
        self._set_version(version)

    def _within_range(self, train: Callable[[], list[UpdateReport]]) -> list[UpdateReport]:
        """Runs `train`. While gradients overflow fp16, it tries again with a smaller loss scale."""
        usual = self._loss_scale
        while True:
            try:
                return train()
            except StepFailed:
                if self._loss_scale == 1:
                    self._loss_scale = usual  # the scale was not the cause
                    raise
                self._loss_scale //= 8

    def _copy_of_weights(self) -> dict[str, Tensor]:
        return {name: value.detach().to("cpu", copy=True) for name, value in self._model.trainable.items()}

    @torch.no_grad()
    def _swap_with(self, kept: dict[str, Tensor]) -> None:
        for name, value in kept.items():
            parameter = self._model.trainable[name]
            kept[name] = parameter.detach().to("cpu", copy=True)
            parameter.copy_(value)
        self._set_version(self.version + 1)

    def _optimizer_for(self, step: TrainStep) -> torch.optim.Optimizer:
        """Full tuning always uses AdamW: a second optimiser's state would not fit the memory plan."""
        return self._supervised if step.is_supervised and self._model.adapter else self.optimizer

    def _set_version(self, version: int) -> None:
        self.version = version
        self._model.weights_changed(version)

    def _tokenised(self, group: Sequence[WeightedEpisode]) -> Samples:
        """The group as tokens, or nothing if any of its episodes is longer than this model's context."""
        samples = [sample for one in group if (sample := tokenise(self._model.chat, one))]
        return [] if any(len(sample.inputs) > self._model.context for sample in samples) else samples

    def _train(self, groups: Sequence[Samples], step: TrainStep) -> UpdateReport:
        optimizer, loss = self._optimizer_for(step), step.loss
        optimizer.param_groups[0]["lr"] = step.learning_rate * self._team_weights.rate_gain(
            step.is_supervised
        )
        group_of = {id(sample): str(place) for place, group in enumerate(groups) for sample in group}
        settings, plan, batches = self._settings, self._model.plan, self._micro_batches(groups)
        tokens = sum(sum(sample.loss_mask) for group in groups for sample in group)
        own_tokens = sum(len(sample.sampler_logprobs or ()) for group in groups for sample in group)
        references = [self._reference(batch) if settings.kl else None for batch, _ in batches]
        old_logprobs: dict[int, Tensor] = {}
        drawn = None if step.is_supervised else self._model.softmax_samples
        for _ in range(settings.updates):
            ours, recipes, by_group = (defaultdict[str, float](float) for _ in range(3))
            with self._runner.active():
                for number, (batch, is_real) in enumerate(batches):
                    oversized = self._runner.cost(batch) > plan.micro_batch_tokens
                    self._model.checkpointing.enabled = plan.gradient_checkpointing or oversized
                    logprobs = self._runner.logprobs(batch, drawn)
                    old = old_logprobs.setdefault(number, logprobs.detach())
                    total, *figures = objective(batch, loss, logprobs, old, references[number], settings.kl)
                    (total * (is_real * self._loss_scale / tokens)).backward()
                    for sums, found in zip((ours, recipes), figures, strict=True):
                        for name, values in found.items():
                            sums[name] += is_real * values.sum().item()
                    if step.is_supervised:
                        sizes = [sum(sample.loss_mask) for sample in batch]
                        for sample, values in zip(batch, old.cpu().split(sizes), strict=True):
                            by_group[group_of[id(sample)]] += is_real * values.sum().item()
            self._sum_over_trainers(ours, recipes, by_group)
            grad_norm = self._step(optimizer, ours["loss"])
        self._team_weights.sync(steps=settings.updates)
        metrics = {name: value / tokens for name, value in recipes.items()}
        return UpdateReport(
            (),
            tokens,
            loss=ours["loss"] / tokens,
            grad_norm=grad_norm,
            kl=ours["kl"] / tokens if settings.kl else None,
            clipped=metrics.pop("clipped", None),
            sampler_gap=ours["gap"] / own_tokens if own_tokens else None,
            unlikely_tokens=int(ours["masked"]),
            metrics=metrics,
            logprobs=[by_group.get(str(place)) for place in range(len(groups))],
        )

    def _micro_batches(self, groups: Sequence[Samples]) -> list[tuple[Samples, bool]]:
        """Returns (batch, is_real) pairs. A batch that is only padding gets zero weight."""
        budget = self._model.plan.micro_batch_tokens
        return [(batch, True) for batch in micro_batches(groups, self._runner.cost, budget)]

    def _sum_over_trainers(self, *figures: dict[str, float]) -> None:
        """A hook for trainers that share a batch: it sums gradients and `figures` over all of them."""

    def _step(self, optimizer: torch.optim.Optimizer, loss: float) -> float:
        parameters = self._model.trainable.values()
        if self._loss_scale != 1:
            torch._foreach_div_([one.grad for one in parameters if one.grad is not None], self._loss_scale)
        norm = torch.nn.utils.clip_grad_norm_(parameters, self._settings.max_grad_norm).item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise StepFailed(f"the loss is {loss:.3g} and the gradient norm {norm:.3g}")
        self._model.softmax_samples.clear()
        optimizer.step()
        optimizer.zero_grad()
        return norm
