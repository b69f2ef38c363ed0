"""The `groups` recipe, and imitation of stronger peers' right episodes where this node is failing.

A demonstration's advantage is its origin's lead in success rate, so imitation fades as the node catches up.
"""

from swarmnode.recipes import Loss, LossInputs, Recipe, RolloutGroup, clipped_loss, group_advantages, groups
from swarmnode.recipes.ability import HELD_RATE, leads


def lead(group: RolloutGroup) -> float:
    return (group.success_rate or 0) - group.own_success_rate


def is_from_weaker_peer(group: RolloutGroup) -> bool:
    """Its right answers may be guesses after wrong steps, which would spoil a skill that this node has."""
    own, theirs = group.own_success_rate, group.failing_rate
    return theirs is not None and own >= HELD_RATE and leads(own, theirs)


def select(group: RolloutGroup) -> list[bool]:
    if group.is_demonstration:
        return [lead(group) > 0]
    return [False] * len(group.episodes) if is_from_weaker_peer(group) else groups.select(group)


def advantages(group: RolloutGroup) -> list[float]:
    return [lead(group)] if group.is_demonstration else group_advantages(group)


def loss(batch: LossInputs) -> Loss:
    """GRPO's. On a demonstration its gradient is that of imitation, and `nll` shows how that is going."""
    grpo = clipped_loss(batch)
    return Loss(grpo.per_token, {**grpo.metrics, "nll": -batch.old_logprobs})


recipe = Recipe(select=select, advantages=advantages, loss=loss, external=12, demonstrations=12)
