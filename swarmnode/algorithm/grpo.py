"""The parts of GRPO, for recipes to combine. They use tensors' own methods, so torch is not imported."""

from statistics import fmean, stdev

from swarmnode.types import Loss, LossInputs, RolloutGroup

MAX_IMPORTANCE_WEIGHT = 2.0


def select_all(group: RolloutGroup) -> list[bool]:
    """Selects every episode, unless all have the same reward and so no advantage."""
    return [not group.zero_variance] * len(group.episodes)


def group_advantages(group: RolloutGroup) -> list[float]:
    """(reward - mean) / standard deviation, over the group's rewards."""
    mean, spread = fmean(group.rewards), 0.0 if group.zero_variance else stdev(group.rewards)
    return [(reward - mean) / (spread + 1e-4) for reward in group.rewards]


def clipped_loss(batch: LossInputs, below: float = 0.2, above: float = 0.28) -> Loss:
    """PPO's clipped objective, with a truncated importance weight for the sampler's rounding."""
    ratio = (batch.logprobs - batch.old_logprobs).exp()
    free, bounded = ratio * batch.advantages, ratio.clamp(1 - below, 1 + above) * batch.advantages
    weight = (batch.old_logprobs - batch.sampler_logprobs).exp().clamp(max=MAX_IMPORTANCE_WEIGHT)
    return Loss(-free.minimum(bounded) * weight, {"clipped": bounded < free})
