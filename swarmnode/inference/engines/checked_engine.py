"""Checks vLLM's log-probabilities against the trainer's, because vLLM ignores some models' adapters."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from swarmnode.inference.engines.engine import Engine, Generation, Request
from swarmnode.types import TrainingSample

log = logging.getLogger(__name__)

Scorer = Callable[[Sequence[TrainingSample]], Tensor]
_CHECKED_EPISODES, _CHECKED_TOKENS = 4, 64
_ROUNDING, _MOST_GAP = 0.03, 0.3  # in mean log-probability; bf16 kernels differ by about _ROUNDING


class CheckedEngine:
    def __init__(self, engine: Engine, builtin: Engine, trained: Scorer, base: Scorer) -> None:
        self.engine, self._builtin, self._trained, self._base = engine, builtin, trained, base
        self._checked: int | None = None

    def generate(self, request: Request) -> list[Generation]:
        """Generates, and checks once for each set of weights.

        On a mismatch, the built-in engine takes over.
        """
        outputs = self.engine.generate(request)
        if self.engine is self._builtin or self._checked == request.weight_changes:
            return outputs
        self._checked = request.weight_changes
        if cause := self._disagreement(request, outputs):
            log.warning("vLLM %s, so the built-in sampler is used from here on.", cause)
            self.engine = self._builtin
            return self.engine.generate(request)
        return outputs

    def _disagreement(self, request: Request, outputs: Sequence[Generation]) -> str | None:
        places = range(0, len(outputs), max(1, len(outputs) // _CHECKED_EPISODES))
        samples = [
            TrainingSample.of(
                request.prompts[place // request.count], outputs[place].tokens[:_CHECKED_TOKENS]
            )
            for place in places
        ]
        theirs = torch.tensor(
            [value for place in places for value in outputs[place].logprobs[:_CHECKED_TOKENS]]
        )

        def gap(scorer: Scorer) -> float:
            return (torch.cat([scorer([one]).cpu() for one in samples]) - theirs).abs().mean().item()

        if (to_trained := gap(self._trained)) <= _ROUNDING:
            return None
        if gap(self._base) < to_trained / 2:
            return "ignores this model's adapter"
        return (
            None
            if to_trained < _MOST_GAP
            else f"differs from the trainer by {to_trained:.2f} in log-probability"
        )
