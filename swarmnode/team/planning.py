"""Decides from the members' offers what an exchange does. The leader runs this, and it has no I/O.

Members that hold the same weights W, and have since changed their own copies by d, get W + sum(d) / n. The
all-reduce gives that as a weighted mean: a member with the share p of the new steps sends W + d / (n p).
Because whole weights are sent, any small difference between the members' copies of W is averaged away.

There is no outer momentum, and LoRA's two matrices are averaged separately. In trials on Banking77 with a
copy of this optimiser and exchange, neither a momentum nor a frozen A did better than this mean at n times
the learning rate. Delay does cost accuracy, so exchanges come as often as their share of the time allows.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import fmean, median

from swarmnode.protocol.codec import MAX_CONTAINER_ITEMS
from swarmnode.protocol.team import MAX_TEAM, ExchangePlan, Seat, TeamCheck, TeamOffer
from swarmnode.types import TeamShare

_MOST_CPU_SHARE = 0.08  # of a member's time that exchanges may take
_LEAST_INTERVAL, _LONGEST_INTERVAL = 1.0, 3600.0
_LONE_INTERVAL = 30.0  # while one member trains, an exchange only keeps the others' copies fresh
_LEAST_WORK_TO_MERGE = 0.5


@dataclass
class _Branch:
    """The members that hold the same weights. A team has one, unless some members missed an exchange."""

    offers: dict[str, TeamOffer]

    @property
    def rollbacks(self) -> int:
        return next(iter(self.offers.values())).rollbacks

    @property
    def ledger(self) -> Counter[str]:
        """The steps in those weights, and the members' new steps."""
        new = Counter({peer_id: offer.new_steps for peer_id, offer in self.offers.items()})
        return Counter(next(iter(self.offers.values())).ledger) + new

    def parts(self) -> dict[str, float]:
        """Each member's share of the new steps."""
        total = sum(offer.new_steps for offer in self.offers.values())
        return {peer_id: offer.new_steps / total for peer_id, offer in self.offers.items() if offer.new_steps}

    def weight_beside(self, leading: "_Branch") -> float:
        """The steps that only this branch has, over those that only the leading branch has; 0 below a half.

        So the halves of a split team merge, and a member that was away cannot pull the team back.
        """
        ahead, behind = (self.ledger - leading.ledger).total(), (leading.ledger - self.ledger).total()
        if self.rollbacks < leading.rollbacks or any(offer.restores for offer in self.offers.values()):
            return 0.0
        return ahead / behind if ahead >= _LEAST_WORK_TO_MERGE * behind > 0 else 0.0


