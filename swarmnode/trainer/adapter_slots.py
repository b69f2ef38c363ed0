"""Many policies on one copy of a base model. Each has its own trained weights and optimiser."""

from collections.abc import Sequence
from pathlib import Path

import torch

from swarmnode.config.settings import Settings
from swarmnode.trainer.policy import ModelPolicy
from swarmnode.types import Lesson, Prompt, Sample, StepReport


class SharedModel:
    def __init__(self, host: ModelPolicy) -> None:
        self.host = host
        self.untrained = {name: value.data for name, value in host.trainable.items()}
        self.seated: AdapterSlot | None = None


class AdapterSlot:
    def __init__(self, shared: SharedModel, settings: Settings, seed: int) -> None:
        self._shared = shared
        self._learner = shared.host.new_learner(settings)
        self._weights = {name: value.clone() for name, value in shared.untrained.items()}
        generator = torch.Generator().manual_seed(seed)
        for name, value in self._weights.items():
            if "lora_A" in name:  # as peft starts it
                bound = value.shape[1] ** -0.5
                value.copy_(torch.empty(value.shape).uniform_(-bound, bound, generator=generator))

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Sample]]:
        return self._sit().sample(prompts, count, max_new_tokens, seed, greedy)

    def learn(self, lessons: Sequence[Lesson]) -> StepReport:
        return self._sit().learn(lessons)

    def mark_good(self) -> None:
        self._sit().mark_good()

    def roll_back(self) -> None:
        self._sit().roll_back()

    def save(self, folder: Path) -> None:
        self._sit().save(folder)

    def load(self, folder: Path) -> None:
        self._sit().load(folder)

    def _sit(self) -> ModelPolicy:
        host = self._shared.host
        if self._shared.seated is not self:
            for name, parameter in host.trainable.items():
                parameter.data = self._weights[name]
            host.learner, self._shared.seated = self._learner, self
            host.sampler.weights_changed()
        return host
