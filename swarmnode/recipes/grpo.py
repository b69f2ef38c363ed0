"""GRPO as pure functions. Every tensor has one entry per completion token."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import torch
from torch import Tensor

CLIP_BELOW, CLIP_ABOVE = 0.2, 0.28
MAX_IMPORTANCE_WEIGHT = 2.0
UNLIKELY_LOGPROB, UNLIKELY_SPAN = -4.0, 8


class LossSums(NamedTuple):
    loss: Tensor
    kl: Tensor
    clipped: Tensor
    sampler_gap: Tensor


def advantages(rewards: Sequence[float]) -> list[float]:
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + 1e-4) for reward in rewards]


def unlikely_spans(logprobs: Sequence[float]) -> list[bool]:
    """A token that this model would rarely write, and those after it, which its start makes likely."""
    return [
        min(logprobs[max(0, end - UNLIKELY_SPAN) : end]) < UNLIKELY_LOGPROB
        for end in range(1, len(logprobs) + 1)
    ]


def grpo_loss(
    logprobs: Tensor,
    old_logprobs: Tensor,
    advantage: Tensor,
    sampler_logprobs: Tensor,
    reference_logprobs: Tensor | None = None,
    kl_weight: float = 0.0,
) -> LossSums:
    """Sums over tokens, so that micro-batches add up.

    `old_logprobs` are the learner's before this round's first update. `sampler_logprobs` are NaN
    for a peer's text, which another model wrote: it is taken as if this policy had drawn it.
    """
    ratio = (logprobs - old_logprobs).exp()
    free, bounded = ratio * advantage, ratio.clamp(1 - CLIP_BELOW, 1 + CLIP_ABOVE) * advantage
    gap = torch.where(sampler_logprobs.isnan(), 0.0, old_logprobs - sampler_logprobs)
    loss = -torch.minimum(free, bounded) * gap.exp().clamp(max=MAX_IMPORTANCE_WEIGHT)
    kl = torch.zeros_like(loss)
    if reference_logprobs is not None:
        drift = (reference_logprobs - logprobs).clamp(max=20)
        kl = drift.exp() - drift - 1
    return LossSums((loss + kl_weight * kl).sum(), kl.sum(), (bounded < free).sum(), gap.abs().sum())
