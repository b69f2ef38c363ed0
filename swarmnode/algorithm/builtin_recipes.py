"""The recipes that `--recipe` knows by name. docs/learning.md compares them."""

from dataclasses import replace
from statistics import fmean

from swarmnode.algorithm.ability import RELIABLE_RATE
from swarmnode.algorithm.grpo import clipped_loss, group_advantages, select_all
from swarmnode.algorithm.recipe import RatedGroup, Recipe
from swarmnode.protocol.skills import leads
from swarmnode.types import Loss, LossInputs


def _own_and_peers_best(group: RatedGroup) -> list[bool]:
    """Selects all of the node's own episodes, and those of a peer's that beat their group's mean.

    A negative advantage on text that this model would never write has no lower bound on its loss, and would
    let a peer punish good text.
    """
    if group.origin is None:
        return select_all(group)
    return [reward > fmean(group.rewards) for reward in group.rewards]


def _lead(demonstration: RatedGroup) -> float:
    """A demonstration's advantage. It falls to 0 as the node catches up, and so imitation fades."""
    return (demonstration.success_rate or 0) - demonstration.own_success_rate


def _is_from_weaker_peer(group: RatedGroup) -> bool:
    """Whether a group is from a failing peer, whose right answers may be guesses after wrong steps."""
    own, theirs = group.own_success_rate, group.failing_rate
    return theirs is not None and own >= RELIABLE_RATE and leads(own, theirs)


def _select(group: RatedGroup) -> list[bool]:
    if group.is_demonstration:
        return [_lead(group) > 0]
    return [False] * len(group.episodes) if _is_from_weaker_peer(group) else _own_and_peers_best(group)


def _advantages(group: RatedGroup) -> list[float]:
    return [_lead(group)] if group.is_demonstration else group_advantages(group)


def _loss(batch: LossInputs) -> Loss:
    """GRPO's loss. On a demonstration its gradient is that of imitation, whose progress `nll` shows."""
    grpo = clipped_loss(batch)
    return Loss(grpo.per_token, {**grpo.metrics, "nll": -batch.old_logprobs})


_RL = Recipe(select=_select, advantages=_advantages, loss=_loss, external=12, demonstrations=12)
BUILT_IN = {
    # `rl`, and imitation of a task file's true answers.
    "default": replace(_RL, file_answers=64),
    # `groups`, and imitation of stronger peers' demonstrations where this node is failing.
    "rl": _RL,
    "groups": Recipe(select=_own_and_peers_best, external=12),
    # The SAPO paper's: peers' episodes are trained on exactly as the node's own.
    "sapo": Recipe(select=select_all, advantages=group_advantages, loss=clipped_loss, external=4),
}
