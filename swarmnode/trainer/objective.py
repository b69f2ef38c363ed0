"""The loss of a micro-batch: the recipe's loss on the tokens that the guards leave, plus the KL term."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from swarmnode.types import LossFunction, LossInputs, TrainingSample

UNLIKELY_LOGPROB, UNLIKELY_SPAN = -4.0, 8


def unlikely_spans(logprobs: Sequence[float]) -> list[bool]:
    """Marks each token that the model finds very unlikely, and the next few, which it makes likely."""
    return [
        min(logprobs[max(0, end - UNLIKELY_SPAN) : end]) < UNLIKELY_LOGPROB
        for end in range(1, len(logprobs) + 1)
    ]


def objective(
    batch: Sequence[TrainingSample],
    loss: LossFunction,
    logprobs: Tensor,
    old: Tensor,
    reference: Tensor | None,
    kl_weight: float,
) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
    """Returns the loss summed over tokens, so that micro-batches add up, and per-token figures to log."""
    device, sizes = logprobs.device, [sum(sample.loss_mask) for sample in batch]
    episode = torch.arange(len(batch)).repeat_interleave(torch.tensor(sizes)).to(device)
    pairs = list(zip(batch, sizes, strict=True))
    sampled = torch.tensor(
        [p for one, n in pairs for p in one.sampler_logprobs or [math.nan] * n], device=device
    )
    sampled = torch.where(sampled.isnan(), old, sampled)
    masked = guard_mask(batch, old.split(sizes)).to(device)
    advantages = torch.tensor([float(sample.advantage) for sample in batch], device=device)[episode]
    own = torch.tensor([sample.origin is None for sample in batch], device=device)[episode]
    result = loss(LossInputs(logprobs, old, sampled, advantages.masked_fill(masked, 0), own, episode))
    kl = torch.zeros_like(old)
    if reference is not None:
        drift = (reference - logprobs).clamp(max=20)
        kl = drift.exp() - drift - 1
    total = (result.per_token.masked_fill(masked, 0) + kl_weight * kl).sum()
    figures = {"loss": total, "kl": kl, "gap": (old - sampled).abs(), "masked": masked}
    return total, figures, dict(result.metrics)


def guard_mask(batch: Sequence[TrainingSample], logprobs: Sequence[Tensor]) -> Tensor:
    """Marks the tokens to leave out of the loss: those the guards forbid, and strangers' unlikely ones."""
    masks = []
    for sample, values in zip(batch, logprobs, strict=True):
        mask = torch.tensor(sample.untaught or [False] * len(values))
        if any(sample.unverified):
            unverified = torch.tensor(sample.unverified)
            mask |= torch.tensor(unlikely_spans((values.cpu() * unverified).tolist())) & unverified
        masks.append(mask)
    return torch.cat(masks)
