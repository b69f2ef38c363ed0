"""GRPO on the node's own episodes, and on those of its peers' that beat their group.

Pushing down on text that this model would never write has no floor, and would let a peer punish good text.
"""

from statistics import fmean

from swarmnode.recipes import Recipe, RolloutGroup, select_all


def select(group: RolloutGroup) -> list[bool]:
    if group.origin is None:
        return select_all(group)
    return [reward > fmean(group.rewards) for reward in group.rewards]


recipe = Recipe(select=select, external=12)
