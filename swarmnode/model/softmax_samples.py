"""Spares training the output layer on a model's own completions, since the sampler has just computed it.

With output rows W and hidden state h, the gradient of log p(y) with respect to h is `W[y] - E[W[v]]`, where
v follows p. The exact mean takes two products with the whole vocabulary. So the sampler draws `DRAWS` further
tokens v from each softmax, and training uses

    log p(y) = h . (W[y] - mean(W[v])) + mean(log p(v))

While the weights are the sampler's, that value is exact and its gradient is unbiased. y is itself one draw
from p, so for one completion the further draws add at most 1 / DRAWS to the gradient's variance.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from swarmnode.model.kernels.token_tree import Indices
from swarmnode.types import TrainingSample

DRAWS = 32
_OFFSETS = 2**18  # with DRAWS, as many evenly spaced numbers as fp32 can tell apart


class SoftmaxSample(NamedTuple):
    tokens: Indices
    mean_logprob: float


def context_key(tokens: Sequence[int], before: int = 0) -> int:
    """Names a sequence of tokens. `before` is the key of the sequence that they continue."""
    return reduce(_followed_by, tokens, before)


def _followed_by(key: int, token: int) -> int:
    return hash((key, token))


def spread_uniforms(contexts: Sequence[int], seed: float) -> Tensor:
    """`DRAWS` evenly spaced random numbers for each context. Their mean varies less than independent ones."""
    offsets = torch.tensor([hash((context, seed)) % _OFFSETS / _OFFSETS for context in contexts])
    return (offsets[:, None] + torch.arange(DRAWS)) / DRAWS


class SoftmaxSamples(dict[int, SoftmaxSample]):
    """By the key of the context that they were drawn in. Whoever changes the weights must clear this."""

    def note(self, contexts: Sequence[int], tokens: Tensor, logprobs: Tensor) -> None:
        drawn = map(SoftmaxSample, tokens.cpu().numpy(), logprobs.mean(1).tolist())
        self.update(zip(contexts, drawn, strict=True))

    def of(self, sample: TrainingSample) -> list[SoftmaxSample | None]:
        """One entry for each target. Only text that this model sampled has the bound on variance."""
        if not (self and sample.sampler_logprobs):
            return [None] * len(sample.targets)
        contexts = accumulate(sample.inputs, _followed_by, initial=0)
        return list(map(self.get, compress(contexts, sample.loss_mask)))


def stacked(samples: Iterable[SoftmaxSample], device: torch.device) -> tuple[Tensor, Tensor]:
    tokens, means = zip(*samples, strict=True)
    return torch.as_tensor(np.stack(tokens), device=device), torch.tensor(means, device=device)
