"""RAFT (arXiv 2504.11343): fine-tune on the right answers, and ignore the wrong ones. Try it with:

swarmnode join --recipe examples/recipes/raft.py
"""

from swarmnode.recipes import Loss, Recipe


def select(group):
    """The best episodes of each group, the node's own or a peer's, if they earned anything."""
    return [0 < reward == max(group.rewards) for reward in group.rewards]


def advantages(group):
    """There is no baseline, so every selected episode has the same weight."""
    return [1.0] * len(group.episodes)


def loss(batch):
    """The negative log-likelihood, as in supervised fine-tuning."""
    return Loss(-batch.logprobs * batch.advantages)


recipe = Recipe(select=select, advantages=advantages, loss=loss)
