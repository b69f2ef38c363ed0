"""The optimiser for imitating true answers with LoRA: Muon's updates, and a running average of the weights.

Muon (Jordan et al. 2024) gives each direction of a matrix's momentum the same step, so all of an adapter's
ranks learn at once. The average removes the noise of a high learning rate, without a schedule that must know
when the run ends.

Between updates the model holds the average, so that is what is sampled, checked, saved and exported.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_UPDATE_RMS = 0.2  # that of a typical AdamW update, so that the two take similar learning rates
_B_OVER_A = 2.0  # LoRA+ (Hayou et al. 2024): B starts at zero, and needs the higher rate
_DAMPING = 1e-3  # directions with less than this share of the mean energy are not scaled up in full
_LEAST_NORM = 1e-18  # below this, squares are lost in fp32
_RECENCY = 8  # step k of n has a weight in the average that is about (k / n) ** 8


# Not torch.optim.Muon, which works on one matrix at a time. An adapter has hundreds of thin ones.
class SupervisedOptimizer(torch.optim.Optimizer):
    def __init__(self, parameters: Mapping[str, torch.nn.Parameter]) -> None:
        super().__init__(parameters.values(), {"lr": 0.0})
        self._parameters = list(parameters.values())
        # In a team, the average is of the team's weights, which are less noisy than a member's own.
        self.averaged: Sequence[Tensor] | None = None
        self.is_stepping = False
        self._alike = defaultdict[tuple[bool, torch.Size], list[Tensor]](list)  # by (is B, shape)
        for name, parameter in parameters.items():
            self._alike[".lora_B." in name, parameter.shape].append(parameter)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Gives the model the latest weights for the steps in this block, and the new average after it.

        The state keeps their lead over the average, so another optimiser's steps move both alike.
        """
        self._averages = [parameter.detach().clone() for parameter in self._parameters]
        for parameter in self._parameters:
            if not (state := self.state[parameter]):
                zeros = torch.zeros_like(parameter)
                state.update(step=torch.tensor(0.0), momentum=zeros, lead=zeros.clone())
            parameter.detach().add_(state["lead"])
        self.is_stepping = True
        try:
            yield
        finally:
            self.is_stepping = False
        for parameter, average in zip(self._parameters, self._averages, strict=True):
            torch.sub(parameter.detach(), average, out=self.state[parameter]["lead"])
            parameter.detach().copy_(average)
        self._averages = []

    @torch.no_grad()
    def latest(self, parameter: Tensor) -> Tensor:
        """A parameter's value after the last step."""
        lead = None if self.is_stepping else self.state.get(parameter, {}).get("lead")
        return parameter.detach() if lead is None else parameter + lead

    @torch.no_grad()
    def set_latest(self, parameter: Tensor, value: Tensor) -> None:
        """Moves a parameter as a step would: its average follows only in later steps."""
        if self.is_stepping or not self.state.get(parameter):
            parameter.copy_(value)
        else:
            torch.sub(value, parameter, out=self.state[parameter]["lead"])

    @torch.no_grad()
    def restart(self) -> None:
        """Forgets the momentum, and begins a new average. The next step gives that all of its weight."""
        for state in self.state.values():
            for value in state.values():
                value.zero_()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for (is_b, _), parameters in self._alike.items():
            directions = []
            for parameter in parameters:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                momentum = self.state[parameter]["momentum"].lerp_(gradient, 1 - _MOMENTUM)
                directions.append(gradient.lerp(momentum, _MOMENTUM).flatten(1))  # Nesterov's
            stacked = torch.stack(directions)
            updates = orthogonalised(stacked.mT).mT if is_b else orthogonalised(stacked)
            rate = self.param_groups[0]["lr"] * _UPDATE_RMS * (_B_OVER_A if is_b else 1)
            for parameter, update in zip(parameters, updates, strict=True):
                parameter.sub_(update.reshape(parameter.shape), alpha=rate)
        steps = float(self.state[self._parameters[0]]["step"].add_(1))  # only the first parameter counts
        for latest, average in zip(self.averaged or self._parameters, self._averages, strict=True):
            average.lerp_(latest, (_RECENCY + 1) / (_RECENCY + steps))


def orthogonalised(matrices: Tensor) -> Tensor:
    """(M Mᵀ)^(-1/2) M for each wide matrix M of a stack, scaled to a root mean square of 1. 0 stays 0."""
    unit = matrices.float() / matrices.float().norm(dim=(1, 2), keepdim=True).clamp(min=_LEAST_NORM)
    energies, axes = torch.linalg.eigh((unit @ unit.mT).cpu())  # small, and MPS has no eigh
    scales = (energies.clamp(min=0) + _DAMPING / unit.shape[1]).rsqrt()
    result: Tensor = ((axes * scales[:, None]) @ axes.mT).to(unit.device) @ unit
    return result / result.square().mean((1, 2), keepdim=True).sqrt().clamp(min=_LEAST_NORM)
