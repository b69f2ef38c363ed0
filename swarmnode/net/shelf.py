"""The verified envelopes that a node holds and offers onward. Everything here is bounded."""

import random
from dataclasses import dataclass

from swarmnode.protocol.envelope import GROUP, MANIFEST, STATUS, ItemId
from swarmnode.protocol.frames import Offer

CAPACITY = {GROUP: 64, STATUS: 256, MANIFEST: 1}
MAX_AGE_SECONDS = {GROUP: 1800, STATUS: 180, MANIFEST: float("inf")}
_OFFERED = {GROUP: 24, STATUS: 8}


@dataclass(frozen=True)
class Item:
    offer: Offer
    data: bytes
    born: float  # by our own clock


class Shelf:
    def __init__(self, owner: bytes, rng: random.Random) -> None:
        self._owner, self._rng = owner, rng
        self._items: dict[str, dict[object, Item]] = {kind: {} for kind in CAPACITY}

    def put(self, offer: Offer, data: bytes, now: float) -> None:
        items = self._items[offer.kind]
        items.pop(_slot(offer.id), None)
        items[_slot(offer.id)] = Item(offer, data, now - offer.age)
        if len(items) > CAPACITY[offer.kind]:
            del items[next(iter(items))]

    def supersedes(self, item: ItemId) -> bool:
        """Whether we hold this item, or a later one that replaces it."""
        held = self._items[item.kind].get(_slot(item))
        return held is not None and held.offer.sequence >= item.sequence

    def display(self, with_groups: bool, now: float) -> list[Item]:
        """The manifest, our status and a few others, and the newest groups; with their present ages."""
        statuses = self._fresh(STATUS, now)
        own = [item for item in statuses if item.offer.origin == self._owner]
        others = [item for item in statuses if item.offer.origin != self._owner]
        chosen = (
            self._fresh(MANIFEST, now) + own + self._rng.sample(others, min(len(others), _OFFERED[STATUS]))
        )
        if with_groups:
            chosen += self._fresh(GROUP, now)[-_OFFERED[GROUP] :]
        return [
            Item(item.offer.model_copy(update={"age": _age(item, now)}), item.data, item.born)
            for item in chosen
        ]

    def _fresh(self, kind: str, now: float) -> list[Item]:
        return [item for item in self._items[kind].values() if now - item.born < MAX_AGE_SECONDS[kind]]


def _age(item: Item, now: float) -> int:
    return 0 if item.offer.kind == MANIFEST else round(now - item.born)


def _slot(item: ItemId) -> object:
    """A swarm has one manifest and a node one status; every group stands alone."""
    return {MANIFEST: None, STATUS: item.origin}.get(item.kind, item)
