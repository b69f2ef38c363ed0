"""Dr. GRPO's advantages, with peers' episodes weighted by how likely this model finds them. Try it with:

swarmnode join --recipe examples/recipes/dr_grpo.py
"""

from statistics import fmean

from swarmnode.recipes import Loss, Recipe, clipped_loss


def select(group):
    """All of the node's own episodes, and those of a peer's that beat their group."""
    mean = fmean(group.rewards)
    return [reward > mean if group.origin else not group.zero_variance for reward in group.rewards]


def advantages(group):
    """Not divided by the group's spread, which would favour the easiest and hardest questions."""
    return [reward - fmean(group.rewards) for reward in group.rewards]


def loss(batch):
    chance = batch.old_logprobs.exp()
    weight = (chance / (chance + 0.1)).masked_fill(batch.own, 1.0)
    grpo = clipped_loss(batch)
    return Loss(grpo.per_token * weight, {**grpo.metrics, "weight": weight})


recipe = Recipe(select=select, advantages=advantages, loss=loss, external=8)
