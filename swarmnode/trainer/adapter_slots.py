"""Runs many simulated policies on one copy of a base model. Each slot has its own adapter and optimiser."""

import torch

from swarmnode.config.models import TrainerSettings
from swarmnode.trainer.policy import ModelPolicy


class SharedModel:
    def __init__(self, policy: ModelPolicy) -> None:
        self.policy = policy
        self.untrained = {name: value.data for name, value in policy.model.trainable.items()}
        self.active: AdapterSlot | None = None


class AdapterSlot:
    def __init__(self, shared: SharedModel, settings: TrainerSettings, seed: int) -> None:
        self._shared, self._trainer = shared, shared.policy.new_trainer(settings)
        self.hidden_size = self._trainer.hidden_size
        self._weights = {name: value.clone() for name, value in shared.untrained.items()}
        generator = torch.Generator().manual_seed(seed)
        for name, value in self._weights.items():
            if "lora_A" in name:  # as peft initialises it
                bound = value.shape[1] ** -0.5
                value.copy_(torch.empty(value.shape).uniform_(-bound, bound, generator=generator))

    def activate(self) -> ModelPolicy:
        """Loads this slot's weights into the shared policy, and returns it.

        They stay until another slot's do.
        """
        policy = self._shared.policy
        if self._shared.active is not self:
            for name, parameter in policy.model.trainable.items():
                parameter.data = self._weights[name]
            policy.trainer, self._shared.active = self._trainer, self
            policy.model.weights_changed(self._trainer.version)
        return policy