def plan_exchange(offers: Mapping[str, TeamOffer], leader: str, new_state: bytes, rules: str) -> ExchangePlan:
    """`new_state` is the id for the resulting weights, if they are new."""
    # An exchange fails without the weights that it counts on. So a member whose weights keep failing to
    # arrive adds none, and keeps its steps until its weights arrive again.
    too_slow = {peer_id for offer in offers.values() for peer_id in offer.too_slow}
    offers = {
        peer_id: offer.model_copy(update={"new_steps": 0, "restores": False})
        if peer_id in too_slow
        else offer
        for peer_id, offer in offers.items()
    }
    holders = defaultdict[tuple[bytes, int], dict[str, TeamOffer]](dict)
    for peer_id, offer in sorted(offers.items()):
        holders[offer.state, offer.size][peer_id] = offer
    branches = [_Branch(members) for (_, size), members in holders.items() if size]
    leading = max(
        branches, key=lambda one: (one.ledger.total(), one.rollbacks), default=_Branch(dict(offers))
    )
    held = next(iter(leading.offers.values()))
    offers = {
        peer_id: one for peer_id, one in offers.items() if one.size in (0, held.size) or peer_id == leader
    }

    restorer = next((peer_id for peer_id, offer in leading.offers.items() if offer.restores), None)
    kept = [(leading, 1.0)]
    for branch in branches:
        if (
            branch.offers.keys() <= offers.keys()
            and not restorer
            and not branch.offers.keys() <= too_slow
            and (weight := branch.weight_beside(leading))
        ):
            kept.append((branch, weight))
    weights, parts, contributors = (dict[str, float]() for _ in range(3))
    ledger = Counter[str]()
    for branch, weight in kept:
        parts |= {} if restorer else branch.parts()
        contributors |= dict.fromkeys(branch.offers, 1 / max(branch.parts().values(), default=1))
        holder = min(branch.offers, key=too_slow.__contains__)
        senders = {restorer: 1.0} if restorer else branch.parts() or {holder: 1.0}
        weights |= {peer_id: weight * part for peer_id, part in senders.items()}
        ledger |= branch.ledger
    is_new = bool(restorer or parts or len(kept) > 1)
    going_on = set() if restorer else {peer_id for branch, _ in kept for peer_id in branch.offers}

    best, speeds = _best_check(offers, rules), _speeds(offers)
    links = {peer_id: len(offers.keys() & {peer_id, *offer.links}) for peer_id, offer in offers.items()}
    seats = [
        Seat(
            peer_id=peer_id,
            weight=weights.get(peer_id, 0.0) / sum(weights.values()),
            new_steps=offers[peer_id].new_steps if peer_id in parts else 0,
            part=parts.get(peer_id, 0.0),
            contributors=min(contributors.get(peer_id, 0.0), MAX_TEAM),
            starts_over=peer_id not in going_on,
            is_reducer=peer_id == leader or links[peer_id] == len(offers),
            speed=speeds[peer_id],
            has_best=offers[peer_id].best == best,
        )
        for peer_id in sorted(offers, key=lambda peer_id: (-links[peer_id], peer_id))
    ]
    plan = ExchangePlan(
        state=new_state if is_new else held.state,
        ledger=dict(ledger.most_common(MAX_CONTAINER_ITEMS)),
        rollbacks=max(branch.rollbacks for branch, _ in kept) + bool(restorer),
        size=held.size,
        moves_weights=len(seats) > 1 and (is_new or any(seat.starts_over for seat in seats)),
        seats=tuple(seats),
        interval=0.0,
        best=best,
        checks=tuple(offer.last_check for offer in offers.values() if offer.last_check),
        is_anyone_ending=any(offer.is_ending for offer in offers.values()),
    )
    return plan.model_copy(update={"interval": _interval(plan, offers)})


def share_of(peer_id: str, seats: Sequence[Seat], steps: int) -> TeamShare:
    """A member's slice of the rows, which is as wide as its share of the team's speed."""
    speeds = dict(sorted((seat.peer_id, seat.speed) for seat in seats if seat.speed))
    if peer_id not in speeds:
        return TeamShare(steps=steps)
    total, below = sum(speeds.values()), sum(speed for other, speed in speeds.items() if other < peer_id)
    size = total / max(speeds.values())
    return TeamShare(below / total, speeds[peer_id] / total, steps, size)


def _best_check(offers: Mapping[str, TeamOffer], rules: str) -> TeamCheck | None:
    checks = sorted((offer.best for offer in offers.values() if offer.best), key=lambda check: check.steps)
    return reduce(lambda best, check: check if check.beats(best, rules) else best, checks) if checks else None


def _speeds(offers: Mapping[str, TeamOffer]) -> dict[str, float]:
    """A member that has not measured its speed yet is taken to be average."""
    usual = fmean([offer.speed for offer in offers.values() if offer.speed] or [1.0])
    return {peer_id: usual if offer.speed is None else offer.speed for peer_id, offer in offers.items()}


def _interval(plan: ExchangePlan, offers: Mapping[str, TeamOffer]) -> float:
    """As often as the members' CPUs and bandwidth limits allow: every step of delay costs learning."""
    working = [offers[seat.peer_id] for seat in plan.seats if seat.speed]
    for_cpu = median(one.cost for one in working) / _MOST_CPU_SHARE if working[1:] else _LONE_INTERVAL
    limits = [(seat, offers[seat.peer_id].bandwidth) for seat in plan.seats]
    for_limits = [2 * plan.bytes_sent(seat) / limit for seat, limit in limits if limit]
    return min(max(_LEAST_INTERVAL, for_cpu, *for_limits), _LONGEST_INTERVAL)
