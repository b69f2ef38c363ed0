"""The verified envelopes that a node holds and offers to its peers.

The store is bounded. Groups are evicted from the origin that has most and offered round-robin, so
that a fast origin cannot crowd out a slow one.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from cachetools import FIFOCache

from swarmnode.protocol.envelope import GROUP, MANIFEST, ROLLOUT_KINDS, STATUS, SUCCESS, ItemId
from swarmnode.protocol.frames import Offer

MAX_AGE_SECONDS = {GROUP: 1800, SUCCESS: 1800, STATUS: 180, MANIFEST: math.inf}
_OFFERED_GROUPS, _OWN_GROUPS = 24, 24


class Item(NamedTuple):
    offer: dict[str, Any]  # an Offer's fields, without the age
    data: bytes
    created: float  # on the local clock

    def offered(self, now: float) -> dict[str, Any]:
        return self.offer | {"age": 0 if self.offer["kind"] == MANIFEST else round(now - self.created)}


class EnvelopeStore:
    def __init__(self, owner: bytes, rng: random.Random, capacity: int = 64) -> None:
        """Holds up to `capacity` groups from other nodes, and as many successes and status records."""
        self._owner, self._rng, self._capacity = owner, rng, capacity
        self._manifest: Item | None = None
        self._own_status: Item | None = None
        self._statuses = FIFOCache[bytes, Item](capacity)
        self.forget_rollouts()

    def put(self, offer: Offer, data: bytes, now: float) -> None:
        item = Item(
            {key: value for key, value in vars(offer).items() if value is not None}, data, now - offer.age
        )
        if offer.kind == MANIFEST:
            self._manifest = item
        elif offer.origin == self._owner and offer.kind == STATUS:
            self._own_status = item
        elif offer.origin == self._owner:
            self._rollouts[offer.kind].own.append(item)
        elif offer.kind == STATUS:
            self._statuses.pop(offer.origin, None)  # so that iteration goes from oldest to newest
            self._statuses[offer.origin] = item
        else:
            self._rollouts[offer.kind].put(offer.origin, item)

    @property
    def revision(self) -> int | None:
        """The manifest's revision, or None in a built-in swarm."""
        return self._manifest.offer["sequence"] if self._manifest else None

    @property
    def own_sequence(self) -> float:
        """Of our newest status record. Before the first, none is later."""
        return self._own_status.offer["sequence"] if self._own_status else math.inf

    def supersedes(self, item: ItemId) -> bool:
        """Whether we hold this manifest or status record, or a later one that replaces it."""
        held = self._manifest if item.kind == MANIFEST else self._statuses.get(item.origin)
        return held is not None and held.offer["sequence"] >= item.sequence

    def display(self, kinds: Sequence[str], statuses: int, now: float) -> list[Item]:
        """What to offer a peer: the manifest, our status, some other statuses, and the newest of `kinds`."""
        others = self._rng.sample(list(self._statuses.values()), min(statuses, len(self._statuses)))
        chosen = [item for item in (self._manifest, self._own_status) if item]
        chosen += [item for item in others if now - item.created < MAX_AGE_SECONDS[STATUS]]
        return chosen + [item for kind in kinds for item in self._rollouts[kind].newest(now)]

    def note_handed_over(self, item: Item) -> None:
        """For one of our own groups or successes."""
        self._rollouts[item.offer["kind"]].fetched.append(item.offer["sequence"])

    def unfetched(self, kind: str, since: float) -> int:
        """How many of our own groups or successes, made after `since`, no peer has fetched yet."""
        held = self._rollouts[kind]
        return sum(item.created > since and item.offer["sequence"] not in held.fetched for item in held.own)

    def forget_origins(self, unwanted: Callable[[bytes], bool]) -> None:
        for origin in list(filter(unwanted, self._statuses)):
            del self._statuses[origin]
        for held in self._rollouts.values():
            held.by_origin = {
                origin: items for origin, items in held.by_origin.items() if not unwanted(origin)
            }

    def forget_rollouts(self) -> None:
        self._rollouts = {kind: _Rollouts(self._capacity) for kind in ROLLOUT_KINDS}


class _Rollouts:
    """Groups, or successes."""

    def __init__(self, capacity: int) -> None:
        self.own: deque[Item] = deque(maxlen=_OWN_GROUPS)
        self.fetched: deque[int] = deque(
            maxlen=16 * _OWN_GROUPS
        )  # sequence numbers of own items, with repeats
        self.by_origin: dict[bytes, list[Item]] = {}  # the origin heard from longest ago comes first
        self._capacity = capacity

    def put(self, origin: bytes, item: Item) -> None:
        held = self.by_origin
        held[origin] = [*held.pop(origin, ())[-_OFFERED_GROUPS:], item]
        if sum(map(len, held.values())) > self._capacity:
            fullest = max(held, key=lambda origin: len(held[origin]))
            del held[fullest][0]
            if not held[fullest]:
                del held[fullest]

    def newest(self, now: float) -> list[Item]:
        origins = [self.own, *reversed(self.by_origin.values())][:_OFFERED_GROUPS]
        round_robin = chain.from_iterable(zip_longest(*map(reversed, origins)))
        fresh = [item for item in round_robin if item and now - item.created < MAX_AGE_SECONDS[GROUP]]
        return fresh[:_OFFERED_GROUPS][::-1]
