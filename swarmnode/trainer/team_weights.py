"""Moves an adapter's weights between a trainer and its team, as one flat vector."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from swarmnode.trainer.state import Parameters
from swarmnode.trainer.supervised_optimizer import SupervisedOptimizer
from swarmnode.types import Team

if TYPE_CHECKING:
    from swarmnode.types import Vector

_HIGHEST_GAINS = {True: 8.0, False: 4.0}  # for imitation and for RL, whose gradients are noisier


class TeamWeights:
    def __init__(
        self, parameters: Parameters, adam: torch.optim.Optimizer, supervised: SupervisedOptimizer
    ) -> None:
        self.team: Team | None = None
        self._parameters, self._adam, self._supervised = parameters, adam, supervised
        self._in_order = [parameters[name] for name in sorted(parameters)]

    def rate_gain(self, is_supervised: bool) -> float:
        """The factor on learning rates. A mean of n members' changes is a step of 1/n of their sum.

        It is capped, because a member takes several steps by itself between exchanges.
        """
        return min(self.team.share.size if self.team else 1.0, _HIGHEST_GAINS[is_supervised])

    def read(self) -> "Vector":
        return torch.cat([self._supervised.latest(one).flatten() for one in self._in_order]).cpu().numpy()

    @torch.no_grad()
    def sync(self, steps: int) -> bool:
        """Reports steps to the team. Returns whether the team's news changed the weights."""
        if not (self.team and (news := self.team.sync(self.read, steps))):
            return False
        if news.starts_over:
            self._adam.state.clear()
            self._supervised.restart()
        for parameter, value in zip(self._in_order, self._split(news.own), strict=True):
            if news.starts_over:
                parameter.copy_(value)
            self._supervised.set_latest(parameter, value)
        self._supervised.averaged = None
        if self.team.share.size > 1 and self._supervised.state:
            by_name = dict(zip(sorted(self._parameters), self._split(news.team), strict=True))
            self._supervised.averaged = [by_name[name] for name in self._parameters]
        return True

    def _split(self, vector: "Vector") -> list[Tensor]:
        flat = torch.from_numpy(vector).to(self._in_order[0].device)
        pieces = flat.split([one.numel() for one in self._in_order])
        return [piece.view_as(one) for piece, one in zip(pieces, self._in_order, strict=True)]
